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
  std::int64_t most_repeats = 0;  // of one key in this call, or zero if a call counts as one use
};

/// A range of positions in one feature. This thread handles every `step`-th position.
struct key_span {
  const feature_base& feature;
  const indexed_table& table;
  std::int32_t* rows;  // by position
  std::int64_t begin;
  std::int64_t end;
  std::int64_t step;
};

/// Calls pass(span) on the ids of all features, in fixed-size blocks that ignore bag boundaries.
template <class Pass>
struct for_each_span {
  shared_list<feature_base> features;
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
    for (std::int64_t index = first_feature_past(features, ids.begin); index < features.size(); ++index) {
      const feature_base& feature = features[index];
      const range own = feature.extent();
      if (own.begin >= ids.end) return;
      pass(key_span{feature, tables[feature.table_index], rows + feature.first_position,
                    larger(own.begin, ids.begin) - feature.first_position + team.rank(),
                    smaller(own.end, ids.end) - feature.first_position, team.size()});
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
