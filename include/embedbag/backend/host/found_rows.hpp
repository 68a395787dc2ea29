// The rows in which a back end's latest lookups found their keys, so that an update need not search for them again.
// They are only hints, which the update checks against the table. So no change to a table has to be reported here.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/buffer.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A ring, which holds about two batches until an update asks for an older one. A batch's name is a hash.
class found_rows {
 public:
  explicit found_rows(allocator_ref<memory::host> allocator) : allocator_(allocator) {}

  std::int64_t bytes() const {
    return ring_.size() * std::int64_t{sizeof(std::int32_t)} + batches_.size() * std::int64_t{sizeof(batch)};
  }

  /// Returns room for a batch's rows, which lasts until the next call of add() or find().
  std::int32_t* add(std::uint64_t name, std::int64_t size) {
    if (batches_.size() == 0) batches_ = buffer<batch>(most_batches, allocator_);
    if (2 * size >= ring_.size()) grow(2 * size);
    if (end_ % ring_.size() + size > ring_.size()) end_ += ring_.size() - end_ % ring_.size();
    batches_.data()[count_++ % most_batches] = {name, end_, size};
    end_ += size;
    return ring_.data() + (end_ - size) % ring_.size();
  }

  /// Returns the rows of the latest batch of this name and size, or null. If later ones have overwritten it, the ring
  /// grows, so that the next step finds it.
  const std::int32_t* find(std::uint64_t name, std::int64_t size) {
    if (ring_.size() == 0) return nullptr;
    std::int64_t since = 0;
    std::int64_t largest = 0;
    for (std::int64_t number = count_ - 1; number >= larger<std::int64_t>(count_ - most_batches, 0); --number) {
      const batch& kept = batches_.data()[number % most_batches];
      since += kept.size;
      largest = larger(largest, kept.size);
      if (kept.name != name || kept.size != size) continue;
      if (kept.start >= larger(end_ - ring_.size(), grown_at_)) return ring_.data() + kept.start % ring_.size();
      // A batch that does not fit before the ring's end leaves a gap there.
      const std::int64_t wanted = smaller(since + largest, most_growth * largest);
      if (wanted > ring_.size()) grow(wanted);
      break;
    }
    return nullptr;
  }

 private:
  struct batch {
    std::uint64_t name;
    std::int64_t start;  // counted through all the ring's turns
    std::int64_t size;
  };

  static constexpr std::int64_t most_batches = 256;
  /// In times the largest batch. Otherwise one long evaluation before an update would take much memory for good.
  static constexpr std::int64_t most_growth = 32;

  /// Leaves headroom, so that slightly larger batches need no new allocation.
  void grow(std::int64_t size) {
    ring_ = buffer<std::int32_t>(size + size / 8 + 1, allocator_);
    grown_at_ = end_;
  }

  allocator_ref<memory::host> allocator_;
  buffer<std::int32_t> ring_;
  buffer<batch> batches_;
  std::int64_t count_ = 0;
  std::int64_t end_ = 0;
  std::int64_t grown_at_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
