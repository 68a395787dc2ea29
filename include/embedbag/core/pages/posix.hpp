// Pages on Linux, macOS and other POSIX systems. Only Linux has huge ones.
#pragma once

#include <embedbag/core/config.hpp>
#include <embedbag/core/pages/sizes.hpp>

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <new>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// It is only advice, which the system follows when the pages are first written.
inline void advise_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  ::madvise(start, bytes, MADV_HUGEPAGE);
#endif
}

inline void* allocate_huge(std::size_t bytes) {
  void* const block = ::operator new(bytes, std::align_val_t{huge_page_bytes}, std::nothrow);
  if (block != nullptr) advise_huge_pages(block, bytes);
  return block;
}

inline void free_huge(void* block) { ::operator delete(block, std::align_val_t{huge_page_bytes}); }

inline bool collapse_pages([[maybe_unused]] char* start, [[maybe_unused]] std::size_t bytes) {
#if defined(__linux__) && defined(MADV_HUGEPAGE)
  constexpr int collapse = 25;  // MADV_COLLAPSE, of Linux 6.1, which older headers lack
  constexpr int attempts = 3;
  constexpr std::size_t small_page_bytes = 4096;

  // Even if the collapse fails, this lets the system do it later.
  advise_huge_pages(start, bytes);
  // This probe fails if base pages are larger than 4 KiB. Huge pages are then larger too, so the collapse could cover
  // no page and still succeed.
  if (::madvise(start + small_page_bytes, 0, MADV_NORMAL) != 0) return false;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    if (::madvise(start, bytes, collapse) == 0) return true;
    if (errno != EAGAIN) break;  // EAGAIN says that a page was busy
  }
#endif
  return false;
}

inline void* reserve_addresses(std::size_t bytes) {
  void* const start = ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return nullptr;
  advise_huge_pages(start, bytes);
  return start;
}

inline bool commit_pages(void* start, std::size_t bytes) {
  return ::mprotect(start, bytes, PROT_READ | PROT_WRITE) == 0;
}

inline void decommit_pages(void* start, std::size_t bytes) {
  // Only a new mapping frees the pages at once on every system.
  if (::mmap(start, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
    advise_huge_pages(start, bytes);
}

inline void release_addresses(void* start, std::size_t bytes) { ::munmap(start, bytes); }

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
