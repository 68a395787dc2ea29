// A read-only memory mapping of a whole file.
#pragma once

#include <embedbag/core/status.hpp>
#include <embedbag/io/system/system.hpp>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct unmapper {
  std::size_t size;
  void operator()(void* start) const { unmap(start, size); }
};

class mapped_file {
 public:
  status open(const readable_file& file, const std::filesystem::path& path) {
    if (file.size() == 0) return {};
    void* start = nullptr;
    if (const std::error_code problem = file.map(start)) return system_failure("map", path, problem);
    pages_ = {start, unmapper{file.size()}};
    return {};
  }

  std::span<const std::byte> bytes() const {
    return {static_cast<const std::byte*>(pages_.get()), pages_ ? pages_.get_deleter().size : 0};
  }

  /// Turns off the operating system's read-ahead.
  void advise_random_access() const {
    if (pages_) detail::advise_random_access(pages_.get(), bytes().size());
  }

  void prefault() const {
    const std::size_t page = page_bytes();
    const volatile std::byte* start = bytes().data();
    if (pages_) advise_will_need(pages_.get(), bytes().size());
    for (std::size_t offset = 0; offset < bytes().size(); offset += page) {
      [[maybe_unused]] const std::byte touched = start[offset];
    }
  }

 private:
  std::unique_ptr<void, unmapper> pages_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
