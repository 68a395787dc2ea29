// error: a collection cannot give a layout its state
#include <embedbag/embedbag.hpp>

namespace eb = embedbag;

struct scaled : eb::layout::f32 {
  const float* scale = nullptr;
};

eb::collection<scaled> model({{"items", 2, 2}}, {{"item", "items"}});
