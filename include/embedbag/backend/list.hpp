// The lists that the engine and its kernels pass to each other.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/array_view.hpp>
#include <embedbag/core/config.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A borrowed list whose items the host computes on demand, so that it allocates nothing.
template <class T>
struct list_ref {
  const void* source = nullptr;
  std::int64_t count = 0;
  T (*item)(const void* source, std::int64_t index) = nullptr;

  static list_ref of(const T* items, std::int64_t size) {
    return {items, size, [](const void* first, std::int64_t index) { return static_cast<const T*>(first)[index]; }};
  }

  std::int64_t size() const { return count; }
  T operator[](std::int64_t index) const { return item(source, index); }
};

/// A list that kernels read through `[]`, and the host through peek(). It comes from call::share() or call::lend().
template <class T>
struct shared_list {
  const T* items;
  const T* host_copy;
  std::int64_t count;

  EMBEDBAG_INLINE std::int64_t size() const { return count; }
  EMBEDBAG_INLINE const T& operator[](std::int64_t index) const { return items[index]; }
  const T& peek(std::int64_t index) const { return host_copy[index]; }
};

template <class List>
using item_of = std::remove_cvref_t<decltype(std::declval<const List&>()[0])>;

/// Row numbers or positions.
struct item_list {
  const std::int32_t* items = nullptr;  // or null for the numbers from `start` on
  std::int64_t size = 0;
  std::int64_t start = 0;

  EMBEDBAG_INLINE std::int32_t operator[](std::int64_t index) const {
    return items != nullptr ? items[index] : static_cast<std::int32_t>(start + index);
  }

  /// At most `count` items, from number `first` on.
  item_list part(std::int64_t first, std::int64_t count) const {
    return {items != nullptr ? items + first : nullptr, smaller(size - first, count), start + first};
  }
};

/// A borrowed step with no arguments, or none.
class step_ref {
 public:
  step_ref() = default;

  template <std::invocable Step>
  step_ref(const Step& step) : step_(&step), call_([](const void* self) { (*static_cast<const Step*>(self))(); }) {}

  explicit operator bool() const { return step_ != nullptr; }

  void operator()() const {
    if (step_ != nullptr) call_(step_);
  }

 private:
  const void* step_ = nullptr;
  void (*call_)(const void*) = nullptr;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
