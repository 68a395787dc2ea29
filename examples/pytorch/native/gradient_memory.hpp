// The memory of sparse gradients, which a training loop frees and needs again at each step.
#pragma once

#include <bit>
#include <cstddef>
#include <map>
#include <mutex>

#include "tensors.hpp"

namespace embedbag_torch {

/// Keeps freed blocks. malloc would hand them back to the system, and faulting them in again doubles a backward pass.
class gradient_memory {
 public:
  /// It is never destroyed, since Python may free a tensor as late as it likes.
  static gradient_memory& shared() {
    static auto* const memory = new gradient_memory;
    return *memory;
  }

  void* allocate(std::size_t bytes, std::size_t /*alignment*/) {
    const std::scoped_lock lock(mutex_);
    if (const auto spare = spare_.extract(block_size(bytes))) return spare.mapped();
    // Each new block replaces a spare one, so there are never more blocks than were once in use together.
    if (!spare_.empty()) {
      const auto largest = spare_.extract(spare_.rbegin()->first);
      upstream_.deallocate(largest.mapped(), largest.key());
    }
    return upstream_.allocate(block_size(bytes));
  }

  void deallocate(void* block, std::size_t bytes, std::size_t /*alignment*/) {
    const std::scoped_lock lock(mutex_);
    spare_.emplace(block_size(bytes), block);
  }

 private:
  static std::size_t block_size(std::size_t bytes) { return std::bit_ceil(bytes); }

  eb::allocator_ref<> upstream_;
  std::mutex mutex_;
  std::multimap<std::size_t, void*> spare_;
};

}  // namespace embedbag_torch
