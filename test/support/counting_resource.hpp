// A memory resource that counts, and fails on request.
#pragma once

#include <embedbag/core/memory.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace test {

/// Its blocks come filled with 0xff, so that nothing can count on fresh memory being zero.
template <embedbag::memory_space Space = embedbag::memory::host>
struct counting_resource {
  std::int64_t allocations = 0;
  std::size_t live_bytes = 0;
  std::size_t peak_bytes = 0;
  /// The number, counted as `allocations` is, of the one that fails.
  std::int64_t failing = -1;

  void* allocate(std::size_t bytes, std::size_t /*alignment*/) {
    if (allocations++ == failing) return nullptr;
    live_bytes += bytes;
    if (live_bytes > peak_bytes) peak_bytes = live_bytes;
    auto* block = static_cast<unsigned char*>(embedbag::allocator_ref<Space>().allocate(bytes));
    const std::vector<unsigned char> poison(bytes, 0xff);
    embedbag::detail::copy_elements<Space, embedbag::memory::host>(block, poison.data(),
                                                                   static_cast<std::int64_t>(bytes));
    return block;
  }

  void deallocate(void* block, std::size_t bytes, std::size_t /*alignment*/) {
    live_bytes -= bytes;
    embedbag::allocator_ref<Space>().deallocate(block, bytes);
  }
};

}  // namespace test
