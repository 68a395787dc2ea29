// The sort of a batch's ids, done ahead of the backward pass.
#pragma once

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

struct compare_row {
  comparable_rows rows;
  const std::int64_t* kept;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t position) const {
    if (rows[position] != kept[position]) {
      faults.report({.kind = fault_kind::stale_sort, .position = position});
    }
  }
};

inline id_runs runs_in(const kept_sort& sorted, std::int64_t size) {
  auto* const halves = sorted.halves.as<std::uint32_t>();
  auto* const words = sorted.words.as<std::int64_t>();
  return {halves, halves + size, words, words + size, size};
}

template <back_end Backend>
void keep_sort<Backend>::run(Backend& backend, const batch_call& arguments, kept_sort& sorted) {
  call work(backend);
  given_batch given(arguments);
  require(given.check(work, "d_out"));
  const feature_list features = given.list(work);
  find_rows_of(work, given.tables, features);
  const table_stack stack(work, given.tables);
  stack.place(given.tables, features);
  const placed_features placed = place(work, features);
  const std::int64_t size = placed.positions;
  auto* const rows = work.template scratch<std::uint64_t>(size);
  sorted.size = -1;
  if ((2 * size + 1) * std::int64_t{sizeof(std::int64_t)} > sorted.words.bytes()) {
    const std::int64_t room = 2 * (size + size / 8) + 1;
    sorted.halves = any_buffer(sorted.halves.allocator(), room, sizeof(std::uint32_t));
    sorted.words = any_buffer(sorted.words.allocator(), room, sizeof(std::int64_t));
  }
  make_stacked_rows(work, placed, stack.rows(), rows);
  work.primitives.for_each(size,
                           keep_row{{rows, stack.rows()}, sorted.words.as<std::int64_t>() + size + 1, work.faults});
  group_stacked_rows(work, rows, stack.rows(), runs_in(sorted, size));
  sorted.size = size;
}

/// Returns the kept runs, after checking that the features' ids are the ones that were sorted.
template <back_end Backend>
id_runs kept_runs(call<Backend>& work, const kept_sort& sorted, const placed_features& placed,
                  std::int64_t stacked_rows) {
  const std::int64_t size = placed.positions;
  auto* const rows = work.template scratch<std::uint64_t>(size);
  make_stacked_rows(work, placed, stacked_rows, rows);
  if (sorted.size < 0) fail(errc::bad_argument, {"the sorted batch is empty: call sort_batch() first"});
  if (size != sorted.size)
    fail(errc::bad_argument, {"the sorted batch has ", std::int64_t{sorted.size}, " ids, but this batch has ", size});
  work.primitives.for_each(size,
                           compare_row{{rows, stacked_rows}, sorted.words.as<std::int64_t>() + size + 1, work.faults});
  work.stop_on_fault();
  return runs_in(sorted, size);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
