// A rank in its role as an owner. The bags that it received become ordinary features of its own shards.
#pragma once

#include <embedbag/engine/tables.hpp>
#include <embedbag/sharding/value_exchange.hpp>

#include <cstdint>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <back_end Backend>
feature_list served_features(call<Backend>& work, const table_list& tables, const std::vector<served_bags>& served) {
  return work.list(std::ssize(served), [&](std::int64_t index) {
    const served_bags& next = served.data()[index];
    const table_part part = tables[next.table];
    any_feature made = sole_feature(part.rows, next.bags, next.values, next.pooling);
    made.site = part.site;
    made.table_index = static_cast<std::int32_t>(next.table);
    return made;
  });
}

struct counted_feature : feature_base {
  bag_totals* found;
};

struct count_found {
  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const counted_feature& feature, std::int64_t bag) const {
    if (feature.found != nullptr && team.rank() == 0) feature.found[bag] = feature.totals(feature.positions(bag));
  }
};

/// The room that count_totals() needs, which may come after a commit.
template <back_end Backend>
list_room<counted_feature> room_for_totals(call<Backend>& work, const std::vector<served_bags>& served) {
  bool is_wanted = false;
  for (const served_bags& each : served) is_wanted = is_wanted || each.found != nullptr;
  return work.template room_for<counted_feature>(is_wanted ? std::ssize(served) : 0);
}

/// Computes each bag's totals over the keys that were found, for the requests that asked for them.
template <back_end Backend>
void count_totals(call<Backend>& work, list_room<counted_feature> room, feature_list by_row,
                  const std::vector<served_bags>& served) {
  if (room.count == 0) return;
  work.primitives.for_each_segment(
      work.share(room, [&](std::int64_t index) { return counted_feature{by_row[index], served.data()[index].found}; }),
      count_found{});
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
