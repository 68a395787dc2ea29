// From features to runs of equal ids: the first half of every backward pass.
#pragma once

#include <embedbag/backend/footprint.hpp>
#include <embedbag/core/trace.hpp>
#include <embedbag/engine/write_log.hpp>
#include <embedbag/seam/gradient_kernels.hpp>

#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <back_end Backend>
placed_features place(call<Backend>& work, feature_list features) {
  placed_features placed = {};
  std::int64_t first_position = 0;
  for (any_feature& feature : features) {
    if (!feature.shares_ids) first_position = std::exchange(placed.positions, placed.positions + feature.bags.ids.size);
    feature.first_position = first_position;
    feature.first_segment = std::exchange(placed.segments, placed.segments + feature.segments);
    feature.first_winner = placed.winner_rows;
    if (picks_a_row(feature.pooling.combines)) {
      placed.winner_rows += feature.segments;
      placed.winner_dim = larger(placed.winner_dim, feature.dim);
    }
  }
  require_groupable(larger(placed.positions, placed.winner_rows), "ids or bags in the batch");
  placed.features = work.lend(features);
  return placed;
}

/// Checks each id and gives it its stacked row.
struct stack_ids {
  std::uint64_t* rows;
  std::uint64_t skipped_row;
  fault_reporter faults;

  template <class Features>
  EMBEDBAG_INLINE void operator()(const Features& features, range share, std::int64_t step) const {
    for (std::int64_t position = share.begin; position < share.end;) {
      const std::int64_t index = first_feature_past(features, position);
      const range own = index < features.size() ? features[index].extent() : range{share.end, share.end};
      EMBEDBAG_NO_UNROLL
      for (; position < smaller(own.begin, share.end); position += step) rows[position] = skipped_row;
      if (index < features.size()) position = stack(features[index], {position, smaller(own.end, share.end)}, step);
    }
  }

  /// Returns the first position that is past the span.
  EMBEDBAG_INLINE std::int64_t stack(const feature_base& feature, range span, std::int64_t step) const {
    // Local copies, which the stores to `rows` cannot alias.
    const index_array ids = feature.bags.ids;
    const row_test is_row = feature.test_for_rows();
    const std::int64_t first_position = feature.first_position;
    const std::int64_t first_stacked_row = feature.first_stacked_row;
    const std::int64_t first_trained =
        first_stacked_row == skipped ? feature.rows : std::int64_t{feature.has_default_row};
    std::int64_t position = span.begin;
    EMBEDBAG_NO_UNROLL
    for (; position < span.end; position += step) {
      const std::int64_t id = ids[position - first_position];
      std::uint64_t row = skipped_row;
      if (is_row(id)) {
        if (id >= first_trained) row = static_cast<std::uint64_t>(first_stacked_row + id);
      } else if (!feature.bags.is_padding(id) && !faults.any_before(fault_kind::bad_id)) {
        feature.reject(position - first_position, id, faults);
      }
      rows[position] = row;
    }
    return position;
  }
};

/// Fills `rows` with each position's stacked row. A skipped position gets `stacked_rows`, which is one past the last.
template <back_end Backend>
void make_stacked_rows(call<Backend>& work, const placed_features& placed, std::int64_t stacked_rows,
                       std::uint64_t* rows) {
  const auto skipped_row = static_cast<std::uint64_t>(stacked_rows);
  work.primitives.for_each_position(placed.features, placed.positions, stack_ids{rows, skipped_row, work.faults},
                                    work.faults);
  work.stop_on_fault();
}

/// If a fault is pending, the runs are in bounds but meaningless.
template <back_end Backend>
void group_stacked_rows(call<Backend>& work, std::uint64_t* rows, std::int64_t stacked_rows, id_runs runs) {
  const trace_scope scope(work.backend, "sort");
  work.primitives.group(rows, {static_cast<std::uint64_t>(stacked_rows), true}, runs);
}

/// Whether the back end can sort this many stacked rows straight from the batch, with tags of any form.
template <back_end Backend>
bool takes_any_tags(std::int64_t stacked_rows) {
  return groups_ids<Backend> && stacked_rows <= std::int64_t{1} << 32;
}

/// Checks the offsets and ids, and returns their runs, in the call's scratch.
template <back_end Backend>
id_runs group_ids(call<Backend>& work, const placed_features& placed, std::int64_t stacked_rows,
                  [[maybe_unused]] const id_tags& tags = {}) {
  const id_runs runs = work.scratch_runs(placed.positions);
  if constexpr (groups_ids<Backend>) {
    if (takes_any_tags<Backend>(stacked_rows)) {
      work.primitives.check_bags(placed.features, work.faults);
      work.stop_on_fault();
      const trace_scope scope(work.backend, "sort");
      work.primitives.group_ids(placed.features, tags, runs, work.faults);
      work.stop_on_fault();
      return runs;
    }
  }
  auto* const rows = work.template scratch<std::uint64_t>(placed.positions);
  make_stacked_rows(work, placed, stacked_rows, rows);
  group_stacked_rows(work, rows, stacked_rows, runs);
  return runs;
}

/// Returns a checked feature with no table, for calls that only check or group ids.
inline any_feature ids_feature(const char* name, const bag_arrays& ids, std::int64_t rows) {
  require(check_bags(ids));
  any_feature feature = sole_feature({.rows = rows}, ids, {}, {});
  feature.site.ids_name = name;
  return feature;
}

/// Like group_ids(), for one feature.
template <back_end Backend>
id_runs distinct_ids(call<Backend>& work, any_feature& feature) {
  return group_ids(work, place(work, {&feature, 1}), feature.rows);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
