// Looks at the file that a save is about to replace.
#pragma once

#include <embedbag/io/format/opened_file.hpp>

#include <filesystem>
#include <map>
#include <string>
#include <system_error>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Empty unless the path has a file of tensors. Throws errc::io if it has a file that cannot be read, since that might
/// be one to keep.
inline std::map<std::string, std::string> replaced_metadata([[maybe_unused]] const std::filesystem::path& path) {
#ifdef EMBEDBAG_HAS_SYSTEM
  if (std::error_code absent; std::filesystem::is_regular_file(path, absent)) {
    file_bytes file;
    require(file.open(path, {}));
    if (file_index index; index.read(file.image(), /*finds_scales=*/false).ok())
      return {index.metadata().begin(), index.metadata().end()};
  }
#endif
  return {};
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
