// What a dynamic table remembers between evictions.
#pragma once

#include <embedbag/core/buffer.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Where a row stands in the order of eviction.
struct eviction_rank {
  std::int64_t usage = 0;
  std::int64_t key = 0;

  EMBEDBAG_INLINE bool operator<(const eviction_rank& other) const {
    return usage < other.usage || (usage == other.usage && key < other.key);
  }
};

/// Rows that are near their eviction: every other ranks above `limit`. Use only raises a rank, and a new key takes
/// the row of an evicted one, so that stays true for many calls.
template <memory_space Space>
struct eviction_pool {
  buffer<std::int32_t, Space> rows = {};
  std::int64_t size = 0;  // zero once it is out of date
  eviction_rank limit = {};
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
