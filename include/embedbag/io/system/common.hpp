// What the file calls of all systems share.
#pragma once

#include <embedbag/core/paths.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/system/random.hpp>

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// No system reads or writes much more in one call.
inline constexpr std::size_t longest_transfer = std::size_t{1} << 30U;

EMBEDBAG_COLD inline status not_regular(std::string_view action, const std::filesystem::path& path, bool is_folder) {
  return {errc::io,
          {"cannot ", action, " ", text_of(path), ": it is not a regular file",
           is_folder ? " but a folder. Name a file in it, or use load_sharded_checkpoint" : ""}};
}

inline constexpr std::string_view temporary_prefix = ".embedbag-";
inline constexpr std::string_view temporary_suffix = ".tmp";

/// For the file that a save writes before it replaces the old one. Names are never reused, so a name that was found
/// abandoned cannot later refer to another writer's file.
inline std::string new_temporary_name(std::string_view writer = {}) {
  return std::string(temporary_prefix).append(writer) + std::to_string(random_word()) + std::string(temporary_suffix);
}

inline bool is_temporary_name(std::string_view name) {
  return name.starts_with(temporary_prefix) && name.ends_with(temporary_suffix);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
