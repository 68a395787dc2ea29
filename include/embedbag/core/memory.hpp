// Memory spaces, and where their bytes come from.
#pragma once

#include <embedbag/core/config.hpp>
#include <embedbag/core/status.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>

#if defined(__linux__) && !defined(EMBEDBAG_FREESTANDING)
#include <sys/mman.h>
#endif

namespace embedbag::inline EMBEDBAG_ABI {

namespace memory {

/// Ordinary memory.
struct host {};
/// A GPU's own memory. Owners need <embedbag/cuda.hpp>.
struct device {};
/// Page-locked host memory, which both back ends can use. Owners need <embedbag/cuda.hpp>.
struct pinned {};

}  // namespace memory

/// One of the three above.
template <class Space>
concept memory_space =
    std::same_as<Space, memory::host> || std::same_as<Space, memory::device> || std::same_as<Space, memory::pinned>;

/// Code that works in space `From` can use memory in `Space`.
template <class Space, class From>
concept reachable_from = std::same_as<Space, From> || std::same_as<Space, memory::pinned>;

/// Host or pinned memory.
template <class Space>
concept host_readable = reachable_from<Space, memory::host>;

/// Anything shaped like std::pmr::memory_resource, or like a Thrust memory resource with raw pointers.
template <class Resource>
concept memory_resource = requires(Resource& resource, void* block, std::size_t size) {
  { resource.allocate(size, size) } -> std::convertible_to<void*>;
  resource.deallocate(block, size, size);
};

namespace detail {

/// The default allocator of a space, and the blocking calls that fill and copy its memory.
template <memory_space Space>
struct space_traits {
  static_assert(never<Space>, "include <embedbag/cuda.hpp> to own device or pinned memory");
};

inline constexpr std::size_t cache_line_bytes = 64;

/// Asks for the cache lines of `Bytes` bytes, from `lead` bytes after `start` on, but perhaps not for the last that
/// they straddle. It does nothing on a GPU.
template <int Bytes>
EMBEDBAG_INLINE void prefetch_lines([[maybe_unused]] const void* start, [[maybe_unused]] std::size_t lead = 0) {
#ifndef __CUDA_ARCH__
  EMBEDBAG_UNROLL
  for (std::size_t offset = 0; offset < Bytes; offset += cache_line_bytes) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the lines need not be part of any array
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(start) + lead + offset));
  }
  asm volatile("");  // or GCC finds that the function has no effect, and drops every call of it
#endif
}

/// Asks for every cache line that `bytes` bytes straddle.
EMBEDBAG_INLINE void prefetch(const void* start, std::int64_t bytes) {
  const auto* const first = static_cast<const char*>(start);
  for (std::int64_t offset = 0; offset < bytes; offset += cache_line_bytes) prefetch_lines<1>(first + offset);
  if (bytes > 0) prefetch_lines<1>(first + bytes - 1);
}

/// The same for each start_of(index): the first lines of all, then the second, and so on. A processor looks up the
/// pages of several rows at once only if their requests are a few instructions apart. It is for the host alone.
template <class StartOf>
EMBEDBAG_LAMBDA inline void prefetch_rows(std::int64_t count, std::int64_t bytes, const StartOf& start_of) {
  if (bytes <= 0) return;
  for (std::int64_t offset = 0; offset < bytes + std::int64_t{cache_line_bytes} - 1; offset += cache_line_bytes) {
    const std::int64_t byte = offset < bytes ? offset : bytes - 1;
    for (std::int64_t index = 0; index < count; ++index) {
      prefetch_lines<1>(reinterpret_cast<const char*>(start_of(index)) + byte);
    }
  }
}

template <>
struct space_traits<memory::host> {
#ifndef EMBEDBAG_FREESTANDING
  static constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

  static std::align_val_t alignment_for(std::size_t bytes) {
    return std::align_val_t{bytes >= 2 * huge_page_bytes ? huge_page_bytes : cache_line_bytes};
  }

  static void* allocate(std::size_t bytes) {
    void* block = ::operator new(bytes, alignment_for(bytes), std::nothrow);
#ifdef MADV_HUGEPAGE
    // Random rows of a large table miss the TLB as well as the cache, unless pages are huge. It is only advice.
    if (block != nullptr && bytes >= 2 * huge_page_bytes) ::madvise(block, bytes, MADV_HUGEPAGE);
#endif
    return block;
  }

  static void deallocate(void* block, std::size_t bytes) noexcept { ::operator delete(block, alignment_for(bytes)); }
#else
  static void* allocate(std::size_t /*bytes*/) { return nullptr; }
  static void deallocate(void* /*block*/, std::size_t /*bytes*/) noexcept {}
#endif

  static void zero(void* block, std::size_t bytes) { std::memset(block, 0, bytes); }

  /// Copies `count` pieces of `bytes` each, which start a pitch apart.
  static void copy(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t bytes,
                   std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      std::memcpy(static_cast<char*>(to) + i * to_pitch, static_cast<const char*>(from) + i * from_pitch, bytes);
    }
  }
};

/// The traits that can copy between two spaces.
template <memory_space A, memory_space B>
using copier = space_traits<std::conditional_t<std::same_as<A, memory::host>, B, A>>;

/// Copies `count` elements between any two spaces, and waits.
template <memory_space ToSpace, memory_space FromSpace, class T>
void copy_elements(T* to, const T* from, std::int64_t count) {
  const std::size_t bytes = static_cast<std::size_t>(count) * sizeof(T);
  if (bytes > 0) copier<ToSpace, FromSpace>::copy(to, bytes, from, bytes, bytes, 1);
}

/// Reads one value from any space, and waits.
template <memory_space Space, class T>
T fetch(const T* from) {
  T value;
  copy_elements<memory::host, Space>(&value, from, 1);
  return value;
}

}  // namespace detail

/// A borrowed memory resource that hands out memory in `Space`, or by default the space's own allocator.
/// The resource must outlive everything allocated from it.
template <memory_space Space = memory::host>
class allocator_ref {
 public:
  allocator_ref() = default;

  template <memory_resource Resource>
  allocator_ref(Resource& resource)
      : resource_(&resource),
        allocate_([](void* self, std::size_t bytes) -> void* {
          return static_cast<Resource*>(self)->allocate(bytes, alignment);
        }),
        deallocate_([](void* self, void* block, std::size_t bytes) {
          static_cast<Resource*>(self)->deallocate(block, bytes, alignment);
        }) {}

  /// Throws errc::out_of_memory if there is none, or whatever the resource throws.
  void* allocate(std::size_t bytes) const {
    void* block = resource_ != nullptr ? allocate_(resource_, bytes) : detail::space_traits<Space>::allocate(bytes);
    if (block == nullptr) detail::fail(errc::out_of_memory, {"could not allocate ", bytes, " bytes"});
    return block;
  }

  /// `bytes` is what was asked of allocate().
  void deallocate(void* block, std::size_t bytes) const noexcept {
    if (resource_ != nullptr) {
      deallocate_(resource_, block, bytes);
    } else {
      detail::space_traits<Space>::deallocate(block, bytes);
    }
  }

 private:
  static constexpr std::size_t alignment = std::same_as<Space, memory::host> ? detail::cache_line_bytes : 256;

  void* resource_ = nullptr;
  void* (*allocate_)(void*, std::size_t) = nullptr;
  void (*deallocate_)(void*, void*, std::size_t) = nullptr;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
