// A borrowed one-dimensional array that knows its memory space.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/config.hpp>
#include <embedbag/core/memory.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

/// The space that a pointer type points into. <embedbag/cuda.hpp> adds Thrust's.
template <class Pointer>
struct pointer_space {};

template <class T>
struct pointer_space<T*> {
  using type = memory::host;
  static T* raw(T* pointer) { return pointer; }
};

template <class Array>
using data_pointer = decltype(std::data(std::declval<Array&>()));

template <class Array>
auto raw_data(Array& array) -> decltype(pointer_space<data_pointer<Array>>::raw(std::data(array))) {
  return pointer_space<data_pointer<Array>>::raw(std::data(array));
}

template <class Array>
struct array_space : pointer_space<data_pointer<Array>> {};

template <class Array>
  requires requires { typename Array::space_type; }
struct array_space<Array> {
  using type = typename Array::space_type;
};

template <class Array>
using space_of = typename array_space<std::remove_reference_t<Array>>::type;

template <class Array>
using element_of = std::remove_pointer_t<decltype(raw_data(std::declval<Array&>()))>;

/// The likely mistakes, which get a message. Any other array is simply not convertible.
template <class Array, class Wanted, class Given = std::remove_const_t<element_of<Array>>>
concept has_mistaken_elements = (std::same_as<Wanted, float> && std::same_as<Given, double>) ||
                                (std::same_as<Wanted, std::int64_t> && std::integral<Given> && sizeof(Given) == 4);

/// A pointer into `Space`. A raw pointer is trusted to point there; a typed pointer is checked at compile time.
template <class T, memory_space Space>
struct pointer_in {
  T* raw;

  pointer_in(T* pointer) : raw(pointer) {}

  template <class Pointer>
    requires(std::is_class_v<Pointer> && std::same_as<typename pointer_space<Pointer>::type, Space>)
  pointer_in(Pointer pointer) : raw(pointer_space<Pointer>::raw(pointer)) {}
};

}  // namespace EMBEDBAG_DETAIL

/// std::vector, std::array, std::span, thrust::device_vector, array_view and the like.
template <class Array>
concept contiguous_array = requires(Array& array) {
  typename detail::pointer_space<detail::data_pointer<Array>>::type;
  std::size(array);
};

/// Borrows `size` elements in `Space`. The memory must outlive the view.
template <class T, memory_space Space = memory::host>
class array_view {
 public:
  using space_type = Space;
  using value_type = std::remove_const_t<T>;

  array_view() = default;
  EMBEDBAG_API array_view(detail::pointer_in<T, Space> data, std::int64_t size) : data_(data.raw), size_(size) {}

  /// Borrows a whole array. A temporary that owns its elements does not compile.
  template <contiguous_array Array>
    requires(!std::same_as<std::remove_cvref_t<Array>, array_view> &&
             std::convertible_to<detail::element_of<Array> (*)[], T (*)[]>)
  EMBEDBAG_API array_view(Array&& array)
      : data_(detail::raw_data(array)), size_(static_cast<std::int64_t>(std::size(array))) {
    static_assert(std::is_lvalue_reference_v<Array> || std::ranges::enable_borrowed_range<std::remove_cv_t<Array>>,
                  "a view or a batch only borrows: this temporary would be gone before it is used, so name it");
    static_assert(reachable_from<detail::space_of<Array>, Space>,
                  "this array is in another memory space: ids, offsets and weights must all be in the same one");
  }

  template <contiguous_array Array>
    requires detail::has_mistaken_elements<Array, value_type>
  EMBEDBAG_API array_view(Array&& /*array*/) {
    static_assert(!std::floating_point<T> || detail::never<Array>,
                  "this array must hold float: weights, their gradients and an optimizer's state are never double");
    static_assert(!std::integral<T> || detail::never<Array>,
                  "this array must hold std::int64_t: only a batch's ids and offsets may have 32 bits");
  }

  EMBEDBAG_INLINE T* data() const { return data_; }
  EMBEDBAG_INLINE std::int64_t size() const { return size_; }
  EMBEDBAG_API bool empty() const { return size_ == 0; }

  /// Does not check bounds.
  EMBEDBAG_API T& operator[](std::int64_t index) const
    requires host_readable<Space>
  {
    return data_[index];
  }
  EMBEDBAG_API T* begin() const
    requires host_readable<Space>
  {
    return data_;
  }
  EMBEDBAG_API T* end() const
    requires host_readable<Space>
  {
    return data_ + size_;
  }

 private:
  T* data_ = nullptr;
  std::int64_t size_ = 0;
};

template <contiguous_array Array>
array_view(Array&&) -> array_view<detail::element_of<Array>, detail::space_of<Array>>;

template <class Pointer>
array_view(Pointer, std::int64_t)
    -> array_view<std::remove_pointer_t<decltype(detail::pointer_space<Pointer>::raw(std::declval<Pointer>()))>,
                  typename detail::pointer_space<Pointer>::type>;

namespace EMBEDBAG_DETAIL {

/// Returns a std::span if the host can read `Space`, and otherwise an array_view.
template <class T, memory_space Space>
auto span_in(T* data, std::int64_t size) {
  if constexpr (host_readable<Space>) {
    return std::span<T>(data, static_cast<std::size_t>(size));
  } else {
    return array_view<T, Space>(data, size);
  }
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI

/// \cond
template <class T, embedbag::memory_space Space>
inline constexpr bool std::ranges::enable_borrowed_range<embedbag::array_view<T, Space>> = true;
/// \endcond
