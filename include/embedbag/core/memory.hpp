// Memory spaces and their allocators.
#pragma once

#include <embedbag/core/access.hpp>
#include <embedbag/core/config.hpp>
#include <embedbag/core/pages/sizes.hpp>
#include <embedbag/core/status.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <new>
#include <type_traits>

#ifndef EMBEDBAG_FREESTANDING
#include <embedbag/core/pages/pages.hpp>
#endif

namespace embedbag::inline EMBEDBAG_ABI {

namespace memory {

/// Ordinary host memory.
struct host {};
/// GPU memory. Include <embedbag/cuda.hpp> to allocate it.
struct device {};
/// Page-locked host memory, which both back ends can use. Include <embedbag/cuda.hpp> to allocate it.
struct pinned {};

}  // namespace memory

/// memory::host, memory::device or memory::pinned.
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

namespace EMBEDBAG_DETAIL {

/// The default allocator of a space, and the blocking calls that fill and copy its memory.
template <memory_space Space>
struct space_traits {
  static_assert(never<Space>, "include <embedbag/cuda.hpp> to own device or pinned memory");
};

/// The addresses [begin, end).
struct address_range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  static address_range of(const void* data, std::int64_t bytes) {
    const std::uint64_t begin = reinterpret_cast<std::uintptr_t>(data);
    return {begin, begin + static_cast<std::uint64_t>(bytes)};
  }

  bool empty() const { return end <= begin; }
  bool meets(address_range other) const { return begin < other.end && other.begin < end; }
};

template <>
struct space_traits<memory::host> {
#ifndef EMBEDBAG_FREESTANDING
  /// Random rows of a large table miss the TLB as well as the cache, unless pages are huge.
  static bool is_large(std::size_t bytes) { return bytes >= 2 * huge_page_bytes; }

  static void* allocate(std::size_t bytes) {
    return is_large(bytes) ? allocate_huge(bytes)
                           : ::operator new(bytes, std::align_val_t{cache_line_bytes}, std::nothrow);
  }

  static void deallocate(void* block, std::size_t bytes) noexcept {
    is_large(bytes) ? free_huge(block) : ::operator delete(block, std::align_val_t{cache_line_bytes});
  }
#else
  static void* allocate(std::size_t /*bytes*/) { return nullptr; }
  static void deallocate(void* /*block*/, std::size_t /*bytes*/) noexcept {}
#endif

  static void zero(void* block, std::size_t bytes) { std::memset(block, 0, bytes); }

  /// Copies `count` pieces of `bytes` each. Each pitch is the distance in bytes between the starts of two pieces.
  static void copy(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t bytes,
                   std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      std::memcpy(static_cast<char*>(to) + i * to_pitch, static_cast<const char*>(from) + i * from_pitch, bytes);
    }
  }
};

/// A memory space as a value, so that the engine is not compiled for each.
struct any_space {
  void* (*allocate)(std::size_t bytes);
  void (*deallocate)(void* block, std::size_t bytes);
  void (*zero)(void* block, std::size_t bytes);
  void (*copy)(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t bytes,
               std::size_t count);
  bool is_host;
  bool is_host_readable;
};

template <memory_space Space>
inline constexpr any_space space_value = {&space_traits<Space>::allocate,    &space_traits<Space>::deallocate,
                                          &space_traits<Space>::zero,        &space_traits<Space>::copy,
                                          std::same_as<Space, memory::host>, host_readable<Space>};

/// Copies between `space` and itself or the host, and waits.
inline void copy_bytes(const any_space& space, void* to, const void* from, std::int64_t bytes) {
  const auto size = static_cast<std::size_t>(bytes);
  if (size > 0) space.copy(to, size, from, size, size, 1);
}

/// A user's memory resource, or none.
struct any_resource {
  void* self = nullptr;
  void* (*allocate_in)(void* self, std::size_t bytes) = nullptr;
  void (*deallocate_in)(void* self, void* block, std::size_t bytes) = nullptr;

  void* allocate(std::size_t bytes, void* (*by_default)(std::size_t)) const {
    void* const block = self != nullptr ? allocate_in(self, bytes) : by_default(bytes);
    if (block == nullptr) fail(errc::out_of_memory, {"could not allocate ", bytes, " bytes"});
    return block;
  }

  void deallocate(void* block, std::size_t bytes, void (*by_default)(void*, std::size_t)) const {
    self != nullptr ? deallocate_in(self, block, bytes) : by_default(block, bytes);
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

}  // namespace EMBEDBAG_DETAIL

/// A reference to a memory resource that allocates in `Space`. A default-constructed one uses the space's default
/// allocator. The resource must outlive everything allocated from it.
template <memory_space Space = memory::host>
class allocator_ref {
 public:
  allocator_ref() = default;

  template <memory_resource Resource>
  EMBEDBAG_API allocator_ref(Resource& resource)
      : internals_{&resource,
                   [](void* self, std::size_t bytes) -> void* {
                     return static_cast<Resource*>(self)->allocate(bytes, alignment);
                   },
                   [](void* self, void* block, std::size_t bytes) {
                     static_cast<Resource*>(self)->deallocate(block, bytes, alignment);
                   }} {}

  /// Whether this uses the space's default allocator.
  EMBEDBAG_API bool is_default() const { return internals_.self == nullptr; }

  /// Throws errc::out_of_memory if the allocator returns null. Exceptions from the resource propagate.
  EMBEDBAG_API void* allocate(std::size_t bytes) const {
    return internals_.allocate(bytes, &detail::space_traits<Space>::allocate);
  }

  /// `bytes` must be the size that was passed to allocate().
  EMBEDBAG_API void deallocate(void* block, std::size_t bytes) const noexcept {
    internals_.deallocate(block, bytes, &detail::space_traits<Space>::deallocate);
  }

 private:
  friend detail::access;

  static constexpr std::size_t alignment = std::same_as<Space, memory::host> ? detail::cache_line_bytes : 256;

  detail::any_resource internals_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
