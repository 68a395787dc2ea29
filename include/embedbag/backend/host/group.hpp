// Groups positions by key: a stable radix sort of words that hold a key above a position.
#pragma once

#include <embedbag/backend/host/tasks.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/backend/scratch.hpp>
#include <embedbag/core/executor.hpp>

#include <bit>
#include <cstdint>
#include <cstring>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::detail {

inline void insertion_sort_by_upper_half(std::uint64_t* words, std::int64_t count) {
  for (std::int64_t index = 1; index < count; ++index) {
    const std::uint64_t word = words[index];
    std::int64_t place = index;
    for (; place > 0 && words[place - 1] >> 32U > word >> 32U; --place) words[place] = words[place - 1];
    words[place] = word;
  }
}

/// Sorts words stably by the low `bits` of their upper half. Returns whichever array holds the result.
inline std::uint64_t* sort_by_upper_half(const executor_ref& threads, scratch_stack<memory::host>& scratch,
                                         std::uint64_t* words, std::uint64_t* spare, std::int64_t count, int bits) {
  const std::int64_t tasks =
      clamped<std::int64_t>(count / host_tuning::least_sort_task_ids, 1, larger(threads.concurrency(), 1));
  // Taken even if not needed, so that whether a call allocates does not depend on its ids.
  scratch_stack<memory::host>::frame frame(scratch);
  auto* const places = frame.take<std::uint32_t>(tasks << host_tuning::most_digit_bits);

  std::int64_t in_order = 1;
  while (in_order < count && words[in_order - 1] >> 32U <= words[in_order] >> 32U) ++in_order;
  if (in_order >= count) return words;
  if (count <= host_tuning::insertion_sort_ids) {
    insertion_sort_by_upper_half(words, count);
    return words;
  }

  // More buckets than words would cost more to count than they save.
  const int widest =
      smaller(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count))), host_tuning::most_digit_bits);
  const auto digit_bits = static_cast<int>(ceil_div(bits, ceil_div(bits, widest)));
  const std::int64_t buckets = std::int64_t{1} << digit_bits;
  for (int shift = 32; shift < 32 + bits; shift += digit_bits) {
    const auto digit = [shift, mask = static_cast<std::uint64_t>(buckets) - 1](std::uint64_t word) {
      return (word >> shift) & mask;
    };
    threads.parallel_for(tasks, [=](std::int64_t task) {
      std::uint32_t* const counts = places + task * buckets;
      std::memset(counts, 0, static_cast<std::size_t>(buckets) * sizeof(*counts));
      const range share = even_share(count, task, tasks);
      for (std::int64_t index = share.begin; index < share.end; ++index) ++counts[digit(words[index])];
    });
    std::uint32_t place = 0;
    for (std::int64_t bucket = 0; bucket < buckets; ++bucket) {
      for (std::int64_t task = 0; task < tasks; ++task) place += std::exchange(places[task * buckets + bucket], place);
    }
    threads.parallel_for(tasks, [=](std::int64_t task) {
      std::uint32_t* const next = places + task * buckets;
      const range share = even_share(count, task, tasks);
      const std::uint64_t* const from = words;
      std::uint64_t* const to = spare;
      const auto digit_of = digit;
      for (std::int64_t index = share.begin; index < share.end; ++index)
        to[next[digit_of(from[index])]++] = from[index];
    });
    std::swap(words, spare);
  }
  return words;
}

/// Fills `runs` from sorted words, whose whole keys are key_of(word).
template <class KeyOf>
void find_runs(const std::uint64_t* sorted, std::int64_t count, const KeyOf& key_of, id_runs runs) {
  std::int64_t found = 0;
  std::uint64_t previous = count > 0 ? ~key_of(sorted[0]) : 0;
  for (std::int64_t index = 0; index < count; ++index) {
    const std::uint64_t key = key_of(sorted[index]);
    runs.positions[index] = static_cast<std::uint32_t>(sorted[index]);
    // Written whether or not a run starts here, which spares a branch that cannot be predicted.
    runs.starts[found] = static_cast<std::uint32_t>(index);
    runs.keys[found] = static_cast<std::int64_t>(key);
    found += key != previous ? 1 : 0;
    previous = key;
  }
  runs.starts[found] = static_cast<std::uint32_t>(count);
  *runs.count = found;
}

inline void group_keys(const executor_ref& threads, scratch_stack<memory::host>& scratch, std::uint64_t* keys,
                       key_range limits, id_runs runs) {
  const auto bits = static_cast<int>(std::bit_width(limits.greatest));
  scratch_stack<memory::host>::frame frame(scratch);
  std::uint64_t* const words = bits <= 32 ? keys : frame.take<std::uint64_t>(runs.capacity);
  auto* const spare = frame.take<std::uint64_t>(runs.capacity);

  std::int64_t count = 0;
  for (std::int64_t position = 0; position < runs.capacity; ++position) {
    const std::uint64_t key = keys[position];
    words[count] = key << 32U | static_cast<std::uint64_t>(position);
    count += limits.drops_greatest && key == limits.greatest ? 0 : 1;
  }
  std::uint64_t* sorted = sort_by_upper_half(threads, scratch, words, spare, count, smaller(bits, 32));
  if (bits <= 32) return find_runs(sorted, count, [](std::uint64_t word) { return word >> 32U; }, runs);

  const auto key_of = [keys](std::uint64_t word) { return keys[static_cast<std::uint32_t>(word)]; };
  for (std::int64_t index = 0; index < count; ++index) {
    words[index] = key_of(sorted[index]) >> 32U << 32U | static_cast<std::uint32_t>(sorted[index]);
  }
  find_runs(sort_by_upper_half(threads, scratch, words, spare, count, bits - 32), count, key_of, runs);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
