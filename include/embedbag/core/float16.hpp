// The two 16-bit floating-point formats. They are for storage only: arithmetic is done in float.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/config.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

/// IEEE 754 binary16. Conversion from float rounds to nearest, ties to even.
struct float16 {
  std::uint16_t bits;

  float16() = default;
  EMBEDBAG_INLINE float16(float value) : bits(encode(value)) {}

  EMBEDBAG_INLINE operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#else
    const std::uint32_t sign = (bits & 0x8000U) << 16U;
    const std::uint32_t magnitude = bits & 0x7fffU;
    if (magnitude < 0x400U) {
      return detail::bits_as<float>(sign | detail::bits_as<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
    }
    const std::uint32_t exponent_shift = magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U;
    return detail::bits_as<float>(sign | ((magnitude << 13U) + exponent_shift));
#endif
  }

 private:
  EMBEDBAG_INLINE static std::uint16_t encode(float value) {
#ifdef __CUDA_ARCH__
    // Through a 32-bit register: ptxas 13.0 stores the low byte of a 16-bit one as the number rounded to an integer.
    std::uint32_t encoded;
    asm("{ .reg .b16 half; cvt.rn.f16.f32 half, %1; mov.b32 %0, {half, 0}; }" : "=r"(encoded) : "f"(value));
    return static_cast<std::uint16_t>(encoded);
#else
    const auto word = detail::bits_as<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7fffffffU;
    std::uint32_t encoded = 0;
    if (magnitude >= 0x47800000U) {
      encoded = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    } else if (magnitude < 0x38800000U) {
      // Floats just above 0.5 are 2^-24 apart, like float16 subnormals, so this addition does the rounding.
      encoded = detail::bits_as<std::uint32_t>(detail::bits_as<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      encoded = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13U) & 1U)) >> 13U;
    }
    return static_cast<std::uint16_t>(((word >> 16U) & 0x8000U) | encoded);
#endif
  }
};

/// The upper half of a float. Conversion from float rounds to nearest, ties to even.
struct bfloat16 {
  std::uint16_t bits;

  bfloat16() = default;
  EMBEDBAG_INLINE bfloat16(float value) : bits(encode(detail::bits_as<std::uint32_t>(value))) {}

  EMBEDBAG_INLINE operator float() const { return detail::bits_as<float>(std::uint32_t{bits} << 16U); }

 private:
  EMBEDBAG_INLINE static std::uint16_t encode(std::uint32_t word) {
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    return static_cast<std::uint16_t>(is_nan ? 0x7fc0U : (word + 0x7fffU + ((word >> 16U) & 1U)) >> 16U);
  }
};

/// A type that tables, outputs and gradients may hold.
template <class T>
concept floating_element =
    std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, float16> || std::same_as<T, bfloat16>;

namespace EMBEDBAG_DETAIL {

struct float_pair {
  float first;
  float second;
};

/// The type in which arithmetic on stored T happens.
template <class T>
using arithmetic_of = std::conditional_t<std::same_as<std::remove_const_t<T>, double>, double, float>;

inline constexpr float least_normal_float = 0x1p-126F;
inline constexpr float float_epsilon = 0x1p-23F;

/// The greatest finite T.
template <floating_element T>
inline constexpr double greatest_finite = sizeof(T) == 8 ? 0x1.fffffffffffffp1023 : 0x1.fffffep127;
template <>
inline constexpr double greatest_finite<float16> = 65504;
template <>
inline constexpr double greatest_finite<bfloat16> = 0x1.fep127;

/// The greatest number that is finite once it is rounded to T.
template <floating_element T>
inline constexpr double greatest_rounded = greatest_finite<T>;
template <>
inline constexpr double greatest_rounded<float16> = 0x1.ffdffep15;
template <>
inline constexpr double greatest_rounded<bfloat16> = 0x1.fefffep127;

/// Converts between any two element types, through float where one is 16 bits wide.
template <class To, class From>
EMBEDBAG_INLINE To element_cast(From from) {
  if constexpr (std::is_arithmetic_v<To> && std::is_arithmetic_v<From>) {
    return static_cast<To>(from);
  } else {
    return static_cast<To>(static_cast<float>(from));
  }
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
