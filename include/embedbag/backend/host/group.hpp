// Groups positions by id, for ids that are already in an array.
#pragma once

#include <embedbag/backend/host/radix_sort.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/backend/scratch.hpp>
#include <embedbag/core/executor.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// How far the arrays of an id_runs are filled.
struct runs_cursor {
  std::int64_t ids = 0;
  std::int64_t runs = 0;

  void close(id_runs filled) const {
    filled.starts[runs] = static_cast<std::uint32_t>(ids);
    *filled.count = runs;
  }
};

/// Appends the runs of sorted words, and returns the new cursor. `id_of(word)` gives a word's full id.
template <class IdOf>
runs_cursor append_runs(const std::uint64_t* sorted, std::int64_t count, const IdOf& id_of, id_runs runs,
                        runs_cursor at = {}) {
  std::uint64_t previous = count > 0 ? ~id_of(sorted[0]) : 0;
  for (const std::uint64_t* const end = sorted + count; sorted != end; ++sorted, ++at.ids) {
    const std::uint64_t word = *sorted;
    const std::uint64_t id = id_of(word);
    runs.positions[at.ids] = static_cast<std::uint32_t>(word);
    // Written whether or not a run starts here, which spares a branch that cannot be predicted.
    runs.starts[at.runs] = static_cast<std::uint32_t>(at.ids);
    runs.ids[at.runs] = static_cast<std::int64_t>(id);
    at.runs += id != previous ? 1 : 0;
    previous = id;
  }
  return at;
}

/// Sorts by the ids' lower 32 bits, and then by the upper bits if the range uses any.
inline void group_array(const executor_ref& threads, scratch_stack<memory::host>& scratch, const std::uint64_t* ids,
                        id_range limits, id_runs runs) {
  const int bits = bit_width(limits.greatest);
  scratch_stack<memory::host>::frame frame(scratch);
  auto* const words = frame.take<std::uint64_t>(runs.capacity);
  auto* const spare = frame.take<std::uint64_t>(runs.capacity);
  auto* const task_counts = frame.take<digit_counts>(sort_task_count(threads, runs.capacity));

  radix_sort lower(words, spare, runs.capacity, smaller(bits, 32));
  radix_sort::intake taken = lower.start();
  for (std::int64_t position = 0; position < runs.capacity; ++position) {
    const std::uint64_t id = ids[position];
    if (!limits.drops_greatest || id != limits.greatest) taken.add(id, static_cast<std::uint32_t>(position));
  }
  const std::int64_t count = taken.next - words;
  const std::uint64_t* sorted = lower.finish(count, threads, task_counts);
  if (bits <= 32) return append_runs(sorted, count, [](std::uint64_t word) { return word >> 32U; }, runs).close(runs);

  const auto id_of = [ids](std::uint64_t word) { return ids[static_cast<std::uint32_t>(word)]; };
  radix_sort upper(words, spare, count, bits - 32);
  taken = upper.start();
  for (std::int64_t index = 0; index < count; ++index) {
    taken.add(id_of(sorted[index]) >> 32U, static_cast<std::uint32_t>(sorted[index]));
  }
  append_runs(upper.finish(count, threads, task_counts), count, id_of, runs).close(runs);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
