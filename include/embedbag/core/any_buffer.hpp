// Owned bytes in a memory space that is chosen at run time.
#pragma once

#include <embedbag/core/buffer.hpp>
#include <embedbag/core/memory.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// An allocator_ref of any space.
struct any_allocator {
  any_resource resource = {};
  const any_space* space = &space_value<memory::host>;

  template <memory_space Space>
  static any_allocator of(allocator_ref<Space> allocator) {
    return {internals(allocator), &space_value<Space>};
  }
};

/// A const buffer still gives mutable access to its bytes.
class any_buffer {
 public:
  any_buffer() = default;

  /// Room for `count` elements of `size` bytes, uninitialised. Throws as buffer's constructor does.
  EMBEDBAG_APART any_buffer(const any_allocator& allocator, std::int64_t count, std::int64_t size)
      : allocator_(allocator) {
    require_array_size(count, size);
    if (count > 0)
      data_ = allocator.resource.allocate(static_cast<std::size_t>(count * size), allocator.space->allocate);
    bytes_ = count * size;
  }

  static any_buffer zeros(const any_allocator& allocator, std::int64_t count, std::int64_t size) {
    any_buffer made(allocator, count, size);
    if (count > 0) allocator.space->zero(made.data_, static_cast<std::size_t>(made.bytes_));
    return made;
  }

  any_buffer(any_buffer&& other) noexcept
      : allocator_(other.allocator_),
        data_(std::exchange(other.data_, nullptr)),
        bytes_(std::exchange(other.bytes_, 0)) {}

  any_buffer& operator=(any_buffer&& other) noexcept {
    any_buffer taken(std::move(other));
    std::swap(allocator_, taken.allocator_);
    std::swap(data_, taken.data_);
    std::swap(bytes_, taken.bytes_);
    return *this;
  }

  EMBEDBAG_APART ~any_buffer() {
    if (data_ != nullptr)
      allocator_.resource.deallocate(data_, static_cast<std::size_t>(bytes_), allocator_.space->deallocate);
  }

  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

  std::int64_t bytes() const { return bytes_; }
  const any_allocator& allocator() const { return allocator_; }

 private:
  any_allocator allocator_;
  void* data_ = nullptr;
  std::int64_t bytes_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
