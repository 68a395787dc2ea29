// Cuts a row into tiles: runs of packs, few enough to stay in registers while a bag's rows are added to them.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/simd/columns.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::detail {

template <simd::pack Pack, int Packs, class Count>
struct tile {
  using pack_type = Pack;
  static constexpr int packs = Packs;

  std::int64_t first;
  Count count;

  EMBEDBAG_INLINE simd::columns<Pack, Count> operator[](int index) const {
    return {first + index * Pack::width, count};
  }
  EMBEDBAG_INLINE std::int64_t end() const { return first + (Packs - 1) * Pack::width + (*this)[0].size(); }
};

/// Calls function(tile) for tiles of `Packs`, then of half as many and so on, then for a last partial pack.
template <simd::pack Pack, int Packs, int Shrink = 2, class Function>
EMBEDBAG_INLINE void for_tiles(range columns, const Function& function) {
  for (; columns.size() >= Packs * Pack::width; columns.begin += Packs * Pack::width) {
    function(tile<Pack, Packs, simd::all_lanes>{columns.begin, {}});
  }
  if (columns.size() == 0) return;
  if constexpr (Packs > 1) {
    for_tiles<Pack, larger(Packs / Shrink, 1), Shrink>(columns, function);
  } else {
    function(tile<Pack, 1, int>{columns.begin, static_cast<int>(columns.size())});
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
