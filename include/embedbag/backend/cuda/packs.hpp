// How many columns of a row a lookup's thread takes, and the alignment that lets it load them at once.
#pragma once

#include <embedbag/backend/cuda/team.hpp>
#include <embedbag/layout/layout.hpp>
#include <embedbag/layout/row_format.hpp>
#include <embedbag/simd/lanes.hpp>
#include <embedbag/table/table_view.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <row_layout Layout>
inline constexpr int plain_lanes = lanes_for<typename Layout::storage_type>;

/// Decoding a quantised row costs more than fetching it, so a large lookup shares the work on each id among more
/// columns: 16 bytes of codes, or as many as fit the registers. Zero for the layouts that have no such wide packs.
template <row_layout Layout>
inline constexpr int wide_lanes = !affine_layout<Layout>     ? 0
                                  : column_bits<Layout> == 8 ? 16
                                                             : 32;

/// The row alignment at which all of a row's packs are aligned. Zero if the layout's format is unknown.
template <row_layout Layout, int Width = plain_lanes<Layout>>
inline constexpr int pack_alignment = column_bits<Layout> > 0
                                          ? aligned_bytes(Width* column_bits<Layout> / 8, leading_bytes<Layout>)
                                          : 0;

/// The alignment that wide packs have in a table with no padding, where the scale and bias shift each row.
template <row_layout Layout>
inline constexpr int unpadded_alignment =
    aligned_bytes(pack_alignment<Layout, wide_lanes<Layout>>, static_cast<int>(Layout::row_size(wide_lanes<Layout>)));

/// Whether every row starts at a multiple of `alignment`, which is a power of two.
inline bool rows_are_aligned(const void* data, std::int64_t stride_bytes, int alignment) {
  const std::uint64_t address_bits = reinterpret_cast<std::uintptr_t>(data) | static_cast<std::uint64_t>(stride_bytes);
  return alignment > 0 && (address_bits & static_cast<std::uint64_t>(alignment - 1)) == 0;
}

/// Whether every pack of `width` columns is full, in rows that have this alignment.
template <table_like Table>
bool has_whole_packs(const Table& table, int width, int alignment) {
  return rows_are_aligned(table.data(), table.stride() * std::int64_t{sizeof(*table.data())}, alignment) &&
         table.dim() > 0 && table.dim() % width == 0;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
