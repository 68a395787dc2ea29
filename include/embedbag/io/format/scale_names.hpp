// Finds the tensor that scales another. No format says which that is, so it goes by the names that publishers use.
#pragma once

#include <embedbag/io/format/tensor_info.hpp>

#include <concepts>
#include <cstdint>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

enum class scale_role : std::uint8_t {
  multiplier,
  /// A multiplier one level above a numbered part, as `weight_scale` is above `shard_7.weight`.
  shared_multiplier,
  /// A scale that the file alone does not explain.
  unknown,
  /// It changes what a scale means, and means nothing without one.
  modifier,
};

/// The scales' name is the table's, with `ending` replaced.
struct scale_spelling {
  std::string_view ending;
  std::string_view replacement;
  scale_role role;
};

inline constexpr scale_spelling scale_spellings[] = {
    {"", "_scale", scale_role::multiplier},
    {"", "_scale_inv", scale_role::multiplier},  // the inverse of what the values were multiplied by
    {"weight", "scale_weight", scale_role::multiplier},
    {".weight", "weight_scale", scale_role::shared_multiplier},
    {".weight", "weight_scale_inv", scale_role::shared_multiplier},
    {"", "_scales", scale_role::unknown},
    {"", "_scaler", scale_role::unknown},
    {"", ".scale", scale_role::unknown},
    {"", ".scales", scale_role::unknown},
    {"", ".absmax", scale_role::unknown},
    {"", "_scale_2", scale_role::unknown},
    {"", "_global_scale", scale_role::unknown},
    {"weight", "scale", scale_role::unknown},
    {"weight", "scales", scale_role::unknown},
    {"weight", "SCB", scale_role::unknown},
    {"qweight", "scales", scale_role::unknown},
    {"_data", "_scale", scale_role::unknown},
    {"_qdata", "_scale", scale_role::unknown},
    {"_quantized", "_scale", scale_role::unknown},
    {"embeddings", "scales", scale_role::unknown},
    {"_packed", "_scale", scale_role::unknown},
    {"", "_zero_point", scale_role::modifier},
    {"", "_offset", scale_role::modifier},
    {"", "_g_idx", scale_role::modifier},
    {"weight", "zero_point", scale_role::modifier},
    {".weight", "weight_zero_point", scale_role::modifier}};

/// A bit for each of the scale_spellings that is worth looking for.
using spelling_set = std::uint32_t;
inline constexpr spelling_set all_spellings = ~spelling_set{0};

inline spelling_set spellings_in(std::string_view name) {
  spelling_set found = 0;
  for (spelling_set bit = 1; const scale_spelling& spelling : scale_spellings) {
    if (name.ends_with(spelling.replacement)) found |= bit;
    bit <<= 1U;
  }
  return found;
}

struct scale_names {
  std::string_view multiplier;
  bool is_shared = false;
  /// Any further tensor that the values depend on.
  std::string_view other;

  std::string_view any() const { return multiplier.empty() ? other : multiplier; }
};

/// Removes the ending from a table's name, and for a spelling that ends in ".weight" the numbered part before it too.
inline bool remove_ending(std::string_view& name, const scale_spelling& spelling) {
  if (!name.ends_with(spelling.ending)) return false;
  name.remove_suffix(spelling.ending.size());
  if (spelling.ending != ".weight") return true;
  if (name.empty() || name.back() < '0' || name.back() > '9') return false;
  name = {name.data(), name.rfind('.') + 1};
  return true;
}

/// `name_of(start, rest)` returns the name of the tensor `start + rest`, or empty text if there is none.
template <std::invocable<std::string_view, std::string_view> NameOf>
scale_names find_scale_names(std::string_view table, const NameOf& name_of, spelling_set sought = all_spellings) {
  scale_names found;
  for (const scale_spelling& spelling : scale_spellings) {
    std::string_view start = table;
    const bool is_sought = (sought & 1U) != 0 && (spelling.role != scale_role::modifier || !found.any().empty());
    sought >>= 1U;
    const std::string_view name =
        is_sought && remove_ending(start, spelling) ? name_of(start, spelling.replacement) : "";
    if (name.empty()) continue;
    if (spelling.role <= scale_role::shared_multiplier && found.multiplier.empty()) {
      found = {name, spelling.role == scale_role::shared_multiplier, {}};
    } else {
      found.other = name;
    }
  }
  return found;
}

/// The layout of codes of this type that have a scale. No layout is named "scaled".
inline std::string_view scaled_layout_name(std::string_view dtype) {
  if (dtype == "F8_E4M3") return "scaled_fp8";
  return dtype == "I8" ? "scaled_int8" : "scaled";
}

/// A user's layout of the same name has its scales in its rows, which are then longer than `dim`.
inline bool needs_scales(std::string_view layout, std::string_view dtype, std::int64_t dim, std::int64_t width) {
  return layout == scaled_layout_name(dtype) && dim == width;
}

inline bool needs_scales(const tensor_info& tensor) {
  return needs_scales(tensor.layout, tensor.dtype, tensor.dim, stored_width(tensor));
}

/// Gives a tensor of codes its scaled layout, if any scale is beside it. Wider numbers are values already. A name such
/// as "items_scale" means nothing if the metadata gives another layout, in a checkpoint or a published file, or without
/// `finds_scales`.
template <class Index>
void describe_scales(const Index& index, tensor_info& tensor, spelling_set sought, bool finds_scales) {
  const bool has_codes = tensor.dtype == "I8" || tensor.dtype == "U8" || tensor.dtype.starts_with("F8_E4") ||
                         tensor.dtype.starts_with("F8_E5") || tensor.dtype == "F4";
  if (!has_codes || (tensor.rank != 1 && tensor.rank != 2) || sought == 0) return;
  const bool is_declared = index.metadata(layout_field, tensor.name).has_value();
  const bool is_own = index.metadata(checkpoint_version_field, "") || index.metadata(published_version_field, "");
  if ((is_declared || is_own || !finds_scales) && !needs_scales(tensor)) return;
  if (const std::string_view name = index.scales_of(tensor.name, sought).any(); !name.empty()) tensor.scale = name;
  if (tensor.scale.empty()) return;
  tensor.layout = scaled_layout_name(tensor.dtype);
  tensor.dim = stored_width(tensor);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
