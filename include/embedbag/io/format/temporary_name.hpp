// The name that a new file has until it replaces the old one. Its writer keeps it locked, so an unlocked one was left
// by a process that was killed.
#pragma once

#include <embedbag/io/format/descriptor.hpp>

#include <cerrno>
#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr std::string_view temporary_prefix = ".embedbag-";
inline constexpr std::string_view temporary_suffix = ".tmp";

/// No name is used twice, so one that was found unlocked cannot come to mean another file.
inline std::string new_temporary_name() {
  const auto now = std::chrono::system_clock::now().time_since_epoch().count();
  return std::string(temporary_prefix) + std::to_string(::getpid()) + '-' + std::to_string(now) +
         std::string(temporary_suffix);
}

/// Until the file is closed. False if remove_leftovers() came first.
inline bool lock_temporary(const descriptor& file) {
  return ::flock(file.number(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

/// What cannot be removed is left for a later save.
inline void remove_leftovers(const std::filesystem::path& folder) {
  static_cast<void>(for_each_name_in(folder, [&](std::string_view name) {
    if (!name.starts_with(temporary_prefix) || !name.ends_with(temporary_suffix)) return;
    const std::filesystem::path path = folder / name;
    descriptor file;
    if (file.adopt(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) &&
        ::flock(file.number(), LOCK_SH | LOCK_NB) == 0) {
      ::unlink(path.c_str());
    }
  }));
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
