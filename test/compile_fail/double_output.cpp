// error: an f64 table goes with matrices and slices of double
#include <embedbag/embedbag.hpp>

void look_up(embedbag::backend::host& cpu, const embedbag::table<embedbag::layout::f32>& items,
             const embedbag::bags<>& batch, embedbag::matrix<double>& out) {
  embedbag::lookup<embedbag::pooling::sum>(cpu, items, batch, out);
}
