// Runs a pass over the ids of a call's features, with access to the key index of each feature's table.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/engine/keys/eviction.hpp>
#include <embedbag/engine/keys/id_map.hpp>
#include <embedbag/engine/keys/index.hpp>
#include <embedbag/simd/team.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// What a pass needs to know about a table. `missed_keys` and the members after it are set only by calls that need
/// them.
struct indexed_table : id_map {
  fault_site site = {};
  std::int64_t rows = 0;

  std::int64_t* missed_keys = nullptr;
  pinned_rows pinned = {};
  std::int64_t now = 0;
  bool counts_repeats = false;
};

struct indexed_feature : feature_base {
  /// The positions of this feature's ids among those of the whole call.
  EMBEDBAG_INLINE range extent() const {
    const range own = bags.positions(0, bags.count);
    return {first_position + own.begin, first_position + own.end};
  }
};

/// A range of positions in one feature. This thread handles every `step`-th position.
struct key_span {
  const indexed_feature& feature;
  const indexed_table& table;
  std::int32_t* rows;  // by position
  std::int64_t begin;
  std::int64_t end;
  std::int64_t step;
};

/// Calls pass(span) on the ids of all features, in fixed-size blocks that ignore bag boundaries.
template <class Pass>
struct for_each_span {
  shared_list<indexed_feature> features;
  shared_list<indexed_table> tables;
  std::int32_t* rows;
  fault_reporter faults;
  Pass pass;

  static constexpr std::int64_t block_ids = 256;
  static constexpr bool is_scalar = !requires { Pass::is_vectorised; };

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t block) const {
    if (faults.any_before(fault_kind::bad_id)) return;
    const range ids = {block * block_ids, (block + 1) * block_ids};
    const auto ends_before = [&](std::int64_t index) { return features[index].extent().end <= ids.begin; };
    for (auto index = partition_point(std::int64_t{0}, features.size(), ends_before); index < features.size();
         ++index) {
      const indexed_feature& feature = features[index];
      const range own = feature.extent();
      if (own.begin >= ids.end) return;
      pass(key_span{feature, tables[feature.table_index], rows + feature.first_position,
                    larger(own.begin, ids.begin) - feature.first_position + team.rank(),
                    smaller(own.end, ids.end) - feature.first_position, team.size()});
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
