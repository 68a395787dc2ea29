// The hash table from keys to rows, as kernels see it.
//
// A slot has 4 bytes: a row number in the low bits, and a tag from the key's hash in the rest. The key itself is in the
// row's record, beside its usage, so no key value is reserved to mean "empty". Rows count from 1, and row 0 is the
// default row. Threads race for slots, so the slot that a key gets varies, but no result depends on it.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/atomic.hpp>
#include <embedbag/core/config.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/engine/keys/change_marks.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A key, and one word that packs its flags, the time of its last use, and its use count. A free row's word is zero.
struct alignas(16) key_record {
  std::int64_t key;
  std::uint64_t word;

  static constexpr unsigned use_bits = 24;
  static constexpr unsigned time_bits = 37;
  static constexpr std::int64_t most_uses = (std::int64_t{1} << use_bits) - 1;
  static constexpr std::int64_t latest_time = (std::int64_t{1} << time_bits) - 1;

  static constexpr std::uint64_t changed = std::uint64_t{1} << 61U;    // since the last checkpoint
  static constexpr std::uint64_t saved = std::uint64_t{1} << 62U;      // the key is in the last checkpoint
  static constexpr std::uint64_t has_state = std::uint64_t{1} << 63U;  // the row's optimizer state is this key's
  static constexpr std::uint64_t flags = changed | saved | has_state;

  EMBEDBAG_INLINE static std::uint64_t usage(std::int64_t last_used, std::int64_t uses) {
    return static_cast<std::uint64_t>(last_used) << use_bits | static_cast<std::uint64_t>(uses);
  }

  EMBEDBAG_INLINE bool live() const { return word != 0; }
  EMBEDBAG_INLINE bool is(std::uint64_t flag) const { return (word & flag) != 0; }
  EMBEDBAG_INLINE std::int64_t uses() const { return static_cast<std::int64_t>(word & std::uint64_t{most_uses}); }
  EMBEDBAG_INLINE std::int64_t last_used() const { return static_cast<std::int64_t>((word & ~flags) >> use_bits); }

  EMBEDBAG_INLINE std::uint64_t after_use(std::int64_t now) const {
    return (word & flags) | changed | usage(now, smaller(uses() + 1, most_uses));
  }

  /// Records a use by call `now`, unless it has one already. Returns whether the row was already marked as changed.
  EMBEDBAG_INLINE bool use_once(std::int64_t now, std::uint64_t& unused) {
    const key_record seen = {0, load_shared(word)};
    // Threads that race here all write the same word. A repeat writes to `unused`, since a branch could not be
    // predicted, and a hot key's cache line should stay shared.
    store_shared(*opaque(seen.last_used() == now ? &unused : &word), seen.after_use(now));
    return seen.is(changed);
  }

  /// Like use_once(), but counts each of at most `most_repeats` occurrences.
  EMBEDBAG_INLINE bool use_again(std::int64_t now, std::int64_t most_repeats) {
    while (true) {
      const key_record seen = {0, load_shared(word)};
      const std::uint64_t used = seen.after_use(now);
      if (used == seen.word + 1 && seen.uses() + most_repeats <= most_uses) {
        // The count cannot overflow, so the threads that share a hot key need not retry.
        add_shared(word, 1);
      } else if (used != seen.word && !replace_shared(word, seen.word, used)) {
        continue;
      }
      return seen.is(changed);
    }
  }
};

/// When a key finds the slots full and goes on to the next bucket, it sets a "passing bit", chosen by its hash, in the
/// last word. So a search can stop without finding an empty slot, and a removal needs no tombstone.
struct alignas(32) key_bucket {
  static constexpr int slots = 7;

  std::uint32_t words[slots + 1];

  EMBEDBAG_INLINE static std::uint32_t passing_bit(std::uint64_t hash) { return 1U << (hash & 31U); }
  EMBEDBAG_INLINE bool was_passed(std::uint64_t hash) const {
    return (load_in_order(words[slots]) & passing_bit(hash)) != 0;
  }
};

/// An array of buckets, in hash order. A key's "home" is the first bucket that a search probes.
struct bucket_array {
  key_bucket* buckets = nullptr;
  std::uint32_t count = 0;
  std::uint32_t row_mask = 0;

  EMBEDBAG_INLINE std::int64_t home_number(std::uint64_t hash) const {
    return static_cast<std::int64_t>((hash >> 32U) * count >> 32U);
  }
  EMBEDBAG_INLINE key_bucket* home(std::uint64_t hash) const { return buckets + home_number(hash); }
  EMBEDBAG_INLINE key_bucket* after(const key_bucket* bucket) const {
    const std::int64_t next = bucket - buckets + 1;
    return buckets + (next == count ? 0 : next);
  }

  EMBEDBAG_INLINE std::uint32_t tag_of(std::uint64_t hash) const {
    return static_cast<std::uint32_t>(hash) & ~row_mask;
  }

  /// Many threads may link or unlink at once, but none may call key_index::guess() meanwhile.
  EMBEDBAG_INLINE void link(std::uint64_t hash, std::uint32_t row) const {
    for (key_bucket* bucket = home(hash); !exchange(*bucket, 0, tag_of(hash) | row); bucket = after(bucket)) {
      set_shared_bits(bucket->words[key_bucket::slots], key_bucket::passing_bit(hash));
    }
  }

  EMBEDBAG_INLINE void unlink(std::uint64_t hash, std::uint32_t row) const {
    key_bucket* bucket = home(hash);
    while (!exchange(*bucket, tag_of(hash) | row, 0)) bucket = after(bucket);
  }

 private:
  EMBEDBAG_INLINE static bool exchange(key_bucket& bucket, std::uint32_t from, std::uint32_t to) {
    while (true) {
      // This finds the slot without a branch, which could not be predicted.
      int found = key_bucket::slots;
      EMBEDBAG_UNROLL
      for (int slot = key_bucket::slots - 1; slot >= 0; --slot)
        found = load_shared(bucket.words[slot]) == from ? slot : found;
      if (found == key_bucket::slots) return false;
      if (replace_shared(bucket.words[found], from, to)) return true;
    }
  }
};

/// During a rehash, the keys whose home in `current` is below `moved` are in `next`.
struct key_index {
  bucket_array current = {};
  bucket_array next = {};
  std::int64_t moved = 0;
  key_record* records = nullptr;
  std::uint32_t last_row = 0;
  change_marks changes = {};

  /// The constant separates this hash from one that assigns keys to shards, so that a shard's keys still spread evenly.
  EMBEDBAG_INLINE static std::uint64_t hash_of(std::int64_t key) {
    return scramble(static_cast<std::uint64_t>(key) + 0x632be59bd9b4e019U);
  }

  EMBEDBAG_INLINE const bucket_array& array_of(std::uint64_t hash) const {
    return moved > 0 && current.home_number(hash) < moved ? next : current;
  }
  EMBEDBAG_INLINE key_bucket* home(std::uint64_t hash) const { return array_of(hash).home(hash); }

  /// Returns a candidate row, which is nearly always right if the key is present, or 0 if it is not in the bucket.
  /// Confirm it with holds(). It is branch-free, and reads one bucket.
  EMBEDBAG_INLINE std::int32_t guess(std::uint64_t hash) const { return guess(hash, *home(hash)); }
  EMBEDBAG_INLINE std::int32_t guess(std::uint64_t hash, const key_bucket& bucket) const {
    const bucket_array& array = array_of(hash);
    std::uint32_t row = 0;
    for (const std::uint32_t word : bucket.words) row |= (word & ~array.row_mask) == array.tag_of(hash) ? word : 0;
    return static_cast<std::int32_t>(smaller(row & array.row_mask, last_row));
  }

  EMBEDBAG_INLINE void prefetch_matches(std::uint64_t hash, const key_bucket& bucket) const {
    const bucket_array& array = array_of(hash);
    for (int slot = 0; slot < key_bucket::slots; ++slot) {
      const std::uint32_t word = bucket.words[slot];
      if ((word & ~array.row_mask) == array.tag_of(hash)) prefetch_lines<1>(records + (word & array.row_mask));
    }
  }

  EMBEDBAG_INLINE bool holds(std::int32_t row, std::int64_t key) const {
    return records[row].key == key && records[row].live();
  }

  /// Returns the key's row, or 0 if it is absent. On the host, another thread may link and unlink other keys meanwhile.
  EMBEDBAG_INLINE std::int32_t find(std::int64_t key) const {
    const std::uint64_t hash = hash_of(key);
    const bucket_array& array = array_of(hash);
    key_bucket* bucket = array.home(hash);
    for (std::uint32_t left = array.count; left > 0; --left, bucket = array.after(bucket)) {
      for (int slot = 0; slot < key_bucket::slots; ++slot) {
        const std::uint32_t word = load_in_order(bucket->words[slot]);
        const auto row = static_cast<std::int32_t>(word & array.row_mask);
        if ((word & ~array.row_mask) == array.tag_of(hash) && row != 0 && load_in_order(records[row].key) == key)
          return row;
      }
      if (!bucket->was_passed(hash)) break;
    }
    return 0;
  }

  EMBEDBAG_INLINE void prefetch_home_of(std::int32_t row) const { prefetch_lines<1>(home(hash_of(records[row].key))); }

  /// Inserts a row into the hash table. Its record must already hold the key.
  EMBEDBAG_INLINE void link(std::int32_t row) const {
    const std::uint64_t hash = hash_of(records[row].key);
    array_of(hash).link(hash, static_cast<std::uint32_t>(row));
  }

  EMBEDBAG_INLINE void unlink(std::int32_t row) const {
    const std::uint64_t hash = hash_of(records[row].key);
    array_of(hash).unlink(hash, static_cast<std::uint32_t>(row));
  }

  /// Sets a row's word, and marks the row as changed.
  EMBEDBAG_INLINE void change(std::int64_t row, std::uint64_t word) const {
    records[row].word = word | key_record::changed;
    changes.mark(row);
  }
};

/// The prefetch distance, in items, of a pass over keys or rows.
inline constexpr std::int64_t index_lookahead = 16;

/// Call it for each of a pass's `count` items. It calls prefetch(later item) in bursts, since an atomic operation
/// between two requests would keep their page walks from overlapping.
template <std::invocable<std::int64_t> Prefetch>
EMBEDBAG_INLINE void prefetch_ahead(std::int64_t item, std::int64_t count, const Prefetch& prefetch) {
  constexpr std::int64_t burst = 2 * index_lookahead;
  if (item % burst != 0) return;
  for (std::int64_t later = item + burst; later < smaller(item + 2 * burst, count); ++later) prefetch(later);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
