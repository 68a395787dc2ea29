// Rows of plain floating-point numbers.
#pragma once

#include <embedbag/core/float16.hpp>
#include <embedbag/layout/row_format.hpp>
#include <embedbag/simd/columns.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {
namespace layout {

/// A row is its `dim` values as T. Arithmetic on it is in float, unless T is double.
template <floating_element T>
struct floating {
  using storage_type = T;
  using value_type = detail::arithmetic_of<T>;

  EMBEDBAG_API static constexpr const char* name() {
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
};

using f32 = floating<float>;
using f64 = floating<double>;
using f16 = floating<float16>;
using bf16 = floating<bfloat16>;

}  // namespace layout

template <floating_element T>
inline constexpr detail::row_format detail::row_format_of<layout::floating<T>> = {8 * sizeof(T), 0};

}  // namespace embedbag::inline EMBEDBAG_ABI
