// An open file of the operating system's.
#pragma once

#include <embedbag/core/status.hpp>

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <concepts>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <string_view>
#include <system_error>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

EMBEDBAG_COLD inline status system_failure(std::string_view action, const std::filesystem::path& path,
                                           int number = errno) {
  return {errc::io, {"cannot ", action, " ", path.native(), ": ", std::generic_category().message(number)}};
}

class descriptor {
 public:
  descriptor() = default;
  descriptor(const descriptor&) = delete;
  descriptor& operator=(const descriptor&) = delete;

  ~descriptor() {
    if (is_open()) ::close(number_);
  }

  /// Takes what open() returned, and says whether that succeeded.
  bool adopt(int number) {
    if (is_open()) ::close(number_);
    number_ = number;
    return is_open();
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_ = -1;
};

/// Opens a file for reading, and finds its size. `action` is what a failure says could not be done with it.
inline status open_regular_file(std::string_view action, const std::filesystem::path& path, descriptor& file,
                                std::size_t& size) {
  struct stat facts = {};
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  if (!file.adopt(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) || ::fstat(file.number(), &facts) != 0) {
    return system_failure("open", path);
  }
  if (S_ISDIR(facts.st_mode)) {
    return {errc::io,
            {"cannot ", action, " ", path.native(),
             ": it is not a regular file but a folder. load_sharded_checkpoint reads a sharded checkpoint"}};
  }
  if (!S_ISREG(facts.st_mode)) return {errc::io, {"cannot ", action, " ", path.native(), ": it is not a regular file"}};
  if (!std::in_range<std::ptrdiff_t>(facts.st_size)) return system_failure(action, path, EFBIG);
  size = static_cast<std::size_t>(facts.st_size);
  return {};
}

/// Calls visit(name) for each entry of a folder. std::filesystem's iterator ends the program if an allocation fails.
template <std::invocable<std::string_view> Visit>
status for_each_name_in(const std::filesystem::path& folder, const Visit& visit) {
  const auto close = [](DIR* opened) { ::closedir(opened); };
  const std::unique_ptr<DIR, decltype(close)> listing(::opendir(folder.c_str()), close);
  if (!listing) return system_failure("list", folder);
  while (const dirent* const entry = ::readdir(listing.get())) visit(entry->d_name);
  return {};
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
