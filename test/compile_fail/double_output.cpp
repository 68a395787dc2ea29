// error: an f64 table goes with matrices and slices of double
#include <embedbag/backend/host/host.hpp>
#include <embedbag/engine/lookup.hpp>
#include <embedbag/pooling/rules.hpp>

void look_up(embedbag::backend::host& cpu, const embedbag::table<embedbag::layout::f32>& items,
             const embedbag::bags<>& batch, embedbag::matrix<double>& out) {
  embedbag::lookup<embedbag::pooling::sum>(cpu, items, batch, out);
}
