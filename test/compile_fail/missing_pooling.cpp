// error: a call on one table needs a pooling
#include <embedbag/embedbag.hpp>

namespace eb = embedbag;

void call(eb::backend::host& cpu, eb::table<eb::layout::f32>& items, const eb::bags<>& batch, eb::matrix<float>& out) {
  eb::lookup(cpu, items, batch, out);
}
