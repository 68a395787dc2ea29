// error: features have their own poolings
#include <embedbag/embedbag.hpp>

namespace eb = embedbag;

void call(eb::backend::host& cpu, eb::collection<eb::layout::f32>& model, const eb::bags<>& batch,
          eb::matrix<float>& out) {
  eb::lookup<eb::pooling::sum>(cpu, model, batch, out);
}
