// How an owner lays out its rows, and where their memory comes from.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/memory.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

/// Options for constructing a table or a collection.
template <memory_space Space = memory::host>
struct table_options {
  /// Pads each row so that it touches as few cache lines as possible: to a power of two bytes if it is under 64 bytes,
  /// and otherwise to a multiple of 64. Without it, rows are packed.
  bool align_rows = false;
  // Not deduced, so that table_options{.allocator = resource} compiles.
  std::type_identity_t<allocator_ref<Space>> allocator = {};
};

namespace EMBEDBAG_DETAIL {

/// Constructors that take options are templates. A braced argument that could also be an allocator or a layout, such as
/// {}, then selects that overload instead of being ambiguous.
template <class Options, class Space>
concept options_for = std::same_as<Options, table_options<Space>>;

/// The stride of an owner's rows, which take `row_size` elements of `size` bytes each.
inline std::int64_t stride_for(std::int64_t row_size, std::int64_t size, bool align_rows) {
  if (!align_rows || row_size <= 0) return row_size;
  constexpr auto line = static_cast<std::int64_t>(cache_line_bytes);
  // The fewest elements that fill whole lines, whatever their size.
  const std::int64_t step = line / smaller(size & -size, line);
  if (line % size != 0 || row_size >= step) return ceil_div(row_size, step) * step;
  std::int64_t stride = 1;
  while (stride < row_size) stride *= 2;
  return stride;
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
