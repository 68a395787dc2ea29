// The header of a safetensors file: a 64-bit length, then that much JSON, then the tensors' bytes.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/format/header_cursor.hpp>
#include <embedbag/io/format/json_unescape.hpp>
#include <embedbag/io/format/tensor_info.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr std::string_view metadata_name = "__metadata__";
inline constexpr std::size_t safetensors_length_bytes = 8;

/// The format has no signature, but the upper 32 bits of any real header's length are zero.
inline bool looks_like_safetensors(std::span<const std::byte> file) {
  return file.size() > safetensors_length_bytes && read_as<std::uint64_t>(file.data()) >> 32U == 0 &&
         std::string_view("{ \t\r\n").find(as_text(file)[safetensors_length_bytes]) != std::string_view::npos;
}

inline std::string_view without_byte_order_mark(std::string_view text) {
  constexpr std::string_view mark = "\xef\xbb\xbf";
  if (text.starts_with(mark)) text.remove_prefix(mark.size());
  return text;
}

/// Rules out safetensors first, since the low byte of its header length can also be a '{'.
inline bool looks_like_json(std::span<const std::byte> file) {
  return !looks_like_safetensors(file) && header_cursor(without_byte_order_mark(as_text(file))).sees("{");
}

inline std::string_view read_json_string(header_cursor& json) {
  const header_cursor before = json;
  const std::string_view text = json.quoted("\"");
  if (!unescape_json(text, [](char /*letter*/) {})) {
    json = before;
    json.reject("text with well-formed escapes");
  }
  return text;
}

/// Calls read_value(key) for each member of an object.
template <std::invocable<std::string_view> Reader>
void read_json_object(header_cursor& json, const Reader& read_value) {
  json.list("{", "}", [&] {
    const std::string_view key = read_json_string(json);
    json.expect(":");
    read_value(key);
  });
}

/// Skips a field that the format does not define. It may be nested up to `Depth` levels deep.
template <int Depth = 2>
void skip_json_value(header_cursor& json) {
  if constexpr (Depth > 0) {
    if (json.sees("[")) return json.list("[", "]", [&] { skip_json_value<Depth - 1>(json); });
    if (json.sees("{")) return read_json_object(json, [&](std::string_view) { skip_json_value<Depth - 1>(json); });
  }
  if (json.sees("\"")) {
    read_json_string(json);
  } else if (!json.take("true") && !json.take("false") && !json.take("null") && !json.skip_any_of("+-.0123456789Ee")) {
    json.reject("a value inside at most 4 levels of brackets");
  }
}

inline status read_tensor_entry(header_cursor& json, std::span<const std::byte> file, std::uint64_t data_start,
                                tensor_info& tensor) {
  range offsets;
  bool has_dtype = false;
  bool has_shape = false;
  bool has_offsets = false;
  read_json_object(json, [&](std::string_view key) {
    if (json_equals(key, "dtype")) {
      json.expect_first(has_dtype, "only one dtype");
      tensor.dtype = read_json_string(json);
    } else if (json_equals(key, "shape")) {
      json.expect_first(has_shape, "only one shape");
      json.shape("[", "]", tensor);
    } else if (json_equals(key, "data_offsets")) {
      json.expect_first(has_offsets, "only one data_offsets");
      json.expect("[");
      offsets.begin = json.size();
      json.expect(",");
      offsets.end = json.size();
      json.expect("]");
    } else {
      skip_json_value(json);
    }
  });
  EMBEDBAG_TRY(json.outcome());
  if (tensor.dtype.empty() || !has_shape || !has_offsets) {
    return {errc::bad_file, {"tensor \"", tensor.name, "\" lacks one of dtype, shape and data_offsets"}};
  }
  const dtype_spelling* type = find_dtype(&dtype_spelling::safetensors, tensor.dtype);
  const std::int64_t needed = bytes_of(tensor.shape(), type != nullptr ? type->bytes : 1);
  if (needed < 0) return {errc::bad_file, {"the shape of tensor \"", tensor.name, "\" overflows 63 bits"}};
  if (offsets.size() < 0 || (type != nullptr && offsets.size() != needed)) {
    return {errc::bad_file,
            {"tensor \"", tensor.name, "\" has the data_offsets ", offsets.begin, " and ", offsets.end,
             ", but its dtype and shape need ", needed, " bytes"}};
  }
  return cut_from(file, data_start + static_cast<std::uint64_t>(offsets.begin),
                  static_cast<std::uint64_t>(offsets.size()), tensor.bytes);
}

/// Calls on_tensor(tensor) for each tensor, after checking that its bytes lie in the file, and on_metadata(key, value)
/// for each metadata entry. Names, keys and values are still JSON-escaped. Never allocates, so the caller must check
/// for repeated names and overlapping tensors.
template <std::invocable<const tensor_info&> OnTensor, std::invocable<std::string_view, std::string_view> OnMetadata>
status parse_safetensors(const file_image& image, const OnTensor& on_tensor, const OnMetadata& on_metadata) {
  const std::span<const std::byte> file = image.all;
  std::span<const std::byte> header;
  EMBEDBAG_TRY(cut_from(image.head, 0, safetensors_length_bytes, header));
  const auto length = read_as<std::uint64_t>(header.data());
  if (length > longest_safetensors_header) {
    return {errc::too_large, {"the header has ", length, " bytes, and the limit is ", longest_safetensors_header}};
  }
  EMBEDBAG_TRY(cut_from(file, safetensors_length_bytes, length, header));
  header = image.head.subspan(safetensors_length_bytes, header.size());

  const std::uint64_t data_start = safetensors_length_bytes + length;
  std::uint64_t described = data_start;
  header_cursor json(as_text(header));
  status entry;
  bool has_metadata = false;
  read_json_object(json, [&](std::string_view name) {
    if (json_equals(name, metadata_name)) {
      json.expect_first(has_metadata, "only one __metadata__");
      if (json.take("null")) return;
      return read_json_object(json, [&](std::string_view key) { on_metadata(key, read_json_string(json)); });
    }
    tensor_info tensor;
    tensor.name = name;
    entry = read_tensor_entry(json, file, data_start, tensor);
    described += tensor.bytes.size();
    if (entry.ok()) {
      on_tensor(tensor);
    } else {
      json.reject("a tensor");
    }
  });
  EMBEDBAG_TRY(entry);
  json.expect_end();
  EMBEDBAG_TRY(json.outcome());
  if (described != file.size()) {
    return {errc::bad_file,
            {"the header describes ", described, " bytes, but the file has ", std::uint64_t{file.size()}}};
  }
  return {};
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
