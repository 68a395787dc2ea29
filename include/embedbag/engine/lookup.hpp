// The pooled lookup.
#pragma once

#include <embedbag/core/trace.hpp>
#include <embedbag/engine/checks.hpp>
#include <embedbag/engine/one_sample.hpp>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

template <class Table, pooling_rule Pooling>
status check_output_apart(const feature<Table, Pooling>& checked) {
  EMBEDBAG_TRY(check_apart("out", footprint::of(checked.matrix), "the table", footprint::of(checked.table)));
  return check_apart("out", footprint::of(checked.matrix), checked.bags);
}

/// Whether the output has one row too many, and would fit if each offset started a bag.
template <class Table, pooling_rule Pooling>
bool may_lack_closing_offset(const feature<Table, Pooling>& checked) {
  return checked.matrix.rows == checked.bags.offsets.size && checked.matrix.rows - 1 == checked.segments &&
         checked.matrix.cols == checked.dim && checked.form == segment_form::per_bag;
}

template <class Table, pooling_rule Pooling>
status check_lookup(const feature<Table, Pooling>& checked) {
  EMBEDBAG_TRY(check_inputs(checked));
  if (may_lack_closing_offset(checked)) {
    return {errc::bad_shape,
            {"out is ", checked.matrix.rows, " by ", checked.dim, ", but must be ", checked.segments, " by ",
             checked.dim, ": if the offsets have no closing one, use bags_from_starts"}};
  }
  EMBEDBAG_TRY(check_matrix("out", checked.matrix, checked.segments, checked.dim));
  return check_output_apart(checked);
}

/// Looks up a lazy_list of features whose shapes have been checked.
template <back_end Backend, class Features>
status look_up(Backend& backend, const Features& features) {
  const trace_scope scope(backend, "lookup");
  return try_primitives(backend, [&](fault_reporter faults) { primitives_of(backend).pool(features, faults); });
}

template <back_end Backend, class Feature>
EMBEDBAG_APART status check_and_look_up(Backend& backend, const Feature& feature) {
  EMBEDBAG_TRY(check_lookup(feature));
  return look_up(backend, list_of_one(feature));
}

}  // namespace detail

/// lookup(), with a failure returned and not thrown.
template <pooling_rule Pooling, back_end Backend, table_like Table, memory_space Space, matrix_like Out>
status try_lookup(Backend& backend, const Table& table, const bags<Space>& batch, Out&& out, Pooling rule = {}) {
  detail::require_element_for<detail::value_of<Table>, detail::value_of<Out>>();
  if constexpr (detail::pools_samples<Backend>) {
    const auto rows = detail::readable<Backend>(table);
    if (detail::look_up_one_bag(backend, rows, detail::internals(batch), detail::output_of<Backend>(out), rule))
      return {};
  }
  return detail::check_and_look_up(backend,
                                   detail::sole_feature<Backend>(table, batch, detail::output_of<Backend>(out), rule));
}

/// Pools each bag's rows into a row of `out`, which is batch.size() by table.dim(); under pooling::none it has a row
/// for each id. It never allocates. Throws on a bad shape, offset or id, and `out` is then unspecified.
template <pooling_rule Pooling, back_end Backend, table_like Table, memory_space Space, matrix_like Out>
void lookup(Backend& backend, const Table& table, const bags<Space>& batch, Out&& out, Pooling rule = {}) {
  detail::require(try_lookup(backend, table, batch, out, rule));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
