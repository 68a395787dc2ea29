// Sums gradients into slices, or onto dense matrices.
#pragma once

#include <embedbag/engine/gradients.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline stacked_table stacked_table_of(const any_slices& slices) { return {0, slices.dense_rows, slices.values.cols}; }

inline std::int64_t dense_rows_of(const stacked_table& stacked) {
  return stacked.names.are_keys() ? any_key : stacked.rows;
}

/// Checks that the slices are valid, and have this table's shape.
inline status check_slices(const char* name, const any_slices& slices, const stacked_table& stacked) {
  EMBEDBAG_TRY(check_array(name, slices.ids, slices.capacity));
  if (slices.capacity != slices.values.rows || slices.dense_rows < 0) {
    return {errc::bad_shape,
            {name, " has ", slices.capacity, " ids and ", slices.values.rows, " rows of values, for ",
             slices.dense_rows, " dense rows"}};
  }
  if (slices.dense_rows != dense_rows_of(stacked) || slices.values.cols != stacked.dim) {
    return {errc::bad_shape,
            {name, " is part of a matrix of ", slices.dense_rows, " by ", slices.values.cols, ", but the table is ",
             dense_rows_of(stacked), " by ", stacked.dim,
             stacked.names.are_keys() ? ": the dense_rows of a dynamic table are any_key" : ""}};
  }
  return check_footprint(name, footprint::of(slices.values));
}

/// Throws if slices that are about to be filled overlap the gradient that a feature reads.
inline void require_slices_apart(const any_slices& slices, const feature_base& feature) {
  const footprint written = footprint::of(slices.values);
  require(check_footprint("grad", written));
  require(check_apart("grad", written, "the gradient that it is made from", footprint::of(feature.matrix)));
}

/// Makes owned slices large enough, or checks borrowed ones.
template <back_end Backend>
any_slices slices_to_fill(const slices_list& slices, std::int64_t table, const id_runs& runs,
                          const stacked_table& stacked) {
  if (slices.reshape != nullptr) {
    // Reading the count from a device would mean waiting, so there the slices get room for the worst case.
    const std::int64_t room =
        is_synchronous<Backend> ? runs_of_table(runs, stacked).size() : smaller(runs.capacity, stacked.rows);
    slices.reshape(slices.source, table, room, stacked.dim, dense_rows_of(stacked));
  } else {
    require(located(stacked.site, check_slices("grad", slices[table], stacked)));
    if (slices[table].count == nullptr)
      fail(errc::bad_argument, {"grad.count is null, but must take the number of slices"});
  }
  return slices[table];
}

/// `order` has the slice index of each run, or is null if the slices are in run order.
template <back_end Backend>
void write_slices(call<Backend>& work, const any_gradients& gradients, array_view<stacked_table> tables,
                  const slices_list& slices, slices_kernel<Backend> kernel, const std::int32_t* order = nullptr) {
  const trace_scope scope(work.backend, "reduce");
  auto* const first_runs = work.template scratch<std::int64_t>(tables.size());
  kernel(work, gradients, work.list(tables.size(), [&](std::int64_t table) {
    const any_slices view = slices_to_fill<Backend>(slices, table, gradients.runs, tables[table]);
    return slices_place{{tables[table], work.faults}, view.ids,      view.values.data,
                        view.values.stride,           view.capacity, view.count,
                        first_runs + table,           order};
  }));
}

/// Sums the gradients of one feature's rows onto a checked matrix.
template <back_end Backend>
void write_dense(call<Backend>& work, const any_gradients& gradients, const feature_base& feature,
                 const any_matrix& dense, dense_kernel<Backend> kernel, dense_start start) {
  const trace_scope scope(work.backend, "reduce");
  dense_place place = {stacked_table_of(feature), dense.data, dense.stride};
  kernel(work, gradients, {&place, 1}, start);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
