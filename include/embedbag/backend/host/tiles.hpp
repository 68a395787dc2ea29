// A tile is a group of consecutive packs, few enough to stay in registers while rows are added to them. A kernel is
// compiled for each number of packs. Everything else about the width is a run-time value.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/simd/columns.hpp>

#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A pack count that stands for a tile narrower than one pack.
inline constexpr int partial_pack = 0;

/// How the compiled tile sizes are spaced. Fewer sizes compile faster, but read more columns twice.
enum class tile_steps : std::uint8_t { by_cache_line, doubling };

/// How many packs at the end of a tile start early, overlapping earlier packs, when the columns do not fill the tile.
/// It is also the gap between this tile size and the next smaller one.
constexpr int overlapping_packs(int packs, int pack_bytes, tile_steps steps) {
  if (steps == tile_steps::doubling) return larger(packs / 2, 1);
  const int line = static_cast<int>(cache_line_bytes) / pack_bytes;
  return packs > line ? line : 1;
}

/// Covers `width` columns with `Packs` packs. Columns are counted from the tile's first, and packs start at multiples
/// of `Granule`.
template <simd::pack Pack, int Packs, tile_steps Steps, int Granule = 1>
class tile {
 public:
  using pack_type = Pack;
  static constexpr int packs = Packs == partial_pack ? 1 : Packs;
  static constexpr int overlapping = overlapping_packs(packs, sizeof(Pack), Steps);

  EMBEDBAG_INLINE explicit tile(std::int64_t width) : width_(width) {}

  /// The columns of pack `index`. The last pack may extend past the tile's end, but not past the end of a granule.
  EMBEDBAG_INLINE auto operator[](int index) const {
    if constexpr (Packs == partial_pack) {
      return simd::columns<Pack, int>{0, static_cast<int>(width_)};
    } else {
      const bool may_overlap = index > 0 && index >= Packs - overlapping;
      const std::int64_t end = may_overlap ? (width_ + Granule - 1) & -Granule : Packs * Pack::width;
      return simd::columns<Pack, simd::all_lanes>{end - (Packs - index) * Pack::width, {}};
    }
  }

  /// Whether the next pack starts where pack `index` ends, whatever the width.
  EMBEDBAG_INLINE static constexpr bool adjoins_next(int index) {
    return index + 1 < packs && index + 1 != packs - overlapping;
  }

  /// Whether store_whole() would write no column past the tile's end.
  EMBEDBAG_INLINE bool is_whole() const { return Packs == partial_pack || width_ % Granule == 0; }

  template <class T>
  EMBEDBAG_INLINE void store_whole(T* row, const Pack* values) const {
    EMBEDBAG_UNROLL
    for (int i = 0; i < packs; ++i) (*this)[i].store(row, values[i]);
  }

  /// Writes the tile's columns, and no others.
  template <class T>
  EMBEDBAG_INLINE void store(T* row, const Pack* values) const {
    EMBEDBAG_UNROLL
    for (int i = 0; i < packs - 1; ++i) (*this)[i].store(row, values[i]);
    const auto last = (*this)[packs - 1];
    if (is_whole()) {
      last.store(row, values[packs - 1]);
    } else {
      values[packs - 1].store(row + last.first, static_cast<int>(width_ - last.first));
    }
  }

 private:
  std::int64_t width_;
};

/// Prefetches a tile with `Bits` bits per column. If the tile is unaligned, its last cache line may be missed.
template <cache Level, int Bits, class Tile>
EMBEDBAG_INLINE void prefetch_tile(const Tile& part, const void* start, std::size_t lead = 0) {
  constexpr int pack_bytes = Tile::pack_type::width * Bits / 8;
  constexpr int end_bytes = Tile::overlapping * pack_bytes;
  if constexpr (end_bytes <= cache_line_bytes) {
    prefetch_lines<Tile::packs * pack_bytes, Level>(start, lead);
  } else {
    prefetch_lines<Tile::packs * pack_bytes - end_bytes, Level>(start, lead);
    prefetch_lines<end_bytes, Level>(
        start, lead + static_cast<std::size_t>(part[Tile::packs - Tile::overlapping].first) * Bits / 8);
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
