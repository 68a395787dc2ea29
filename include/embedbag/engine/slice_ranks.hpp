// Lets the operations on slices handle a dynamic table's slices, by replacing each key with its rank in sorted order.
#pragma once

#include <embedbag/engine/gradients.hpp>
#include <embedbag/engine/keys/lists.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Unused slices may hold any id. They rank as key 0, and are in no bag.
struct note_sortable {
  bag_arrays slices;
  std::uint64_t* keys;

  EMBEDBAG_INLINE void operator()(std::int64_t slice) const {
    keys[slice] = sortable(slice < slices.start(1) ? slices.ids[slice] : 0);
  }
};

struct note_ranks {
  id_runs runs;
  std::int64_t* ranks;

  EMBEDBAG_INLINE void operator()(std::int64_t run) const {
    if (run >= *runs.count) return;
    const range span = runs.span(run);
    for (std::int64_t index = span.begin; index < span.end; ++index) ranks[runs.positions[index]] = run;
    runs.ids[run] = static_cast<std::int64_t>(sortable(runs.ids[run]));
  }
};

/// Returns the stacked_table for the features of slices with one dense shape. If their ids are keys, first rewrites the
/// features to use the keys' ranks.
template <back_end Backend>
stacked_table rank_keys(call<Backend>& work, feature_list features) {
  const feature_base& first = features[0];
  if (first.rows != any_key) return stacked_table_of(first);
  std::int64_t total = 0;
  for (const feature_base& feature : features) total += feature.bags.ids.size;
  require_groupable(total, "slices");
  id_runs runs = work.scratch_runs(total + 1);  // one over, so that even no slices have an array of names
  runs.capacity = total;
  auto* const keys = work.template scratch<std::uint64_t>(total);
  auto* const ranks = work.template scratch<std::int64_t>(total);
  std::int64_t done = 0;
  for (feature_base& feature : features) {
    work.primitives.for_each(feature.bags.ids.size, note_sortable{feature.bags, keys + done});
    feature.bags.ids.data = ranks + done;
    feature.rows = total;
    done += feature.bags.ids.size;
  }
  work.primitives.group(keys, {~std::uint64_t{0}, false}, runs);
  work.primitives.for_each(total, note_ranks{runs, ranks});
  return {0, total, first.dim, {}, {runs.ids, 1}};
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
