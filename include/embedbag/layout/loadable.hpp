// The layouts that a file's tensor can be converted from.
#pragma once

#include <embedbag/layout/one_of.hpp>
#include <embedbag/layout/shipped.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The layout of a plain int8 tensor, in which each byte is a value. Files never record this layout, so a caller can
/// still read such a tensor in an int8 layout of their own.
struct int8_rows {
  using storage_type = std::int8_t;
  using value_type = float;

  static constexpr const char* name() { return "int8"; }
  EMBEDBAG_INLINE static constexpr std::int64_t row_size(std::int64_t dim) { return dim; }

  template <simd::column_span Columns>
  EMBEDBAG_INLINE static simd::pack_of<Columns> load(const std::int8_t* row, std::int64_t /*dim*/, Columns at) {
    const auto bytes = at.load(reinterpret_cast<const std::uint8_t*>(row));
    return if_less(bytes, 128, bytes, bytes - 256);
  }
};

/// Adds every layout in `List` except f64 to the one_of `Chosen`.
template <class List, class Chosen>
struct with_float_choices {
  using type = Chosen;
};

template <class First, class... Rest, class... Chosen>
struct with_float_choices<layout_list<First, Rest...>, layout::one_of<Chosen...>>
    : with_float_choices<layout_list<Rest...>, layout::one_of<Chosen..., First>> {};

template <class... Rest, class... Chosen>
struct with_float_choices<layout_list<layout::f64, Rest...>, layout::one_of<Chosen...>>
    : with_float_choices<layout_list<Rest...>, layout::one_of<Chosen...>> {};

/// Every loadable layout except f64. As a one_of, it lets loading use two kernels instead of one for each layout.
using loadable_float_layout = with_float_choices<shipped_layouts::with<int8_rows>, layout::one_of<>>::type;

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
