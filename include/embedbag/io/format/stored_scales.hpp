// Checks that a table's scales in a file have a meaning that is certain.
#pragma once

#include <embedbag/io/format/file_index.hpp>
#include <embedbag/layout/scale_array.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct stored_scales {
  /// Empty if the table has no scales.
  std::optional<tensor_info> tensor;
  scale_type type = scale_type::f32;
  /// The scales in each row, or 0 if the table has only one.
  std::int64_t groups = 0;

  std::int64_t row_bytes() const { return groups * bytes_of(type); }

  /// For some of the table's rows, which are at `codes`, and whose scales are at `scales`.
  scale_array array(const void* codes, std::int64_t dim, const void* scales) const {
    if (!tensor) return scale_array();
    if (groups == 0) return scale_array(scale_at(static_cast<const std::uint8_t*>(scales), 0, type));
    return {{codes, dim}, dim, {scales, row_bytes()}, groups, type};
  }

  /// For the whole table, in place.
  scale_array array(const tensor_info& table) const {
    return array(table.bytes.data(), table.dim, tensor ? tensor->bytes.data() : nullptr);
  }
};

EMBEDBAG_COLD inline status unreadable_scales(const tensor_info& table, std::string_view scales, const char* problem) {
  return {errc::bad_argument,
          {"the values of tensor \"", table.name, "\" depend on \"", scales, "\", ", problem,
           ". Dequantise it with the program that wrote it, or ", advice_on_unrelated_scales}};
}

/// Whether the scales are one for each row, or for each equal group of its columns. Sets the number of groups.
inline bool has_row_scales(const tensor_info& table, const tensor_info& scales, std::int64_t& groups) {
  groups = stored_width(scales);
  if (scales.rank < 1 || scales.rank > 2 || scales.extents[0] != table.extents[0]) return false;
  if (!scale_array::has_equal_groups(table.dim, groups)) return false;
  // Such scales are for blocks of a power of two columns, and the last block may be narrower.
  return groups == 1 || !scales.name.ends_with("_inv") ||
         std::has_single_bit(static_cast<std::uint64_t>(table.dim / groups));
}

/// Fails if the table has scales that cannot be applied.
EMBEDBAG_COLD inline status find_scales(const file_index& index, const tensor_info& table, stored_scales& found) {
  if (!needs_scales(table)) return {};
  const scale_names names = index.scales_of(table.name, all_spellings);
  if (names.any().empty()) {
    return {errc::bad_file,
            {"tensor \"", table.name, "\" is scaled, but its scales, such as \"", table.name, "_scale\", are missing"}};
  }
  if (!names.other.empty()) return unreadable_scales(table, names.other, "whose meaning the file does not give");
  if (table.layout == "scaled")
    return unreadable_scales(table, names.multiplier, "but only F8_E4M3 and I8 codes can be scaled");

  const tensor_info& scales = found.tensor.emplace(index.find_as_listed(names.multiplier));
  constexpr std::string_view dtypes_by_type[] = {"F32", "BF16", "F16", "F8_E8M0", "F64"};
  int type = 0;
  while (type < 5 && dtypes_by_type[type] != scales.dtype) ++type;
  if (type == 5) return unreadable_scales(table, scales.name, "which is not F64, F32, F16, BF16 or F8_E8M0");
  found.type = static_cast<scale_type>(type);
  if (bytes_of(scales.shape(), 1) == 1) return {};
  if (!names.is_shared && has_row_scales(table, scales, found.groups)) return {};
  return unreadable_scales(table, scales.name,
                           "which has neither one scale, nor one for each row or each equal group of a row's columns");
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
