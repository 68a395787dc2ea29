// An open file of the operating system's.
#pragma once

#include <embedbag/core/status.hpp>

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string_view>
#include <system_error>

namespace embedbag::inline EMBEDBAG_ABI::detail {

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
    number_ = number;
    return is_open();
  }

  bool is_open() const { return number_ >= 0; }
  int number() const { return number_; }

 private:
  int number_ = -1;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
