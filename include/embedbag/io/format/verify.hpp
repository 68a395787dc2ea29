// A safetensors file that the library writes has a checksum for each tensor, so that a load reads only the tensors it
// needs, and two for its metadata. A file without `checksum_field` is treated as having none.
#pragma once

#include <embedbag/io/format/checksum.hpp>
#include <embedbag/io/format/file_index.hpp>

#include <optional>
#include <span>
#include <string_view>

#ifndef EMBEDBAG_FREESTANDING
#include <string>
#endif

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr const char* checksum_field = "embedbag.checksum";
inline constexpr const char* user_checksum_field = "embedbag.checksum_of_other_keys";
/// A tensor's name is appended to this.
inline constexpr std::string_view tensor_checksum_field = "embedbag.checksum.";

inline std::optional<std::string_view> stated_checksum(const file_index& index, std::string_view tensor) {
  return index.metadata(checksum_field, "") ? index.metadata(tensor_checksum_field, tensor) : std::nullopt;
}

EMBEDBAG_COLD inline status damaged(std::string_view kind, std::string_view name) {
  return {errc::bad_file,
          {kind, " \"", name, "\" does not match its checksum, so the file is damaged. ",
           "If it was edited on purpose, remove the metadata key \"", checksum_field, "\""}};
}

inline status check_sum(const running_checksum& found, std::string_view stated, std::string_view tensor) {
  return stated == found.total().text() ? status() : damaged("tensor", tensor);
}

#ifndef EMBEDBAG_FREESTANDING
/// Checksums the reserved keys but for `checksum_field`, or else all other keys. It takes them in order, and each key
/// and each value with a zero byte after it.
template <class Metadata>
checksum::hexadecimal metadata_checksum(const Metadata& metadata, bool of_reserved_keys) {
  running_checksum sum;
  for (const auto& [key, value] : metadata) {
    if (key.starts_with(reserved_prefix) != of_reserved_keys || key == checksum_field) continue;
    const std::string pair = std::string(key) + '\0' + std::string(value) + '\0';
    sum.add(std::as_bytes(std::span(pair)));
  }
  return sum.total().text();
}

inline status verify_metadata(const file_index& index) {
  const auto matches = [&](const char* field, bool of_reserved_keys) {
    const auto stated = index.metadata(field, "");
    return !stated || *stated == metadata_checksum(index.metadata(), of_reserved_keys);
  };
  if (!index.metadata(checksum_field, "") || (matches(checksum_field, true) && matches(user_checksum_field, false)))
    return {};
  return damaged("the header's", metadata_name);
}
#endif

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
