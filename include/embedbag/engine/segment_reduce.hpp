// Pools the rows of a matrix by segment id. Once the ids are grouped, that is a lookup of row numbers.
#pragma once

#include <embedbag/engine/targets.hpp>
#include <embedbag/ops/segment_reduce.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct offset_of_segment {
  id_runs runs;
  std::int64_t* offsets;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t segment) const {
    offsets[segment] = faults.any() ? 0 : runs.starts[runs.first_run_from(segment)];
  }
};

struct gather_weight {
  id_runs runs;
  const float* weights;
  float* gathered;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    if (!faults.any() && index < runs.starts[*runs.count]) gathered[index] = weights[runs.positions[index]];
  }
};

/// Returns a checked feature whose bag `s` holds the row numbers of segment `s`.
template <back_end Backend>
any_feature segments_feature(call<Backend>& work, const segments_call& arguments, const char* results_name) {
  const any_rows rows = as_rows(arguments.values);
  const any_matrix& results = arguments.results;
  const pooling::any& rule = arguments.pooling.rule;
  any_feature segments = ids_feature("segment_ids", arguments.segment_ids, results.rows);
  require(check_table("values", rows));
  require(check_matrix(results_name, results, results.rows, rows.dim));
  if (segments.bags.ids.size != rows.rows)
    fail(errc::bad_shape, {"there are ", segments.bags.ids.size, " segment_ids, but values has ", rows.rows, " rows"});
  if (rule.combines == combiner::none)
    fail(errc::bad_argument, {"segments must be pooled, so pooling::none is refused"});
  require(arguments.pooling.check(rule));

  const id_runs runs = distinct_ids(work, segments);
  auto* const offsets = work.template scratch<std::int64_t>(results.rows + 1);
  work.primitives.for_each(results.rows + 1, offset_of_segment{runs, offsets, work.faults});
  bag_arrays batch = {.ids = {runs.positions, runs.capacity, index_type::uint32},
                      .offsets = {offsets, results.rows + 1},
                      .count = results.rows};
  if (segments.bags.weighted) {
    auto* const weights = work.template scratch<float>(runs.capacity);
    work.primitives.for_each(runs.capacity, gather_weight{runs, segments.bags.weights, weights, work.faults});
    batch.weights = weights;
    batch.weight_count = runs.capacity;
    batch.weighted = true;
  }
  const any_feature feature = sole_feature(rows, batch, results, rule, arguments.pooling.typed);
  require(check_inputs(feature));
  return feature;
}

template <back_end Backend>
void pool_segments<Backend>::run(Backend& backend, const segments_call& arguments, const pooler_of<Backend>& pooler) {
  const trace_scope scope(backend, "segment_reduce");
  call work(backend);
  const any_feature feature = segments_feature(work, arguments, "out");
  require(check_apart("out", footprint::of(feature.matrix), "values", footprint::of(feature.table)));
  work.primitives.pool(list_ref<any_feature>::of(&feature, 1), pooler, work.faults);
  work.stop_on_fault();
}

template <back_end Backend>
void spread_segments<Backend>::run(Backend& backend, const segments_call& arguments, const any_matrix& d_values,
                                   const gradient_kernels<Backend>& kernels, dense_kernel<Backend> into_dense) {
  call work(backend);
  any_feature feature = segments_feature(work, arguments, "d_out");
  require(check_matrix("d_values", d_values, feature.rows, feature.dim));
  require(check_apart("d_values", footprint::of(d_values), "d_out", footprint::of(feature.matrix)));
  write_dense(work, gradients_of(work, {&feature, 1}, feature.rows, kernels), feature, d_values, into_dense,
              dense_start::zeros);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
