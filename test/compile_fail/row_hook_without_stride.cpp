// error: a layout's hook is storage_type
#include <embedbag/embedbag.hpp>

namespace eb = embedbag;

struct paged : eb::layout::f32 {
  static float* row(float* data, std::int64_t id) { return data + id; }
};

const eb::table_view<paged> rows;
