// Zeroed host memory that grows in place, so that other threads can keep reading it. It reserves address space for that
// growth up front, which costs no memory until it is used.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/memory.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

class reserved_pages {
 public:
  /// Throws errc::out_of_memory.
  explicit reserved_pages(std::int64_t most_bytes)
      : page_(most_bytes > std::int64_t{2 * huge_page_bytes} ? std::int64_t{huge_page_bytes} : largest_plain_page),
        capacity_(most_bytes <= PTRDIFF_MAX / 2 ? in_whole_pages(most_bytes) : 0),
        range_(capacity_ >= most_bytes ? reserve_addresses(length()) : nullptr) {
    if (range_ == nullptr) fail(errc::out_of_memory, {"could not reserve addresses for ", most_bytes, " bytes"});
  }

  reserved_pages(const reserved_pages&) = delete;
  reserved_pages& operator=(const reserved_pages&) = delete;
  ~reserved_pages() { release_addresses(range_, length()); }

  std::byte* data() const {
    return static_cast<std::byte*>(range_) +
           -reinterpret_cast<std::uintptr_t>(range_) % static_cast<std::size_t>(page_);
  }
  std::int64_t capacity() const { return capacity_; }

  /// Makes the first `wanted` bytes usable. Throws errc::out_of_memory.
  void grow_to(std::int64_t wanted) {
    const std::int64_t bytes = in_whole_pages(wanted);
    if (bytes <= usable_) return;
    if (!commit_pages(data() + usable_, static_cast<std::size_t>(bytes - usable_)))
      fail(errc::out_of_memory, {"could not grow an array to ", bytes, " bytes"});
    usable_ = bytes;
  }

  /// Gives back the memory after the first `wanted` bytes.
  void shrink_to(std::int64_t wanted) {
    const std::int64_t bytes = in_whole_pages(wanted);
    if (bytes < usable_)
      decommit_pages(data() + bytes, static_cast<std::size_t>(std::exchange(usable_, bytes) - bytes));
  }

 private:
  static constexpr std::int64_t largest_plain_page = 65536;

  std::int64_t in_whole_pages(std::int64_t bytes) const { return ceil_div(bytes, page_) * page_; }
  std::size_t length() const { return static_cast<std::size_t>(capacity_ + page_); }

  std::int64_t page_;
  std::int64_t capacity_;
  void* range_;
  std::int64_t usable_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
