// Owns the buckets of the hash table. To grow, or to clear the passing bits that removals leave behind, it rehashes
// into a new array. It does so incrementally, a few buckets for each key inserted or removed, so that no call pays for
// the whole table.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/core/growing_array.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/engine/keys/index.hpp>

#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Moves all the keys that share one home bucket to the new array.
struct move_home {
  key_index index;

  EMBEDBAG_INLINE void operator()(std::int64_t item) const {
    const bucket_array& from = index.current;
    const std::int64_t home = index.moved + item;
    const key_bucket& later = from.buckets[smaller<std::int64_t>(home + 8, from.count - 1)];
    for (int slot = 0; slot < key_bucket::slots; ++slot) {
      prefetch_lines<1>(index.records + (load_shared(later.words[slot]) & from.row_mask));
    }
    key_bucket* bucket = from.buckets + home;
    for (std::uint32_t left = from.count; left > 0; --left, bucket = from.after(bucket)) {
      for (int slot = 0; slot < key_bucket::slots; ++slot) {
        const std::uint32_t row = load_shared(bucket->words[slot]) & from.row_mask;
        if (row == 0) continue;
        const std::uint64_t hash = key_index::hash_of(index.records[row].key);
        if (from.home_number(hash) != home) continue;
        store_shared(bucket->words[slot], 0U);
        index.next.link(hash, row);
      }
      if (bucket->words[key_bucket::slots] == 0) break;
    }
  }
};

/// Buckets for up to `room` keys, at a load factor of at most one half.
struct sized_buckets {
  growing_array<key_bucket> array;
  std::int64_t room = 0;

  static sized_buckets with_room(std::int64_t keys, const any_allocator& allocator = {}) {
    return {growing_array<key_bucket>(allocator, larger(ceil_div(2 * keys, key_bucket::slots), 1)), keys};
  }

  bucket_array view() const {
    return {array.data(), static_cast<std::uint32_t>(array.size()), (1U << bit_width(room + room / 16)) - 1};
  }
};

/// Growth by a quarter keeps an index under 32 bytes a key.
inline std::int64_t room_to_grow(std::int64_t keys, std::int64_t most) { return smaller(keys + keys / 4 + 16, most); }

class bucket_store {
 public:
  explicit bucket_store(const any_allocator& allocator) : current_{buckets(allocator, 1)}, next_{buckets(allocator)} {}

  key_index index(key_record* records) const { return {current_.view(), next_.view(), moved_, records}; }
  std::int64_t bytes() const { return current_.array.bytes() + next_.array.bytes(); }

  void count_removals(std::int64_t count) { removals_ += count; }

  /// Makes room to insert or remove `changed` keys, which takes the rows in use from `rows` to `needed`. `most` is the
  /// table's limit on rows.
  template <back_end Backend>
  void prepare(Backend& backend, key_record* records, std::int64_t rows, std::int64_t needed, std::int64_t most,
               std::int64_t changed) {
    const std::int64_t room = larger(current_.room, next_.room);
    if (needed > room || (removals_ > room && !is_moving())) {
      move_homes(backend, records, current_.array.size());
      next_ = sized_buckets::with_room(larger(larger(needed, room), room_to_grow(rows, most)), next_.array.allocator());
      removals_ = 0;
    }
    const std::int64_t homes = current_.array.size();
    move_homes(backend, records,
               homes <= most_homes_at_once ? homes : homes_per_key * larger(changed, needed - rows) + 64);
  }

  void copy_from(const bucket_store& other) {
    current_.array.copy_from(other.current_.array);
    next_.array.copy_from(other.next_.array);
    current_.room = other.current_.room;
    next_.room = other.next_.room;
    moved_ = other.moved_;
    removals_ = other.removals_;
  }

 private:
  using buckets = growing_array<key_bucket>;

  /// At this rate, a rehash ends before the old array exceeds its `room` by a sixteenth.
  static constexpr std::int64_t homes_per_key = 5;
  /// An array this small is rehashed in one step. That takes about a millisecond, and saves holding two arrays.
  static constexpr std::int64_t most_homes_at_once = 16384;

  bool is_moving() const { return next_.array.size() > 0; }

  template <back_end Backend>
  EMBEDBAG_APART void move_homes(Backend& backend, key_record* records, std::int64_t most) {
    if (!is_moving()) return;
    const std::int64_t count = smaller(most, current_.array.size() - moved_);
    primitives_of(backend).for_each(count, move_home{index(records)});
    moved_ += count;
    if (moved_ < current_.array.size()) return;
    primitives_of(backend).wait();
    current_ = std::exchange(next_, {buckets(next_.array.allocator())});
    moved_ = 0;
  }

  sized_buckets current_;
  sized_buckets next_;
  std::int64_t moved_ = 0;
  std::int64_t removals_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
