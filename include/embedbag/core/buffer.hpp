// An owned one-dimensional array in any memory space.
#pragma once

#include <embedbag/core/access.hpp>
#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/array_view.hpp>
#include <embedbag/core/memory.hpp>
#include <embedbag/core/status.hpp>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

struct uninitialized {};

EMBEDBAG_APART inline void require_array_size(std::int64_t count, std::int64_t element_bytes) {
  if (count < 0) fail(errc::bad_shape, {"cannot make an array of ", count, " elements"});
  if (count > std::int64_t{PTRDIFF_MAX} / element_bytes)
    fail(errc::too_large, {"an array of ", count, " elements is too large"});
}

/// Returns `rows * width` for an allocation. Throws if either is negative, or if the product overflows.
inline std::int64_t element_count(std::int64_t rows, std::int64_t width) {
  if (rows < 0 || width < 0) fail(errc::bad_shape, {"cannot make an array of ", rows, " by ", width});
  if (!product_fits(rows, width)) fail(errc::too_large, {"an array of ", rows, " by ", width, " is too large"});
  return rows * width;
}

}  // namespace EMBEDBAG_DETAIL

/// Owns `size` zero-initialised elements in `Space`. It is move-only: use copy_to() to copy it.
template <class T, memory_space Space = memory::host>
  requires std::is_trivially_copyable_v<T>
class buffer {
 public:
  using space_type = Space;
  using value_type = T;

  buffer() = default;

  /// Like every owner, throws errc::bad_shape for a negative size, and errc::too_large or errc::out_of_memory if the
  /// memory cannot be allocated.
  EMBEDBAG_API explicit buffer(std::int64_t size, allocator_ref<Space> allocator = {})
      : buffer(detail::uninitialized{}, size, allocator) {
    if (size_ > 0) detail::space_traits<Space>::zero(data_, bytes());
  }

  EMBEDBAG_API buffer(buffer&& other) noexcept
      : allocator_(other.allocator_),
        data_(std::exchange(other.data_, nullptr)),
        size_(std::exchange(other.size_, 0)) {}

  EMBEDBAG_API buffer& operator=(buffer&& other) noexcept {
    buffer taken(std::move(other));
    std::swap(allocator_, taken.allocator_);
    std::swap(data_, taken.data_);
    std::swap(size_, taken.size_);
    return *this;
  }

  buffer(const buffer&) = delete;
  buffer& operator=(const buffer&) = delete;

  EMBEDBAG_API ~buffer() {
    if (data_ != nullptr) allocator_.deallocate(data_, bytes());
  }

  EMBEDBAG_API T* data() { return data_; }
  EMBEDBAG_API const T* data() const { return data_; }
  std::int64_t size() const { return size_; }
  EMBEDBAG_API allocator_ref<Space> allocator() const { return allocator_; }

  /// Returns the elements as a std::span if the host can read them, and otherwise as an array_view.
  EMBEDBAG_API auto elements() & { return detail::span_in<T, Space>(data_, size_); }
  EMBEDBAG_API auto elements() const& { return detail::span_in<const T, Space>(data_, size_); }
  void elements() const&& = delete;

 private:
  friend detail::access;

  EMBEDBAG_API buffer(detail::uninitialized /*tag*/, std::int64_t size, allocator_ref<Space> allocator)
      : allocator_(allocator) {
    detail::require_array_size(size, sizeof(T));
    size_ = size;
    if (size_ > 0) data_ = static_cast<T*>(allocator_.allocate(bytes()));
  }

  EMBEDBAG_API std::size_t bytes() const { return static_cast<std::size_t>(size_) * sizeof(T); }

  allocator_ref<Space> allocator_;
  T* data_ = nullptr;
  std::int64_t size_ = 0;
};

namespace EMBEDBAG_DETAIL {

template <class T, memory_space Space = memory::host>
buffer<T, Space> uninitialized_buffer(std::int64_t size, std::type_identity_t<allocator_ref<Space>> allocator = {}) {
  return access::make<buffer<T, Space>>(uninitialized{}, size, allocator);
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
