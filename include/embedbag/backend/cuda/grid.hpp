// How a launch shares out its work.
#pragma once

#include <embedbag/core/config.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Work in `parts`, such as features, with up to `items` each. A team of 2^team_shift threads takes an item.
struct grid_shape {
  std::int64_t parts;
  std::int64_t items;
  int team_shift;
};

/// One team's share of a part: the items first, first + step, and so on.
struct grid_share {
  std::int64_t part;
  std::int64_t first;
  std::int64_t step;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
