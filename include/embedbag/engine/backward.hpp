// The gradient of a lookup with respect to its table.
#pragma once

#include <embedbag/core/indexed_slices.hpp>
#include <embedbag/engine/gradients.hpp>
#include <embedbag/engine/targets.hpp>

namespace embedbag::inline EMBEDBAG_ABI {

/// Fills `grad`, owned or borrowed, with the rows that the batch uses: ids ascending and distinct. `d_out` has the
/// shape of the lookup's output. Under max and min the table must be as it was at the lookup. Throws on a bad shape,
/// offset or id, or if borrowed slices have too little room.
template <pooling_rule Pooling, back_end Backend, table_like Table, memory_space Space, matrix_like Gradient,
          slices_like Slices>
void backward(Backend& backend, const Table& table, const bags<Space>& batch, const Gradient& d_out, Slices&& grad,
              const backward_options<typename Backend::space_type>& options = {}, Pooling rule = {}) {
  const auto feature = detail::gradient_feature<Backend>(table, batch, d_out, rule);
  detail::require_slices_apart(grad, feature);
  detail::call work(backend);
  const auto gradients =
      detail::gradients_of<detail::value_of<Gradient>>(work, detail::list_of_one(feature), feature.rows, options);
  detail::write_slices(work, gradients, detail::list_of_one(detail::stacked_table_of(feature)), &grad);
}

/// The same, into new slices.
template <pooling_rule Pooling, back_end Backend, table_like Table, memory_space Space, matrix_like Gradient>
[[nodiscard]] indexed_slices<detail::value_of<Table>, typename Backend::space_type> backward(
    Backend& backend, const Table& table, const bags<Space>& batch, const Gradient& d_out,
    const backward_options<typename Backend::space_type>& options = {}, Pooling rule = {}) {
  indexed_slices<detail::value_of<Table>, typename Backend::space_type> grad;
  backward(backend, table, batch, d_out, grad, options, rule);
  return grad;
}

}  // namespace embedbag::inline EMBEDBAG_ABI
