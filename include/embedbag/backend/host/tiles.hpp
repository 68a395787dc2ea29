// Cuts a row into tiles: runs of packs, few enough to stay in registers while a bag's rows are added to them.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/simd/columns.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::detail {

template <simd::pack Pack, int Packs, class Count>
struct tile {
  using pack_type = Pack;
  static constexpr int packs = Packs;
  static constexpr bool is_full = std::same_as<Count, simd::all_lanes>;

  std::int64_t first;
  Count count;

  EMBEDBAG_INLINE simd::columns<Pack, Count> operator[](int index) const {
    return {first + index * Pack::width, count};
  }

  /// The same columns, counted from the tile's first. Offsets that are constants take no registers.
  EMBEDBAG_INLINE simd::columns<Pack, Count> local(int index) const { return {index * Pack::width, count}; }
};

/// Hides how a pointer was computed, or GCC gives each constant offset from it a register of its own.
template <class T>
EMBEDBAG_INLINE T* opaque(T* pointer) {
#ifndef __CUDA_ARCH__
  asm("" : "+r"(pointer));
#endif
  return pointer;
}

template <simd::pack Pack, int Packs>
EMBEDBAG_INLINE bool is_one_tile(std::int64_t columns) {
  return columns <= Pack::width || (columns <= Packs * Pack::width && (columns & (columns - 1)) == 0);
}

// Each size of tile, and each special case, is one more copy of a kernel's loop.
#ifdef __OPTIMIZE_SIZE__
inline constexpr bool saves_code = true;
#else
inline constexpr bool saves_code = false;
#endif

/// Calls function(tile) for tiles of `Packs`, then of half as many and so on, then for a last partial pack. A build for
/// size goes straight from `Packs` to one.
template <simd::pack Pack, int Packs, class Function>
EMBEDBAG_INLINE void for_tiles(range columns, const Function& function) {
  for (; columns.size() >= Packs * Pack::width; columns.begin += Packs * Pack::width) {
    function(tile<Pack, Packs, simd::all_lanes>{columns.begin, {}});
  }
  if (columns.size() == 0) return;
  if constexpr (Packs > 1) {
    for_tiles<Pack, saves_code ? 1 : Packs / 2>(columns, function);
  } else {
    function(tile<Pack, 1, int>{columns.begin, static_cast<int>(columns.size())});
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
