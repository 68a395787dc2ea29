// Pages on Windows. It gives large ones only to a process that has enabled SeLockMemoryPrivilege.
#pragma once

#include <embedbag/core/config.hpp>
#include <embedbag/core/kernel32.hpp>
#include <embedbag/core/pages/sizes.hpp>

#include <cstddef>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline void* allocate_huge(std::size_t bytes) {
  using namespace kernel32;  // NOLINT(google-build-using-namespace)
  const std::size_t whole_pages = (bytes + huge_page_bytes - 1) / huge_page_bytes * huge_page_bytes;
  void* const block = virtual_alloc(nullptr, whole_pages, mem_reserve | mem_commit | mem_large_pages, page_readwrite);
  return block != nullptr ? block : virtual_alloc(nullptr, bytes, mem_reserve | mem_commit, page_readwrite);
}

inline void free_huge(void* block) { kernel32::virtual_free(block, 0, kernel32::mem_release); }

/// Windows cannot change the size of a page that is in use.
inline bool collapse_pages(char* /*start*/, std::size_t /*bytes*/) { return false; }

inline void* reserve_addresses(std::size_t bytes) {
  return kernel32::virtual_alloc(nullptr, bytes, kernel32::mem_reserve, kernel32::page_readwrite);
}

inline bool commit_pages(void* start, std::size_t bytes) {
  return kernel32::virtual_alloc(start, bytes, kernel32::mem_commit, kernel32::page_readwrite) != nullptr;
}

inline void decommit_pages(void* start, std::size_t bytes) {
  kernel32::virtual_free(start, bytes, kernel32::mem_decommit);
}

inline void release_addresses(void* start, std::size_t /*bytes*/) { free_huge(start); }

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
