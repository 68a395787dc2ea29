// error: only a dynamic_table inserts keys
#include <embedbag/embedbag.hpp>

namespace eb = embedbag;

void call(eb::backend::host& cpu, eb::table<eb::layout::f32>& items, const eb::bags<>& batch, eb::matrix<float>& out) {
  eb::lookup_or_insert<eb::pooling::sum>(cpu, items, batch, out);
}
