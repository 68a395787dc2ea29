// Checked reads of what a checkpoint must hold. Their errors name the file.
#pragma once

#include <embedbag/core/status.hpp>
#include <embedbag/io/format/stored_table.hpp>
#include <embedbag/io/format/tensor_file.hpp>

#include <charconv>
#include <concepts>
#include <cstdint>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::detail {

inline constexpr const char* checkpoint_version_field = "embedbag.checkpoint";
inline constexpr std::int64_t checkpoint_version = 1;

/// Throws errc::bad_file if there is no such key.
inline std::string_view required_text(const tensor_file& file, std::string_view key) {
  const auto found = file.metadata().find(key);
  if (found == file.metadata().end()) file.refuse(errc::bad_file, {"the metadata has no \"", key, "\""});
  return found->second;
}

/// Throws errc::bad_file unless the key's value is a number from 0 up that fits.
template <std::integral Number = std::int64_t>
Number required_number(const tensor_file& file, std::string_view key) {
  const std::string_view text = required_text(file, key);
  Number number = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (problem != std::errc() || end != text.data() + text.size() || text.starts_with('-')) {
    file.refuse(errc::bad_file, {"\"", key, "\" is \"", text, "\", but must be a whole number from 0 up"});
  }
  return number;
}

/// The tensor of that name, once it is known to fit these rows exactly.
template <class Layout, memory_space Space>
tensor_info required_rows(const tensor_file& file, std::string_view name, const table_view<Layout, Space>& rows) {
  require(file.with_tensor(name, [&](const tensor_info& tensor) -> status {
    std::int64_t dim = 0;
    EMBEDBAG_TRY(find_stored_dim(tensor, rows.layout(), dim));
    if (tensor.extents[0] != rows.rows() || dim != rows.dim()) {
      return {errc::bad_shape,
              {"tensor \"", name, "\" is ", tensor.extents[0], " by ", dim, ", but must be ", rows.rows(), " by ",
               rows.dim()}};
    }
    return host_readable<Space> ? status() : check_plain_order(tensor);
  }));
  return *file.find(name);
}

inline void require_version(const tensor_file& file, std::string_view key, std::int64_t readable) {
  if (const std::int64_t version = required_number(file, key); version != readable) {
    file.refuse(errc::bad_file,
                {"this checkpoint has version ", version, ", and this release of embedbag reads ", readable});
  }
}

/// A file with no version is no checkpoint, but may hold the tables all the same.
inline void require_readable_version(const tensor_file& file) {
  if (file.metadata().contains(checkpoint_version_field))
    require_version(file, checkpoint_version_field, checkpoint_version);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
