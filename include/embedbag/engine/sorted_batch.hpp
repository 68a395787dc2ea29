// Fills a kept_batch, and checks that it suits a later call.
#pragma once

#include <embedbag/backend/copies.hpp>
#include <embedbag/engine/grouping.hpp>
#include <embedbag/engine/pass.hpp>
#include <embedbag/ops/sort_batch.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Maps the marker of a skipped position to `skipped`. The marker is the count of stacked rows, which would be a valid
/// row once a table has grown.
struct comparable_rows {
  const std::uint64_t* rows;
  std::int64_t stacked_rows;

  EMBEDBAG_INLINE std::int64_t operator[](std::int64_t position) const {
    const auto row = static_cast<std::int64_t>(rows[position]);
    return row == stacked_rows ? skipped : row;
  }
};

struct keep_row {
  comparable_rows rows;
  std::int64_t* kept;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t position) const {
    constexpr std::int64_t matches_nothing = -2;
    kept[position] = faults.any() ? matches_nothing : rows[position];
  }
};

/// Reports the first position in a block at which two arrays differ.
template <class Values>
struct compare_block {
  Values given;
  index_array kept;
  std::int64_t block_size;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t block) const {
    const std::int64_t end = smaller((block + 1) * block_size, kept.size);
    for (std::int64_t position = block * block_size; position < end; ++position) {
      if (given[position] != kept[position])
        return faults.report({.kind = fault_kind::stale_sort, .position = position});
    }
  }
};

template <back_end Backend, class Values>
void compare_with_kept(call<Backend>& work, Values given, index_array kept) {
  constexpr std::int64_t block = is_synchronous<Backend> ? 4096 : 1;
  work.primitives.for_each(ceil_div(kept.size, block), compare_block<Values>{given, kept, block, work.faults}, block);
}

inline void require_filled(const kept_batch& kept) {
  if (kept.count == 0)
    fail(errc::bad_argument, {"the sorted or routed batch is empty: call sort_batch() or route_batch() first"});
}

inline index_array weight_bits(const bag_arrays& bags) { return {bags.weights, bags.weight_count, index_type::uint32}; }

/// The features of a batch that has been checked.
template <back_end Backend>
array_view<feature_base> described_features(call<Backend>& work, const given_batch& given) {
  return work.list(given.count(), [&](std::int64_t index) -> feature_base { return given.describe(index); });
}

/// Empties `kept`, and copies a batch into it, through a call that takes its arrays from there. Returns the copy.
template <back_end Backend>
array_view<feature_base> copy_batch(call<Backend>& keeping, const given_batch& given, kept_batch& kept) {
  kept = {};
  const auto copy_of = [&](index_array array) -> index_array {
    const std::int64_t words = array.type == index_type::int64 ? 2 * array.size : array.size;
    auto* const copy = keeping.template scratch<std::uint32_t>(words);
    queue_copy(keeping.backend, copy, static_cast<const std::uint32_t*>(array.data), words);
    return {copy, array.size, array.type};
  };
  const array_view<feature_base> features = described_features(keeping, given);
  for (std::int64_t index = 0; index < features.size(); ++index) {
    bag_arrays& own = features[index].bags;
    const bag_arrays* const shared = features[index].shares_ids ? &features[index - 1].bags : nullptr;
    own.ids = shared != nullptr ? shared->ids : copy_of(own.ids);
    own.offsets = shared != nullptr ? shared->offsets : copy_of(own.offsets);
    own.weights = shared != nullptr ? shared->weights : static_cast<const float*>(copy_of(weight_bits(own)).data);
  }
  kept.copy = features.data();
  return features;
}

/// Whether `kept` is a copy of these features' batch. A device reports different values later, as a fault.
template <back_end Backend>
bool holds(call<Backend>& work, const kept_batch& kept, array_view<feature_base> features) {
  if (kept.count != features.size()) return false;
  for (std::int64_t index = 0; index < features.size(); ++index) {
    const bag_arrays& given = features[index].bags;
    const bag_arrays& copy = kept.copy[index].bags;
    if (features[index].shares_ids != kept.copy[index].shares_ids || !given.has_form_of(copy)) return false;
    if (features[index].shares_ids) continue;
    compare_with_kept(work, given.ids, copy.ids);
    compare_with_kept(work, given.offsets, copy.offsets);
    compare_with_kept(work, weight_bits(given), weight_bits(copy));
    if (!work.primitives.take_fault().ok()) return false;
  }
  return true;
}

template <back_end Backend>
void keep_sort(call<Backend>& work, call<Backend>& keeping, const given_batch& given, kept_batch& kept) {
  const feature_list features = given.list(work);
  find_rows_of(work, given.tables, features);
  for (const any_feature& feature : features) kept.has_keys = kept.has_keys || feature.has_default_row;
  const table_stack stack(work, given.tables);
  stack.place(given.tables, features);
  const placed_features placed = place(work, features);
  auto* const rows = work.template scratch<std::uint64_t>(placed.positions);
  auto* const kept_rows = keeping.template scratch<std::int64_t>(placed.positions);
  kept.rows = kept_rows;
  kept.runs = keeping.scratch_runs(placed.positions);
  make_stacked_rows(work, placed, stack.rows(), rows);
  work.primitives.for_each(placed.positions, keep_row{{rows, stack.rows()}, kept_rows, work.faults});
  group_stacked_rows(work, rows, stack.rows(), kept.runs);
}

template <back_end Backend>
void keep_batch<Backend>::run(Backend& backend, const batch_call& arguments,
                              batch_store<typename Backend::space_type>& kept, pass_ref<Backend> ranks) {
  kept.count = 0;
  require(together(backend, ranks, [&](pass<Backend>& steps, call<Backend>& work) {
    call<Backend> keeping(backend, kept.arrays, kept.host_arrays);
    given_batch given(arguments);
    require(given.check(work, "out"));
    const array_view<feature_base> copy = copy_batch(keeping, given, kept);
    const auto part = [&](std::int64_t index) {
      return access::make<bags<typename Backend::space_type>>(copy[index].bags);
    };
    kept.parts = keeping.list(copy.size(), part).data();
    kept.was_jagged = arguments.batch.shares_ids;
    if (!steps.keep_routes(keeping, copy, kept)) keep_sort(work, keeping, given, kept);
    kept.count = copy.size();
    return status();
  }));
}

/// Returns the kept runs, after checking that the features' rows are the ones that were sorted.
template <back_end Backend>
id_runs kept_runs(call<Backend>& work, const kept_batch& kept, const placed_features& placed,
                  std::int64_t stacked_rows) {
  const std::int64_t size = placed.positions;
  auto* const rows = work.template scratch<std::uint64_t>(size);
  make_stacked_rows(work, placed, stacked_rows, rows);
  require_filled(kept);
  if (kept.routes != nullptr) fail(errc::bad_argument, {"the sorted batch was made for a sharded collection"});
  if (size != kept.runs.capacity)
    fail(errc::bad_argument, {"the sorted batch has ", kept.runs.capacity, " ids, but this batch has ", size});
  compare_with_kept(work, comparable_rows{rows, stacked_rows}, {kept.rows, size});
  work.stop_on_fault();
  return kept.runs;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
