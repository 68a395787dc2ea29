// Zeroed host memory that grows without a copy: Linux remaps its pages into a larger address range. A page takes no
// memory until it is written.
#pragma once

#include <embedbag/core/memory.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>

#if defined(__linux__) && !defined(EMBEDBAG_FREESTANDING)
#include <sys/mman.h>
#endif

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

#if defined(__linux__) && !defined(EMBEDBAG_FREESTANDING)
inline constexpr bool can_move_pages = true;

class movable_pages {
 public:
  movable_pages() = default;
  movable_pages(movable_pages&& other) noexcept
      : start_(std::exchange(other.start_, nullptr)), bytes_(std::exchange(other.bytes_, 0)) {}
  movable_pages& operator=(movable_pages&& other) noexcept {
    movable_pages taken(std::move(other));
    std::swap(start_, taken.start_);
    std::swap(bytes_, taken.bytes_);
    return *this;
  }
  ~movable_pages() {
    if (start_ != nullptr) ::munmap(start_, bytes_);
  }

  void* data() const { return start_; }

  /// Throws errc::out_of_memory, leaving the memory unchanged.
  void grow_to(std::size_t wanted) {
    constexpr std::size_t page = huge_page_bytes;
    const std::size_t bytes = (wanted + page - 1) / page * page;
    if (bytes <= bytes_) return;
    // Huge pages are remapped intact only between addresses that are aligned to their size.
    // A limit on addresses counts the growth twice during the move, so make sure that it has room for that too.
    const std::size_t spare = page + (start_ != nullptr ? bytes - bytes_ : 0);
    void* const range = ::mmap(nullptr, bytes + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (range == MAP_FAILED) return grow_anywhere(bytes);
    const std::size_t before = -reinterpret_cast<std::uintptr_t>(range) % page;
    char* const start = static_cast<char*>(range) + before;
    if (before > 0) ::munmap(range, before);
    ::munmap(start + bytes, spare - before);
    if (start_ != nullptr && ::mremap(start_, bytes_, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED) {
      // Do not unmap the new range: the system may have freed it already, and another thread may now own it.
      fail(errc::out_of_memory, {"could not grow an array to ", bytes, " bytes"});
    }
    advise_huge_pages(start, bytes);
    start_ = start;
    bytes_ = bytes;
  }

 private:
  /// Needs addresses only for the growth, and not for a second range, so it can succeed under a limit on them.
  void grow_anywhere(std::size_t bytes) {
    void* const start = start_ != nullptr ? ::mremap(start_, bytes_, bytes, MREMAP_MAYMOVE) : MAP_FAILED;
    if (start == MAP_FAILED) fail(errc::out_of_memory, {"could not allocate ", bytes, " bytes"});
    start_ = start;
    bytes_ = bytes;
  }

  void* start_ = nullptr;
  std::size_t bytes_ = 0;
};
#else
inline constexpr bool can_move_pages = false;

struct movable_pages {
  static void* data() { return nullptr; }
  static void grow_to(std::size_t /*wanted*/) {}
};
#endif

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
