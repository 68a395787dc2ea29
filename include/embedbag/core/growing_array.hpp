// An array that grows with a dynamic table. A large one from the default host allocator grows by remapping its pages;
// any other is copied.
#pragma once

#include <embedbag/core/any_buffer.hpp>
#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/movable_pages.hpp>
#include <embedbag/core/moved.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// New bytes are zero.
class growing_bytes {
 public:
  explicit growing_bytes(const any_allocator& allocator = {}) : copied_(allocator, 0, 1) {}

  std::int64_t bytes() const { return bytes_; }
  const any_allocator& allocator() const { return copied_.allocator(); }

  /// Whether growing it copies nothing.
  bool is_remapped() const { return pages_.data() != nullptr; }

  /// This array must not be longer than `other`, which may be in another space.
  void copy_from(const growing_bytes& other) {
    grow_to(other.bytes(), 1);
    copy_bytes(*(allocator().space->is_host ? other : *this).allocator().space, start(), other.start(), other.bytes());
  }

 protected:
  void* start() const { return pages_.data() != nullptr ? pages_.data() : copied_.as<void>(); }

  EMBEDBAG_COLD void grow_to(std::int64_t count, std::int64_t element_bytes) {
    const std::int64_t wanted = element_count(count, element_bytes);
    if (wanted <= bytes_) return;
    const any_allocator from = allocator();
    any_buffer longer(from, 0, 1);
    if (can_move_pages && from.space->is_host && from.resource.self == nullptr && wanted > most_copied_bytes) {
      pages_.grow_to(static_cast<std::size_t>(wanted));
    } else {
      longer = any_buffer::zeros(from, wanted, 1);
    }
    std::swap(copied_, longer);
    copy_bytes(*from.space, start(), longer.as<void>(), longer.bytes());
    bytes_ = wanted;
  }

 private:
  static constexpr std::int64_t most_copied_bytes = std::int64_t{4} << 20;

  any_buffer copied_;
  movable_pages pages_;
  moving_size<> bytes_;
};

/// A const array still gives mutable access to its elements.
template <class T>
class growing_array : public growing_bytes {
 public:
  growing_array() = default;
  explicit growing_array(const any_allocator& allocator, std::int64_t size = 0) : growing_bytes(allocator) {
    grow_to(size, sizeof(T));
  }

  T* data() const { return static_cast<T*>(start()); }
  std::int64_t size() const { return bytes() / std::int64_t{sizeof(T)}; }

  /// Ensures at least `needed` elements. When it must grow, it grows by at least `size / parts`, but that extra growth
  /// stops at `most`.
  template <class Backend>
  void reserve(Backend& backend, std::int64_t needed, std::int64_t parts = 2, std::int64_t most = INT64_MAX) {
    if (needed <= size()) return;
    backend.synchronize();
    grow_to(larger(needed, smaller(size() + size() / parts, most)), sizeof(T));
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
