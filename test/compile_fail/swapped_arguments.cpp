// error: the arguments are (backend, table, batch, matrix)
#include <embedbag/embedbag.hpp>

namespace eb = embedbag;

void call(eb::backend::host& cpu, eb::table<eb::layout::f32>& items, const eb::bags<>& batch, eb::matrix<float>& out) {
  eb::lookup<eb::pooling::sum>(cpu, batch, items, out);
}
