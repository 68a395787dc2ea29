// The scratch memory of a back end. It only grows, so repeating a call allocates nothing.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/memory.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A stack of reusable blocks: the n-th live array comes from the n-th block.
template <memory_space Space>
class scratch_stack {
 public:
  explicit scratch_stack(allocator_ref<Space> allocator = {}) : allocator_(allocator) {}
  scratch_stack(scratch_stack&& other) noexcept = default;
  /// Swaps the two stacks.
  scratch_stack& operator=(scratch_stack&& other) noexcept {
    std::swap(allocator_, other.allocator_);
    std::swap(blocks_, other.blocks_);
    std::swap(depth_, other.depth_);
    return *this;
  }

  EMBEDBAG_COLD ~scratch_stack() {
    for (std::int64_t index = 0; index < blocks_.size(); ++index) release(blocks_.data()[index]);
  }

  allocator_ref<Space> allocator() const { return allocator_; }

  /// The total size of all blocks.
  std::int64_t bytes() const {
    std::size_t total = 0;
    for (std::int64_t index = 0; index < blocks_.size(); ++index) total += blocks_.data()[index].bytes;
    return static_cast<std::int64_t>(total);
  }

  /// A frame's arrays are free for reuse once it is destroyed. Only the newest frame may take arrays.
  class frame {
   public:
    explicit frame(scratch_stack& stack) : stack_(stack), depth_(stack.depth_) {}
    frame(const frame&) = delete;
    frame& operator=(const frame&) = delete;
    ~frame() { stack_.depth_ = depth_; }

    /// Uninitialised.
    template <class T>
    T* take(std::int64_t count) {
      return static_cast<T*>(stack_.push(count, sizeof(T)));
    }

   private:
    scratch_stack& stack_;
    std::int64_t depth_;
  };

 private:
  struct block {
    void* data;
    std::size_t bytes;
    bool outgrown;
  };

  // Queued kernels and captured graphs may still use a device's outgrown block.
  static constexpr bool keeps_outgrown = !std::same_as<Space, memory::host>;

  EMBEDBAG_APART void* push(std::int64_t count, std::int64_t element_bytes) {
    const auto bytes = static_cast<std::size_t>(element_count(count, element_bytes));
    while (depth_ < blocks_.size() && blocks_.data()[depth_].outgrown) ++depth_;
    if (depth_ >= blocks_.size() || blocks_.data()[depth_].bytes < bytes) grow(bytes);
    return blocks_.data()[depth_++].data;
  }

  EMBEDBAG_COLD void grow(std::size_t bytes) {
    if (blocks_.size() < depth_ + 2 || last()->data != nullptr) lengthen();
    block* const top = blocks_.data() + depth_;
    if (bytes == 0) return;
    // Leave headroom, so that a slightly larger batch needs no new allocation.
    const std::size_t room = larger(bytes + bytes / 8, keeps_outgrown ? 2 * top->bytes : 0);
    if (keeps_outgrown && top->data != nullptr) {
      for (block* later = last(); later != top; --later) *later = *(later - 1);
      *top = {};
      top[1].outgrown = true;
    }
    release(std::exchange(*top, {}));
    *top = {allocator_.allocate(room), room, false};
  }

  block* last() { return blocks_.data() + blocks_.size() - 1; }

  void lengthen() {
    allocator_ref<memory::host> own;
    if constexpr (std::same_as<Space, memory::host>) own = allocator_;
    buffer<block> longer(2 * blocks_.size() + 16, own);
    copy_elements<memory::host, memory::host>(longer.data(), blocks_.data(), blocks_.size());
    blocks_ = std::move(longer);
  }

  void release(const block& used) const {
    if (used.data != nullptr) allocator_.deallocate(used.data, used.bytes);
  }

  allocator_ref<Space> allocator_;
  buffer<block> blocks_;
  std::int64_t depth_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
