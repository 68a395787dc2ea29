// Chooses the rows to evict: exactly the lowest by usage and key, without sorting the table. Samples decide how many
// rows are looked at, and never which are chosen.
#pragma once

#include <embedbag/model/dynamic/key_store.hpp>

#include <math.h>  // NOLINT(modernize-deprecated-headers): nvcc gives device code the global names only

#include <algorithm>
#include <array>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr std::int64_t above_all_usage = std::int64_t{1} << 62;

struct eviction_order {
  const key_record* records;
  when_full policy;

  /// The usage of a row, as a number that is lower for one that goes sooner.
  EMBEDBAG_INLINE std::int64_t operator()(std::int32_t row) const {
    const key_record record = records[row];
    if (!record.live()) return above_all_usage;
    return (policy == when_full::evict_least_frequent ? record.uses() << key_record::time_bits : 0) |
           record.last_used();
  }

  EMBEDBAG_INLINE eviction_rank rank(std::int32_t row) const { return {(*this)(row), records[row].key}; }
};

struct ranks_within {
  eviction_order order;
  eviction_rank limit;

  EMBEDBAG_INLINE bool operator()(std::int32_t row) const {
    return order.records[row].live() && !(limit < order.rank(row));
  }
};

struct may_be_evicted {
  ranks_within low;
  const std::uint32_t* pinned;  // a bit for each row that this call uses
  std::int64_t latest_use;

  EMBEDBAG_INLINE bool operator()(std::int32_t row) const {
    return low(row) && low.order.records[row].last_used() <= latest_use && (pinned[row / 32] >> (row % 32) & 1U) == 0;
  }
};

struct sample_rank {
  eviction_order order;
  item_list rows;
  eviction_rank* samples;

  static constexpr std::int64_t count = 1024;

  EMBEDBAG_INLINE void operator()(std::int64_t sample) const {
    const std::uint64_t place = scramble(static_cast<std::uint64_t>(sample)) % static_cast<std::uint64_t>(rows.size);
    samples[sample] = order.rank(rows[static_cast<std::int64_t>(place)]);
  }
};

/// A rank that a few more than `wanted` of the rows are likely to be within.
template <back_end Backend>
eviction_rank likely_limit(call<Backend>& work, const eviction_order& order, item_list rows, std::int64_t wanted) {
  if (rows.size <= larger(2 * wanted, sample_rank::count)) return {above_all_usage, 0};
  auto* const taken = work.template scratch<eviction_rank>(sample_rank::count);
  work.primitives.for_each(sample_rank::count, sample_rank{order, rows, taken});
  work.backend.synchronize();
  std::array<eviction_rank, sample_rank::count> samples;
  copy_elements<memory::host, typename Backend::space_type>(samples.data(), taken, sample_rank::count);
  const auto limit = samples.begin() + wanted * sample_rank::count / rows.size * 5 / 4 + 8;
  std::nth_element(samples.begin(), limit, samples.end());
  return *limit;
}

template <back_end Backend, memory_space Space>
void refill_pool(Backend& backend, key_store<Space>& store, const eviction_order& order, std::int64_t wanted) {
  call work(backend);
  const eviction_rank limit = likely_limit(work, order, store.rows(), wanted);
  const item_list rows = selected(work, store.rows(), ranks_within{order, limit});
  if (rows.size > store.pool.rows.size()) {
    lengthen(backend, store.pool.rows, 0, rows.size + rows.size / 4, store.allocator());
  }
  backend.synchronize();
  copy_elements<Space, Space>(store.pool.rows.data(), rows.items, rows.size);
  store.pool.size = rows.size;
  store.pool.limit = limit;
}

/// The `count` lowest rows that are not in flight, or all of those if they are fewer.
template <back_end Backend, memory_space Space>
item_list choose_evictions(call<Backend>& work, key_store<Space>& store, const std::uint32_t* pinned,
                           std::int64_t count) {
  const eviction_order order = {store.index().records, store.options.on_full};
  const eviction_pool<Space>& pool = store.pool;
  // Each call reads the pool, and each refill the table. This size makes the two cost about the same.
  std::int64_t pool_size =
      2 * count + static_cast<std::int64_t>(::sqrt(static_cast<double>(count) * static_cast<double>(store.size())));
  item_list candidates;
  for (bool refill = pool.size == 0 || pool.size > 8 * pool_size + store.size() / 16;; refill = true) {
    if (refill) {
      refill_pool(work.backend, store, order, pool_size);
      pool_size *= 4;
    }
    const may_be_evicted eligible = {{order, pool.limit}, pinned, store.clock + 1 - store.options.calls_in_flight};
    candidates = selected(work, {pool.rows.data(), pool.size}, eligible);
    if (candidates.size >= count || pool.limit.usage == above_all_usage) break;
  }
  const item_list few = selected(work, candidates, ranks_within{order, likely_limit(work, order, candidates, count)});
  if (few.size >= count) candidates = few;
  return sorted_by(work, sorted_by(work, candidates, key_of_row{order.records}), order).first(count);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
