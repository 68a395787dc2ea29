// Scalar helpers that work in device code, and where `min` and `max` are macros.
#pragma once

#include <embedbag/core/config.hpp>

#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <class T>
EMBEDBAG_INLINE constexpr T smaller(T a, std::type_identity_t<T> b) {
  return b < a ? b : a;
}

template <class T>
EMBEDBAG_INLINE constexpr T larger(T a, std::type_identity_t<T> b) {
  return a < b ? b : a;
}

template <class T>
EMBEDBAG_INLINE constexpr T clamped(T value, std::type_identity_t<T> low, std::type_identity_t<T> high) {
  return smaller(larger(value, low), high);
}

EMBEDBAG_INLINE constexpr std::int64_t ceil_div(std::int64_t count, std::int64_t size) {
  return count / size + (count % size > 0 ? 1 : 0);
}

/// Replaces std::bit_width. The linker might keep a copy of that from a file with -march flags, which would miscount on
/// an older processor.
template <std::integral T>
int bit_width(T value) {
  return value > 0 ? 64 - __builtin_clzll(static_cast<std::uint64_t>(value)) : 0;
}

// A limit on arrays, small enough that no size in bytes, nor a sum of a few, can overflow.
inline constexpr std::int64_t most_elements = std::int64_t{1} << 54;

/// Whether `a * b` fits in int64. Both must be non-negative.
inline bool product_fits(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product);
}

template <class To, class From>
  requires(sizeof(To) == sizeof(From))
EMBEDBAG_INLINE To bits_as(From from) {
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof(to));
  return to;
}

/// Reads a T that may be misaligned.
template <class T>
EMBEDBAG_INLINE T read_as(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(value));
  return value;
}

template <class T>
EMBEDBAG_INLINE T infinity() {
  return static_cast<T>(bits_as<float>(0x7f800000U));
}

template <class T>
EMBEDBAG_INLINE bool is_finite(T value) {
  return -infinity<T>() < value && value < infinity<T>();
}

/// Returns the first index in [first, last) for which `before` is false. It must be true for a prefix of the range.
EMBEDBAG_MAY_CALL_HOST
template <class Index, class Predicate>
EMBEDBAG_INLINE Index partition_point(Index first, std::type_identity_t<Index> last, Predicate before) {
  while (first < last) {
    const Index middle = first + (last - first) / 2;
    if (before(middle)) {
      first = middle + 1;
    } else {
      last = middle;
    }
  }
  return first;
}

/// SplitMix64's mixing function: a bijection in which each input bit flips about half of the output bits.
EMBEDBAG_INLINE constexpr std::uint64_t scramble(std::uint64_t word) {
  word += 0x9e3779b97f4a7c15U;
  word = (word ^ (word >> 30U)) * 0xbf58476d1ce4e5b9U;
  word = (word ^ (word >> 27U)) * 0x94d049bb133111ebU;
  return word ^ (word >> 31U);
}

/// Hides how a pointer was computed. Otherwise GCC gives each constant offset from it a register of its own, and turns
/// a choice between two pointers into a branch.
template <class T>
EMBEDBAG_INLINE T* opaque(T* pointer) {
#ifndef __CUDA_ARCH__
  asm("" : "+r"(pointer));
#endif
  return pointer;
}

/// The indices [begin, end).
struct range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  EMBEDBAG_INLINE std::int64_t size() const { return end - begin; }
  bool operator==(const range&) const = default;
};

template <class...>
inline constexpr bool never = false;

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
