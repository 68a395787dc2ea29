// A whole file read into allocated memory, which can use huge pages where a mapping of the file cannot.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/huge_pages.hpp>
#include <embedbag/core/memory.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/system/system.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline status read_exactly(const readable_file& file, const std::filesystem::path& path, std::size_t offset,
                           std::span<std::byte> to) {
  for (std::size_t count = 0; !to.empty(); offset += count, to = to.subspan(count)) {
    if (const std::error_code problem = file.read(offset, to.data(), smaller(to.size(), longest_transfer), count))
      return system_failure("read", path, problem);
    if (count == 0)
      return {errc::bad_file,
              {text_of(path), ": it has been cut short since it was opened, and now ends before byte ", offset}};
  }
  return {};
}

struct host_deallocator {
  std::size_t capacity;
  void operator()(std::byte* block) const { space_traits<memory::host>::deallocate(block, capacity); }
};

class copied_file {
 public:
  status open(const std::filesystem::path& path) {
    readable_file file;
    EMBEDBAG_TRY(file.open(path, "read"));
    size_ = file.size();
    if (size_ == 0) return {};
    // Rounded up, so that the last rows of a large file are in a huge page too.
    const std::size_t capacity = size_ > huge_page_bytes ? ((size_ - 1) | (huge_page_bytes - 1)) + 1 : size_;
    // A `buffer` would throw on failure, and this function returns a status.
    block_ = {static_cast<std::byte*>(space_traits<memory::host>::allocate(capacity)), host_deallocator{capacity}};
    if (!block_) return {errc::out_of_memory, {"could not allocate ", capacity, " bytes to read ", text_of(path)}};
    EMBEDBAG_TRY(read_exactly(file, path, 0, {block_.get(), size_}));

    // The allocator's huge-page advice has no effect on pages that the heap has used before.
    const std::uint64_t start = reinterpret_cast<std::uintptr_t>(block_.get());
    if (const address_range pages = whole_huge_pages_in({start, start + capacity}); !pages.empty()) {
      collapse_pages(pages);
    }
    return {};
  }

  std::span<const std::byte> bytes() const { return {block_.get(), block_ ? size_ : 0}; }

 private:
  std::unique_ptr<std::byte, host_deallocator> block_;
  std::size_t size_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
