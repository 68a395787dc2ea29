// Device and pinned memory, and the space that Thrust's pointers point into.
#pragma once

#include <embedbag/backend/cuda/system.hpp>
#include <embedbag/core/array_view.hpp>
#include <embedbag/core/memory.hpp>

#include <thrust/device_ptr.h>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <>
struct space_traits<memory::device> : gpu::memory_calls<memory::device> {};

template <>
struct space_traits<memory::pinned> : gpu::memory_calls<memory::pinned> {};

template <class T>
struct pointer_space<thrust::device_ptr<T>> {
  using type = memory::device;
  static T* raw(thrust::device_ptr<T> pointer) { return pointer.get(); }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
