// Arrays that grow with a dynamic table.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/core/buffer.hpp>

#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Moves the first `kept` elements to a new array, the rest of which is uninitialised.
template <back_end Backend, class T, memory_space Space>
void lengthen(Backend& backend, buffer<T, Space>& array, std::int64_t kept, std::int64_t size,
              allocator_ref<Space> allocator) {
  auto longer = uninitialized_buffer<T, Space>(size, allocator);
  backend.synchronize();
  copy_elements<Space, Space>(longer.data(), array.data(), kept);
  array = std::move(longer);
}

template <class T, memory_space To, memory_space From>
void copy_array(buffer<T, To>& to, const buffer<T, From>& from) {
  to = uninitialized_buffer<T, To>(from.size(), to.allocator());
  copy_elements<To, From>(to.data(), from.data(), from.size());
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
