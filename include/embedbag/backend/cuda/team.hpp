// The threads of a warp that share a row, and the kernels that hand rows and segments to them.
#pragma once

#include <embedbag/backend/cuda/carried_list.hpp>
#include <embedbag/backend/cuda/spaces.hpp>
#include <embedbag/backend/cuda/tuning.hpp>
#include <embedbag/backend/feature.hpp>
#include <embedbag/simd/lanes.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The columns that a thread takes at once from a row of `Stored`.
template <class Stored>
inline constexpr int lanes_for = sizeof(Stored) <= 2 ? 8 : 4;

/// 2^shift is the least power of two that is at least `count`.
inline int shift_to_cover(std::int64_t count) { return bit_width(count - 1); }

/// The log2 size of a team with one thread for each of `count` items, capped at a warp.
EMBEDBAG_INLINE int team_shift_for(std::int64_t count) {
  int shift = 0;
  while (shift < gpu::warp_shift && count > 1 << shift) ++shift;
  return shift;
}

/// Neighbouring threads take neighbouring packs of `Width` columns.
template <int Width = lanes_for<float>, class Column = std::int64_t>
struct warp_team : gpu::thread_group {
  template <class T>
  using pack_type = lanes<T, Width>;

  EMBEDBAG_INLINE static int shift_for(std::int64_t dim) { return team_shift_for(ceil_div(dim, Width)); }

  template <class T, class Function>
  EMBEDBAG_INLINE void for_columns(std::int64_t dim, const Function& function) const {
    EMBEDBAG_NO_UNROLL
    for (auto first = static_cast<Column>(rank()) * Width; first < static_cast<Column>(dim);
         first += static_cast<Column>(size()) * Width) {
      function(
          simd::columns<pack_type<T>, int>{first, static_cast<int>(smaller(static_cast<Column>(dim) - first, Width))});
    }
  }
};

template <class Function>
struct row_teams {
  Function function;
  std::int64_t count;

  EMBEDBAG_INLINE void operator()(gpu::thread_group threads, grid_share share) const {
    EMBEDBAG_NO_UNROLL
    for (std::int64_t row = share.first; row < count; row += share.step) function(warp_team<>{threads}, row);
  }
};

template <class Feature, class Function>
struct segment_teams {
  static constexpr int resident_blocks = 2;

  carried_list<Feature> features;
  Function function;

  EMBEDBAG_INLINE void operator()(gpu::thread_group threads, grid_share share) const {
    const auto& feature = features[share.part];
    EMBEDBAG_NO_UNROLL
    for (std::int64_t segment = share.first; segment < feature.segments; segment += share.step) {
      function(warp_team<>{threads}, feature, segment);
    }
  }
};

/// How many times check_bag() is to be called.
EMBEDBAG_INLINE std::int64_t bags_to_check(const feature_base& feature) {
  return feature.bags_need_checking() ? larger(feature.bags.count, 1) : 0;
}

EMBEDBAG_INLINE void check_share_of_bags(const feature_base& feature, grid_share share, const fault_reporter& faults) {
  EMBEDBAG_NO_UNROLL
  for (std::int64_t bag = share.first; bag < bags_to_check(feature); bag += share.step) feature.check_bag(bag, faults);
}

/// Checks the bags, and shares `count` positions among the threads.
template <class Feature, class Function>
struct position_threads {
  carried_list<Feature> features;
  std::int64_t count;
  Function function;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(gpu::thread_group /*threads*/, grid_share share) const {
    const std::int64_t thread = share.part * share.step + share.first;
    function(features, range{thread, count}, features.size() * share.step);
    check_share_of_bags(features[share.part], share, faults);
  }
};

struct no_positions {
  template <class Features>
  EMBEDBAG_INLINE void operator()(const Features& /*features*/, range /*share*/, std::int64_t /*step*/) const {}
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
