// A whole file read into memory of our own, which can be in huge pages where a mapping of the file cannot.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/huge_pages.hpp>
#include <embedbag/core/memory.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/format/descriptor.hpp>

#include <unistd.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct host_deallocator {
  std::size_t capacity;
  void operator()(std::byte* block) const { space_traits<memory::host>::deallocate(block, capacity); }
};

class copied_file {
 public:
  status open(const std::filesystem::path& path) {
    descriptor file;
    EMBEDBAG_TRY(open_regular_file("read", path, file, size_));
    if (size_ == 0) return {};
    // Rounded up, so that the last rows of a large file are in a huge page too.
    const std::size_t capacity = size_ > huge_page_bytes ? ((size_ - 1) | (huge_page_bytes - 1)) + 1 : size_;
    // Not a buffer, which would throw.
    block_ = {static_cast<std::byte*>(space_traits<memory::host>::allocate(capacity)), host_deallocator{capacity}};
    if (!block_) return {errc::out_of_memory, {"could not allocate ", capacity, " bytes to read ", path.native()}};
    EMBEDBAG_TRY(fill_from(file, path));

    // The allocator's advice does not change pages that the heap has used before.
    const std::uint64_t start = reinterpret_cast<std::uintptr_t>(block_.get());
    if (const address_range pages = whole_huge_pages_in({start, start + capacity}); !pages.empty()) {
      collapse_pages(pages);
    }
    return {};
  }

  std::span<const std::byte> bytes() const { return {block_.get(), block_ ? size_ : 0}; }

 private:
  status fill_from(const descriptor& file, const std::filesystem::path& path) {
    constexpr std::size_t longest_read = std::size_t{1} << 30U;
    for (std::size_t done = 0; done < size_;) {
      const ssize_t count = ::read(file.number(), block_.get() + done, smaller(size_ - done, longest_read));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return system_failure("read", path);
      if (count == 0) return {errc::io, {"cannot read ", path.native(), ": it ends at byte ", done, " of ", size_}};
      done += static_cast<std::size_t>(count);
    }
    return {};
  }

  std::unique_ptr<std::byte, host_deallocator> block_;
  std::size_t size_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
