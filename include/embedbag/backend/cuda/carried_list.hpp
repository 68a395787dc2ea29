// How a primitive's list reaches its kernel.
#pragma once

#include <embedbag/backend/list.hpp>

#include <concepts>
#include <cstdint>
#include <new>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A list of one item travels among the kernel's arguments. Any other has been uploaded.
template <class T>
class carried_list {
 public:
  /// A kernel that needs only the items' base class is then compiled once for all kinds of item.
  template <std::derived_from<T> Item>
  explicit carried_list(const shared_list<Item>& list)
      : items_(reinterpret_cast<const char*>(static_cast<const T*>(list.items))),
        pitch_(sizeof(Item)),
        count_(list.count) {
    if (count_ == 1) ::new (&only_) T(list.peek(0));
  }

  EMBEDBAG_INLINE std::int64_t size() const { return count_; }
  EMBEDBAG_INLINE const T& operator[](std::int64_t index) const {
    return count_ == 1 ? only_ : *reinterpret_cast<const T*>(items_ + index * pitch_);
  }

 private:
  const char* items_;
  std::int64_t pitch_;
  std::int64_t count_;
  union {
    T only_;
  };
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
