// Which of a file's tensors are tables, and why the others are not.
#pragma once

#include <embedbag/io/format/tensor_file.hpp>

#include <cstddef>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline bool is_readable_layout(std::string_view name) {
  layout::any chosen;
  return name == layout::f64::name() || choose_named(chosen, name);
}

inline std::size_t alignment_of(const tensor_info& tensor) {
  const dtype_spelling* const type = find_dtype(&dtype_spelling::safetensors, tensor.dtype);
  return type != nullptr ? static_cast<std::size_t>(type->bytes) : alignof(double);
}

/// Fails unless the tensor's values can be read as a table's.
inline status check_readable(const opened_file& file, const tensor_info& stored) {
  const tensor_info tensor = with_int8_named(stored);
  EMBEDBAG_TRY(check_table_rank(tensor));
  stored_scales scales;
  EMBEDBAG_TRY(find_scales(file.index, tensor, scales));
  if (is_unsupported_gguf(tensor)) return other_layout(tensor, "a table");
  if (is_readable_layout(tensor.layout) && !tensor.name.starts_with(reserved_prefix)) return {};
  if (!tensor.layout.empty())
    return {errc::bad_argument,
            {"tensor \"", tensor.name, "\", in the layout ", tensor.layout, ", is not served as a table"}};
  return {errc::bad_argument,
          {"tensor \"", tensor.name, "\" holds ", tensor.dtype, " and names no layout, so it is not a table",
           tensor.dtype == "U8" ? advice_on_bytes : ""}};
}

/// The tensors that say what other tensors' codes mean: their scales, zero points and so on.
inline std::set<std::string_view> names_of_scales(const tensor_file& file) {
  std::set<std::string_view> names;
  const auto note = [&](std::string_view start, std::string_view rest) -> std::string_view {
    const std::optional<tensor_info> found = file.find(std::string(start).append(rest));
    return found ? *names.insert(found->name).first : "";
  };
  for (const tensor_info& tensor : file.tensors()) {
    if (!tensor.scale.empty()) find_scale_names(tensor.name, note);
  }
  return names;
}

/// Throws the reason why a file's model has no table of this name.
[[noreturn]] EMBEDBAG_COLD inline void refuse_as_table(const tensor_file& file, std::string_view name) {
  const opened_file& opened = internals(file);
  table_parts parts;
  require(parts.find(opened, name));
  require(opened.blame(check_readable(opened, parts.tensors[0])));
  if (names_of_scales(file).contains(name))
    opened.refuse(errc::bad_argument, {"tensor \"", name, "\" has the scales of another, so it is not a table"});
  opened.refuse(errc::bad_argument, {"to serve \"", name, "\", name it in the option `tables` when you open the file"});
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
