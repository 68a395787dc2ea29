// Chooses the rows to evict or expire by descending the usage tree. Eviction is exact: it takes the lowest rows by
// usage and then by key. Sampling affects only how many nodes are visited, never which rows are chosen.
#pragma once

#include <embedbag/engine/keys/key_store.hpp>

#include <algorithm>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The rows that a call uses, in all its tables. It is a hash set with over twice as many slots as the call has ids.
struct pinned_rows {
  std::uint64_t* slots = nullptr;
  std::uint64_t mask = 0;
  std::uint64_t table = 0;

  EMBEDBAG_INLINE void pin(std::int32_t row) const {
    for (std::uint64_t at = scramble(name_of(row)); load_shared(slots[at & mask]) != name_of(row);) {
      if (replace_shared(slots[at & mask], 0, name_of(row))) return;
      if (load_shared(slots[at & mask]) != name_of(row)) ++at;
    }
  }

  /// Whether the row is not pinned, and so may be evicted.
  EMBEDBAG_INLINE bool operator()(std::int32_t row) const {
    std::uint64_t at = scramble(name_of(row));
    while (slots[at & mask] != 0 && slots[at & mask] != name_of(row)) ++at;
    return slots[at & mask] == 0;
  }

 private:
  EMBEDBAG_INLINE std::uint64_t name_of(std::int32_t row) const {
    return table << 32U | static_cast<std::uint32_t>(row);
  }
};

/// The eviction rank of a row or node. It is the maximum if all the rows under it were used after `latest_use`.
struct rank_if_idle {
  usage_level level;
  std::int64_t latest_use;

  EMBEDBAG_INLINE eviction_rank operator()(std::int32_t item) const {
    const usage_bounds bounds = level[item];
    return bounds.last_used <= latest_use ? bounds.rank : eviction_rank{};
  }
};

struct ranks_below {
  rank_if_idle rank_of;
  eviction_rank limit;

  EMBEDBAG_INLINE bool operator()(std::int32_t item) const { return rank_of(item) < limit; }
};

struct usage_of_row {
  usage_level rows;

  EMBEDBAG_INLINE std::int64_t operator()(std::int32_t row) const { return rows[row].rank.usage; }
};

/// Estimates, by sampling, a rank that slightly more than `wanted` of the items are below.
template <back_end Backend>
eviction_rank likely_limit(call<Backend>& work, const rank_if_idle& rank_of, children_of items, std::int64_t wanted) {
  if (items.size() / 2 <= wanted + 8) return {};
  const auto samples = samples_of(work, items, rank_of);
  const auto limit =
      samples.begin() + static_cast<std::ptrdiff_t>(wanted * std::ssize(samples) / items.size() * 5 / 4 + 8);
  std::nth_element(samples.begin(), limit, samples.end());
  return *limit;
}

/// All the rows that were last used at or before `latest_use`, and rank below `limit`. The limit is chosen to select
/// about `wanted` rows.
struct idle_rows {
  item_list rows;
  eviction_rank limit = {};

  bool are_all() const { return !(limit < eviction_rank{}); }
};

template <back_end Backend>
idle_rows find_idle_rows(call<Backend>& work, key_rows& store, std::int64_t latest_use, std::int64_t wanted,
                         std::int64_t wanted_nodes = INT64_MAX) {
  if (store.size() == 0) return {};
  idle_rows found = {{nullptr, 1}};
  for (int level = store.usage_height() - 1; level >= 0; --level) {
    // Refresh these nodes, so that stale bounds do not lead a later search here again.
    if (level == 0) store.refresh_usage(work.backend, found.rows, 1);
    const rank_if_idle rank_of = {store.usage(level), latest_use};
    const children_of children = {found.rows, usage_fanout_shift};
    found.limit =
        smaller(found.limit, likely_limit(work, rank_of, children, level > 0 ? smaller(wanted, wanted_nodes) : wanted));
    found.rows = selected_children(work, children, ranks_below{rank_of, found.limit});
  }
  return found;
}

/// Returns the `count` lowest-ranked rows that are not in flight, or all such rows if there are fewer.
template <back_end Backend>
item_list choose_evictions(call<Backend>& work, key_store& store, const pinned_rows& pinned, std::int64_t count) {
  auto* const chosen = work.template scratch<std::int32_t>(count);
  // Keys that came together tend to leave together, so a few nodes often hold enough rows. It learns how few.
  store.evictions_per_node = smaller(store.evictions_per_node + 1.0 / 8, 8.0);
  for (std::int64_t wanted = count;; wanted *= 3) {
    call attempt(work.backend);
    const idle_rows idle =
        find_idle_rows(attempt, store, store.clock + 1 - store.options.calls_in_flight, wanted,
                       static_cast<std::int64_t>(static_cast<double>(wanted) / store.evictions_per_node) + 1);
    const item_list free = selected(attempt, idle.rows, pinned);
    if (free.size < count && !idle.are_all()) {
      store.evictions_per_node = larger(store.evictions_per_node / 2, 1.0);
      continue;
    }
    const item_list by_key = sorted_by(attempt, free, key_of_row{store.index().records});
    const item_list lowest = sorted_by(attempt, by_key, usage_of_row{store.usage(0)}).part(0, count);
    return {chosen, append(attempt, lowest, chosen) - chosen};
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
