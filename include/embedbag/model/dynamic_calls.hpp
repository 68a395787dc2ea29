// Lookups, gradients and updates of a dynamic table. They are a table's, with keys for ids; so no id is bad, and a
// key that has no row is treated as the table's on_miss says.
#pragma once

#include <embedbag/engine/weight_gradient.hpp>
#include <embedbag/model/dynamic/dynamic_table.hpp>
#include <embedbag/model/dynamic/passes.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

/// The lazy_list of a call's one feature, which follows the table as it grows.
template <back_end Backend, class Table, memory_space Space, pooling_rule Pooling>
auto sole_keyed_feature(const Table& table, const bags<Space>& batch, const any_matrix& results, const Pooling& rule) {
  return lazy_list{just_one{}, [&table, &batch, results, rule](std::int64_t /*index*/) {
                     return sole_feature<Backend>(table.stored_rows(), batch, results, rule);
                   }};
}

template <back_end Backend, class Table, memory_space Space, matrix_like Out, pooling_rule Pooling>
auto checked_keyed_lookup(const Table& table, const bags<Space>& batch, Out& out, const Pooling& rule) {
  require_element_for<value_of<Table>, value_of<Out>>();
  const auto features = sole_keyed_feature<Backend>(table, batch, output_of<Backend>(out), rule);
  require(check_lookup(features[0]));
  return features;
}

}  // namespace detail

/// The read-only lookup: it inserts nothing, and is no use of a key. It needs scratch for the ids, and does not wait.
template <pooling_rule Pooling, back_end Backend, row_layout Layout, memory_space Space, memory_space BatchSpace,
          matrix_like Out>
void lookup(Backend& backend, const dynamic_table<Layout, Space>& table, const bags<BatchSpace>& batch, Out&& out,
            Pooling rule = {}) {
  const auto features = detail::checked_keyed_lookup<Backend>(table, batch, out, rule);
  detail::call work(backend);
  detail::look_up_known(work, detail::sole_part(table), features);
}

/// The training lookup: it first gives rows to the keys that have none, the lowest first if not all fit, and counts
/// as one use of each key. It waits for the device. Throws as lookup() does, or errc::too_large under
/// when_full::error, and then changes nothing.
template <pooling_rule Pooling, back_end Backend, row_layout Layout, memory_space Space, memory_space BatchSpace,
          matrix_like Out>
void lookup_or_insert(Backend& backend, dynamic_table<Layout, Space>& table, const bags<BatchSpace>& batch, Out&& out,
                      Pooling rule = {}) {
  const auto features = detail::checked_keyed_lookup<Backend>(table, batch, out, rule);
  detail::call work(backend);
  detail::look_up_inserting(work, detail::sole_part(table), features);
}

/// Fills `grad` with a slice for each key of the batch that has a row, ascending as signed numbers. Its dense_rows
/// are any_key. It waits for the device.
template <pooling_rule Pooling, back_end Backend, row_layout Layout, memory_space Space, memory_space BatchSpace,
          matrix_like Gradient, slices_like Slices>
void backward(Backend& backend, const dynamic_table<Layout, Space>& table, const bags<BatchSpace>& batch,
              const Gradient& d_out, Slices&& grad, const backward_options<typename Backend::space_type>& options = {},
              Pooling rule = {}) {
  const auto feature = detail::gradient_feature<Backend>(table.stored_rows(), batch, d_out, rule);
  detail::require_slices_apart(grad, feature);
  detail::call work(backend);
  detail::backward_by_key<detail::value_of<Gradient>>(work, detail::sole_part(table), detail::list_of_one(feature),
                                                      &grad, options);
}

/// The same, into new slices.
template <pooling_rule Pooling, back_end Backend, row_layout Layout, memory_space Space, memory_space BatchSpace,
          matrix_like Gradient>
[[nodiscard]] indexed_slices<typename Layout::value_type, typename Backend::space_type> backward(
    Backend& backend, const dynamic_table<Layout, Space>& table, const bags<BatchSpace>& batch, const Gradient& d_out,
    const backward_options<typename Backend::space_type>& options = {}, Pooling rule = {}) {
  indexed_slices<typename Layout::value_type, typename Backend::space_type> grad;
  backward(backend, table, batch, d_out, grad, options, rule);
  return grad;
}

/// One step of the optimizer from slices by key. Keys that have no row, perhaps no longer, are passed over.
template <back_end Backend, update_rule Rule, memory_space OptimizerSpace, row_layout Layout, memory_space Space,
          slices_like Slices>
void update(Backend& backend, optimizer::basic<Rule, OptimizerSpace>& optimizer, dynamic_table<Layout, Space>& table,
            const Slices& grad, const update_options& options = {}) {
  detail::require_reachable<Backend, dynamic_table<Layout, Space>>();
  detail::require_element_for<typename Layout::value_type, detail::value_of<Slices>>();
  optimizer.require_shape_of(table);
  detail::call work(backend);
  detail::update_from_slices(work, optimizer, detail::sole_part(table), &grad, options);
}

/// backward() and update() in one pass. It waits for the device only if the optimizer's state has to grow.
template <pooling_rule Pooling, back_end Backend, update_rule Rule, memory_space OptimizerSpace, row_layout Layout,
          memory_space Space, memory_space BatchSpace, matrix_like Gradient>
void backward_update(Backend& backend, optimizer::basic<Rule, OptimizerSpace>& optimizer,
                     dynamic_table<Layout, Space>& table, const bags<BatchSpace>& batch, const Gradient& d_out,
                     const backward_update_options<typename Backend::space_type>& options = {}, Pooling rule = {}) {
  const auto feature = detail::gradient_feature<Backend>(table.stored_rows(), batch, d_out, rule);
  optimizer.require_shape_of(table);
  detail::call work(backend);
  detail::update_by_key<detail::value_of<Gradient>>(work, optimizer, detail::sole_part(table),
                                                    detail::list_of_one(feature), options);
}

/// As for a table. It comes before the update, and a key that is skipped for want of a row gets 0.
template <pooling_rule Pooling, back_end Backend, row_layout Layout, memory_space Space, memory_space BatchSpace,
          matrix_like Gradient>
void weight_gradient(Backend& backend, const dynamic_table<Layout, Space>& table, const bags<BatchSpace>& batch,
                     const Gradient& d_out, array_view<float, typename Backend::space_type> d_weights,
                     Pooling rule = {}) {
  const auto feature = detail::with_weight_gradient(
      detail::gradient_feature<Backend>(table.stored_rows(), batch, d_out, rule), d_weights, true);
  const auto features = detail::list_of_one(feature);
  detail::call work(backend);
  detail::keyed_batch keyed(work, detail::sole_part(table), features);
  keyed.find();
  detail::write_weight_gradients<detail::value_of<Gradient>>(backend, keyed.by_row(features));
}

/// As for a table, but it reads the index: so it comes after the batch's lookup_or_insert(), and beside no call that
/// writes the table.
template <back_end Backend, row_layout Layout, memory_space Space, memory_space BatchSpace, memory_space SortedSpace>
void sort_batch(Backend& backend, const dynamic_table<Layout, Space>& table, const bags<BatchSpace>& batch,
                sorted_batch<SortedSpace>& sorted) {
  const auto features = detail::sole_keyed_feature<Backend>(table, batch, {}, pooling::sum{});
  detail::require(detail::check_inputs(features[0]));
  detail::call work(backend);
  detail::sort_by_key(work, detail::sole_part(table), features, sorted);
}

/// Scales the row of each key of the batch that has one, if its norm is over max_norm.
template <back_end Backend, row_layout Layout, memory_space Space, memory_space BatchSpace>
void renorm(Backend& backend, dynamic_table<Layout, Space>& table, const bags<BatchSpace>& batch,
            const renorm_options& options) {
  const auto features = detail::sole_keyed_feature<Backend>(table, batch, {}, pooling::sum{});
  detail::require(detail::check_inputs(features[0]));
  detail::call work(backend);
  detail::renorm_by_key(work, detail::sole_part(table), features, options);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
