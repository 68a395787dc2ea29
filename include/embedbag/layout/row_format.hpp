// What the tuned kernels know about a shipped layout.
#pragma once

#include <embedbag/core/config.hpp>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A row's columns are contiguous. Tiles, prefetching and a GPU's aligned loads are all derived from these numbers.
struct row_format {
  int column_bits = 0;
  /// The bytes before the first column.
  int leading_bytes = 0;
};

/// Each shipped layout's file specialises this. Any other layout, even one derived from a shipped layout, is read
/// through its load(). Give both numbers, and name neither: nvcc 12.4 crashes on a designated initializer here.
template <class Layout>
inline constexpr row_format row_format_of = {};

template <class Layout>
inline constexpr int column_bits = row_format_of<Layout>.column_bits;

template <class Layout>
inline constexpr int leading_bytes = row_format_of<Layout>.leading_bytes;

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
