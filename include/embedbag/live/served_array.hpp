// An array of a replica, which grows while other threads read it.
#pragma once

#include <embedbag/core/reserved_pages.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// It reserves addresses for half as much again as it holds. To grow beyond those it moves, and the old array stays
/// readable until settle().
class served_array {
 public:
  explicit served_array(std::int64_t bytes) : shown_(with_room(bytes)) {}

  std::byte* data() const { return (moved_ ? moved_ : shown_)->data(); }

  /// If it moves, only the first `used` bytes move with it. Call it at most once before each settle().
  void grow_to(std::int64_t bytes, std::int64_t used) {
    if (bytes <= shown_->capacity()) return shown_->grow_to(bytes);
    moved_ = with_room(bytes);
    copy_elements<memory::host, memory::host>(moved_->data(), shown_->data(), used);
  }

  /// Frees the array that readers no longer have, and most of the memory after the first `used` bytes.
  void settle(bool readers_have_moved, std::int64_t used) {
    if (moved_ && readers_have_moved) shown_.swap(moved_);
    moved_.reset();
    // A steady flow of small deltas then needs no new pages.
    shown_->shrink_to(used + used / 16 + (std::int64_t{1} << 18));
  }

 private:
  static std::unique_ptr<reserved_pages> with_room(std::int64_t bytes) {
    auto made = std::make_unique<reserved_pages>(bytes + smaller(bytes / 2, most_elements));
    made->grow_to(bytes);
    return made;
  }

  std::unique_ptr<reserved_pages> shown_;
  std::unique_ptr<reserved_pages> moved_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
