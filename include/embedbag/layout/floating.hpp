// Rows of plain floating-point numbers.
#pragma once

#include <embedbag/core/float16.hpp>
#include <embedbag/layout/layout.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::layout {

/// A row is its `dim` values as T. Arithmetic on it is in float, unless T is double.
template <floating_element T>
struct floating {
  using storage_type = T;
  using value_type = detail::arithmetic_of<T>;

  static constexpr const char* name() {
    if (sizeof(T) == 2) return std::same_as<T, float16> ? "f16" : "bf16";
    return sizeof(T) == 4 ? "f32" : "f64";
  }

  EMBEDBAG_INLINE static constexpr std::int64_t row_size(std::int64_t dim) { return dim; }

  template <simd::column_span Columns>
  EMBEDBAG_INLINE static simd::pack_of<Columns> load(const T* row, std::int64_t /*dim*/, Columns at) {
    return at.load(row);
  }

  template <simd::column_span Columns>
  EMBEDBAG_INLINE static void store(T* row, std::int64_t /*dim*/, Columns at, const simd::pack_of<Columns>& values) {
    at.store(row, values);
  }

  // The rest is for the library.

  /// Moves each value to one of the two nearest that T holds, so that on average it stays where it is.
  template <simd::pack Pack>
    requires(sizeof(T) == 2)
  EMBEDBAG_INLINE static Pack dither(const Pack& values, const typename Pack::bits_type& random) {
    constexpr unsigned lost_bits = std::same_as<T, float16> ? 13 : 16;
    Pack shift(0);
    if constexpr (std::same_as<T, float16>) {
      // Subnormal halves are as far apart as the smallest normal ones, so they are rounded there.
      const Pack smallest_normal = Pack::from_bits((values.bits() & 0x80000000U) | Pack(0x1p-14F).bits());
      shift = if_less(Pack::from_bits(values.bits() & 0x7fffffffU), 0x1p-14F, smallest_normal, shift);
    }
    const auto rounded = ((values + shift).bits() + (random >> (32 - lost_bits))) & (~0U << lost_bits);
    return if_equal(values, values, Pack::from_bits(rounded) - shift, values);
  }
};

using f32 = floating<float>;
using f64 = floating<double>;
using f16 = floating<float16>;
using bf16 = floating<bfloat16>;

}  // namespace embedbag::inline EMBEDBAG_ABI::layout
