// Checks that a file's tensor is a table in a given layout, and views its bytes as that table's rows.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/memory.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/format/gguf_types.hpp>
#include <embedbag/io/format/tensor_info.hpp>
#include <embedbag/layout/int8.hpp>
#include <embedbag/layout/one_of.hpp>
#include <embedbag/layout/scale_array.hpp>
#include <embedbag/table/any_rows.hpp>
#include <embedbag/table/table_view.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

/// A layout that files can hold: it has a name(), and stores numbers. Its state, if it has any, is not saved.
template <class Layout>
concept storable_layout =
    row_layout<Layout> && detail::tensor_element<typename Layout::storage_type> && requires(const Layout& layout) {
      { layout.name() } -> std::convertible_to<std::string_view>;
    };

namespace EMBEDBAG_DETAIL {

/// An upper bound on dim, below which no row_size() overflows. The file's size is no bound, since a table with no rows
/// can claim any width.
inline constexpr std::int64_t stored_dim_limit = std::int64_t{1} << 48U;

/// What files must know of a layout. It borrows the layout's state.
struct stored_layout {
  std::string_view name;
  const dtype_spelling* dtype;
  const void* state;
  std::int64_t (*size_of_row)(const void* state, std::int64_t dim);

  std::int64_t row_size(std::int64_t dim) const { return size_of_row(state, dim); }
  std::int64_t row_bytes(std::int64_t dim) const { return row_size(dim) * dtype->bytes; }

  /// Of a one_of, it describes the chosen layout. `given` may be null for a layout with no state.
  template <storable_layout Layout>
  static stored_layout of([[maybe_unused]] const Layout* given = nullptr) {
    constexpr const dtype_spelling& type = dtype_of<typename Layout::storage_type>();
    if constexpr (is_stacked<Layout>) {
      return of(&given->part());
    } else if constexpr (variant_layout<Layout>) {
      return given->visit([]<class Chosen>(Chosen /*layout*/) { return of<Chosen>(); });
    } else if constexpr (std::is_empty_v<Layout> || has_outer_scales<Layout>) {
      return {Layout{}.name(), &type, nullptr,
              [](const void* /*state*/, std::int64_t dim) -> std::int64_t { return Layout{}.row_size(dim); }};
    } else {
      return {given->name(), &type, given, [](const void* own, std::int64_t dim) -> std::int64_t {
                return static_cast<const Layout*>(own)->row_size(dim);
              }};
    }
  }
};

/// Returns the greatest dim whose rows take at most `width` elements, or -1 if there is none.
inline std::int64_t widest_dim(const stored_layout& layout, std::int64_t width) {
  const auto fits = [&](std::int64_t dim) { return layout.row_size(dim) <= width; };
  return partition_point(std::int64_t{0}, stored_dim_limit, fits) - 1;
}

inline status check_table_rank(const tensor_info& tensor) {
  if (tensor.rank == 1 || tensor.rank == 2) return {};
  return {errc::bad_shape,
          {"tensor \"", tensor.name, "\" has ", tensor.rank,
           " dimensions, but a table has 2: save it reshaped to (rows, dim)"}};
}

inline status check_plain_order(const tensor_info& tensor) {
  if (!tensor.big_endian && !tensor.fortran_order) return {};
  return {errc::bad_file,
          {"tensor \"", tensor.name, "\" is ", tensor.big_endian ? "big-endian" : "in Fortran order",
           ", so it cannot be used in place: use load"}};
}

/// Any packed layout would accept the bytes of floats, and give wrong values.
inline constexpr const char* advice_on_bytes =
    ": name the layout that it was packed in, such as q8, or if its bytes are floats, save it with their type";

/// The error for a tensor that is not stored in any layout that the caller accepts.
EMBEDBAG_COLD inline status other_layout(const tensor_info& tensor, std::string_view wanted) {
  if (!tensor.scale.empty()) {
    return {errc::bad_argument,
            {"tensor \"", tensor.name, "\" is scaled by \"", tensor.scale, "\", so it is ", tensor.layout, ", not ",
             wanted, ": use that layout, or convert it as you load it, or ", advice_on_unrelated_scales}};
  }
  if (is_unsupported_gguf(tensor)) {
    return {errc::bad_argument,
            {"tensor \"", tensor.name, "\" has ", tensor.layout.empty() ? "an unknown GGUF type" : "the GGUF type ",
             tensor.layout, ", which cannot be read. The quantised types that can are ", readable_gguf_types}};
  }
  if (!tensor.layout.empty()) {
    return {errc::bad_argument,
            {"tensor \"", tensor.name, "\" is stored as ", tensor.layout, " (", tensor.dtype, "), not as ", wanted,
             ": use that layout. For a built-in one, load and the option `convert` can convert it"}};
  }
  const char* advice = "";
  if (tensor.dtype == "U8") advice = advice_on_bytes;
  if (tensor.dtype == "I8") advice = ": view it as int8, or load converts it to floats";
  return {errc::bad_argument,
          {"tensor \"", tensor.name, "\" holds ", tensor.dtype, " and names no layout, so it cannot be read as ",
           wanted, advice}};
}

/// If the tensor records no layout, only the dtype is compared, and the caller's layout is trusted.
inline bool is_stored_as(const tensor_info& tensor, const stored_layout& layout) {
  return tensor.dtype == layout.dtype->safetensors && (tensor.layout.empty() || tensor.layout == layout.name);
}

/// Returns the tensor, with its layout set to int8 if it is I8 and has no layout. Files do not imply this layout, so a
/// caller can still read such a tensor in an int8 layout of their own.
inline tensor_info with_int8_named(tensor_info tensor) {
  if (tensor.layout.empty() && tensor.dtype == "I8") {
    tensor.layout = layout::int8::name();
    tensor.dim = stored_width(tensor);
  }
  return tensor;
}

/// Checks that the tensor is a table in this layout, and sets `dim` to its width.
inline status find_stored_dim(const tensor_info& tensor, const stored_layout& layout, std::int64_t& dim) {
  EMBEDBAG_TRY(check_table_rank(tensor));
  if (!is_stored_as(tensor, layout)) return other_layout(tensor, layout.name);
  dim = tensor.layout.empty() ? widest_dim(layout, stored_width(tensor)) : tensor.dim;
  if (dim < 0 || dim >= stored_dim_limit || layout.row_size(dim) != stored_width(tensor)) {
    return {errc::bad_shape,
            {"tensor \"", tensor.name, "\" has ", stored_width(tensor), " columns, which are not a row of ",
             layout.name, tensor.layout.empty() ? "" : " of the width that the file states"}};
  }
  return {};
}

inline bool is_aligned(const tensor_info& tensor, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(tensor.bytes.data()) % alignment == 0;
}

/// Like find_stored_dim(), for a tensor that is to be used in place.
inline status find_viewed_dim(const tensor_info& tensor, const stored_layout& layout, std::int64_t& dim) {
  EMBEDBAG_TRY(find_stored_dim(tensor, layout, dim));
  EMBEDBAG_TRY(check_plain_order(tensor));
  if (is_aligned(tensor, static_cast<std::size_t>(layout.dtype->bytes))) return {};
  return {errc::bad_file,
          {"tensor \"", tensor.name, "\" is not aligned to ", layout.dtype->bytes,
           " bytes, so it cannot be used in place: use load"}};
}

/// Sets a one_of to the layout of this name. Returns false if it has none.
template <storable_layout... Layouts>
bool choose_named(layout::one_of<Layouts...>& chosen, std::string_view name) {
  return ((name == Layouts{}.name() && (chosen = Layouts{}, true)) || ...);
}

/// A one_of becomes whichever of its layouts the file records. `scales` come from find_scales().
template <storable_layout Layout>
status view_stored(const tensor_info& tensor, Layout layout, [[maybe_unused]] const scale_array& scales,
                   table_view<const Layout>& rows) {
  static_assert(!paged_layout<Layout>, "a file's rows lie one after another, not in this layout's pages");
  if constexpr (variant_layout<Layout>) {
    EMBEDBAG_TRY(check_table_rank(tensor));
    if (!choose_named(layout, with_int8_named(tensor).layout))
      return other_layout(tensor, "one of the layouts asked for");
  } else if constexpr (has_outer_scales<Layout>) {
    if (tensor.scale.empty()) return other_layout(tensor, layout.name());
  }
  std::int64_t dim = 0;
  EMBEDBAG_TRY(find_viewed_dim(tensor, stored_layout::of(&layout), dim));
  if constexpr (has_outer_scales<Layout>) layout = with_scales(layout, scales);
  rows = {reinterpret_cast<const typename Layout::storage_type*>(tensor.bytes.data()), tensor.extents[0], dim, layout};
  return {};
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
