// Checked reads of what a checkpoint must hold. Their errors name the file.
#pragma once

#include <embedbag/core/status.hpp>
#include <embedbag/io/format/stored_table.hpp>
#include <embedbag/io/format/tensor_file.hpp>

#include <charconv>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr std::int64_t checkpoint_version = 1;
inline constexpr std::int64_t published_version = 1;

/// The name of one of a table's tensors or metadata fields.
inline std::string field_name(const char* field, const std::string& table) {
  return std::string("embedbag.") + field + '.' + table;
}

/// Throws errc::bad_file if there is no such field.
inline std::string_view required_text(const tensor_file& file, std::string_view field) {
  const auto found = file.metadata().find(field);
  if (found == file.metadata().end()) internals(file).refuse(errc::bad_file, {"the metadata has no \"", field, "\""});
  return found->second;
}

/// Throws errc::bad_file unless the field's value is an integer that fits in `Number`, from `least` up.
template <std::integral Number = std::int64_t>
Number required_number(const tensor_file& file, std::string_view field, Number least = 0) {
  const std::string_view text = required_text(file, field);
  Number number = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (problem != std::errc() || end != text.data() + text.size() || number < least) {
    internals(file).refuse(errc::bad_file,
                           {"\"", field, "\" is \"", text, "\", but must be a whole number from ", least, " up"});
  }
  return number;
}

inline void require_version(const tensor_file& file, std::string_view field, std::int64_t readable) {
  if (const std::int64_t version = required_number(file, field); version != readable) {
    internals(file).refuse(errc::bad_file,
                           {"this file has version ", version, ", and this release of embedbag reads ", readable});
  }
}

/// A file with no version is not a checkpoint, but is accepted since it may still hold the tables.
inline void require_readable_version(const tensor_file& file) {
  if (file.metadata().contains(checkpoint_version_field))
    require_version(file, checkpoint_version_field, checkpoint_version);
  if (file.metadata().contains(published_version_field))
    require_version(file, published_version_field, published_version);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
