// Rows of 8-bit floats, byte for byte as PyTorch's float8_e4m3fn.
#pragma once

#include <embedbag/core/float8.hpp>
#include <embedbag/layout/layout.hpp>
#include <embedbag/layout/row_format.hpp>
#include <embedbag/simd/team.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

struct e4m3_encoder {
  /// NaN is allowed. Infinity is rejected, as is any number that would round past 448.
  template <simd::team Team, class Values>
  EMBEDBAG_INLINE static bool can_encode(const Team& team, std::int64_t dim, const Values& values) {
    return greatest_size<float>(team, dim, values, [](const auto& sizes) EMBEDBAG_LAMBDA { return sizes; }) <= 464;
  }

  template <simd::team Team, class Values>
  EMBEDBAG_INLINE static void encode(const Team& team, float8_e4m3* row, std::int64_t dim, const Values& values) {
    team.template for_columns<float>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      rounded(at.padded(values(at), 0)).template store_packed<8>(&row[at.first].bits, at.count);
    });
  }

 private:
  /// Rounds to nearest, ties to even, and returns the code in the low byte of each lane.
  template <simd::pack Pack>
  EMBEDBAG_INLINE static Pack rounded(const Pack& values) {
    const auto magnitude = values.bits() & 0x7fffffffU;
    const Pack size = Pack::from_bits(magnitude);
    const auto normal = (magnitude - 0x3c000000U + 0x7ffffU + ((magnitude >> 20U) & 1U)) >> 20U;
    // Floats just above 2^14 are 2^-9 apart, as the subnormals are, so this sum does the rounding.
    const Pack finite = if_less(size, 0x1p-6F, size + 0x1p14F, Pack::from_bits(normal));
    const Pack code = if_equal(size, size, finite, Pack::from_bits(0x7fU));
    return Pack::from_bits(code.bits() | ((values.bits() >> 24U) & 0x80U));
  }
};

}  // namespace EMBEDBAG_DETAIL

namespace layout {

/// A row is `dim` float8_e4m3 values, with no scale. It is for serving only: most updates would be lost to rounding.
class fp8 {
 public:
  using storage_type = float8_e4m3;
  using value_type = float;

  EMBEDBAG_API static constexpr const char* name() { return "fp8"; }

  EMBEDBAG_INLINE static constexpr std::int64_t row_size(std::int64_t dim) { return dim; }

  template <simd::column_span Columns>
  EMBEDBAG_INLINE static simd::pack_of<Columns> load(const float8_e4m3* row, std::int64_t /*dim*/, Columns at) {
    return at.load(row);
  }

 private:
  friend detail::access;

  static constexpr detail::e4m3_encoder internals_ = {};  // NOLINT(readability-identifier-naming)
};

}  // namespace layout

template <>
inline constexpr detail::row_format detail::row_format_of<layout::fp8> = {8, 0};

}  // namespace embedbag::inline EMBEDBAG_ABI
