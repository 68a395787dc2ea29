// Stochastic rounding into 16-bit rows.
#pragma once

#include <embedbag/layout/floating.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

/// How an update is rounded into a 16-bit table. Wider tables always round to nearest.
enum class rounding : std::uint8_t {
  stochastic,  ///< so that updates below the table's precision still add up on average
  nearest,
};

namespace EMBEDBAG_DETAIL {

/// A layout whose elements are coarse enough for stochastic rounding to matter.
template <class Layout>
concept dithered_layout = std::derived_from<Layout, layout::f16> || std::derived_from<Layout, layout::bf16>;

/// Rounds each value at random to one of its two neighbours in T, so that its expected value is unchanged.
template <floating_element T, simd::pack Pack>
EMBEDBAG_INLINE Pack dither(const Pack& values, const typename Pack::bits_type& random) {
  constexpr unsigned lost_bits = std::same_as<T, float16> ? 13 : 16;
  Pack shift(0);
  if constexpr (std::same_as<T, float16>) {
    // float16 subnormals have the spacing of the smallest normals, so shift them into that range to round them.
    const Pack smallest_normal = Pack::from_bits((values.bits() & 0x80000000U) | Pack(0x1p-14F).bits());
    shift = if_less(Pack::from_bits(values.bits() & 0x7fffffffU), 0x1p-14F, smallest_normal, shift);
  }
  const auto rounded = ((values + shift).bits() + (random >> (32 - lost_bits))) & (~0U << lost_bits);
  return if_equal(values, values, Pack::from_bits(rounded) - shift, values);
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
