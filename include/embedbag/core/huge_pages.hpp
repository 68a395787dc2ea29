// Asks the system to move memory that is already in use into huge pages.
#pragma once

#include <embedbag/core/config.hpp>
#include <embedbag/core/memory.hpp>

#include <cerrno>
#include <cstddef>
#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr std::size_t huge_page_bytes = space_traits<memory::host>::huge_page_bytes;

inline address_range whole_huge_pages_in(address_range bytes) {
  const std::uint64_t end = bytes.end - bytes.end % huge_page_bytes;
  if (end <= bytes.begin) return {};
  return {end - (end - bytes.begin) / huge_page_bytes * huge_page_bytes, end};
}

/// Moves whole huge pages, and waits. True if the system says that all of them are huge now.
inline bool collapse_pages([[maybe_unused]] address_range pages) {
#if defined(__linux__) && defined(MADV_HUGEPAGE)
  constexpr int collapse = 25;  // MADV_COLLAPSE, of Linux 6.1, which older headers lack
  constexpr int attempts = 3;
  constexpr std::size_t small_page_bytes = 4096;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): only the system uses the address
  auto* const start = reinterpret_cast<char*>(static_cast<std::uintptr_t>(pages.begin));
  const auto bytes = static_cast<std::size_t>(pages.end - pages.begin);

  // Even if the collapse fails, this lets the system do it later.
  ::madvise(start, bytes, MADV_HUGEPAGE);
  // This fails where small pages are larger. Huge ones are then larger too, and a collapse of none would succeed.
  if (::madvise(start + small_page_bytes, 0, MADV_NORMAL) != 0) return false;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    if (::madvise(start, bytes, collapse) == 0) return true;
    if (errno != EAGAIN) break;  // EAGAIN says that a page was busy
  }
#endif
  return false;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
