// The keys of a replica's dynamic table. A change is first planned, which may throw but changes nothing visible. It is
// then applied while readers concurrently look up other keys.
#pragma once

#include <embedbag/engine/keys/bucket_store.hpp>
#include <embedbag/live/served_array.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

using host_buckets = sized_buckets;

inline key_index index_over(const host_buckets& buckets, key_record* records, std::int64_t last_row) {
  return {.current = buckets.view(), .records = records, .last_row = static_cast<std::uint32_t>(last_row)};
}

/// Builds the hash table for the live records. Throws errc::bad_file if a key is repeated.
inline host_buckets buckets_for(key_record* records, std::int64_t last_row, std::int64_t room) {
  host_buckets buckets = host_buckets::with_room(room);
  const key_index index = index_over(buckets, records, last_row);
  for (std::int32_t row = 1; row <= last_row; ++row) {
    prefetch_lines<1>(index.home(key_index::hash_of(records[smaller(row + index_lookahead, last_row)].key)));
    if (!records[row].live()) continue;
    if (index.find(records[row].key) != 0) fail(errc::bad_file, {"id ", records[row].key, " is listed twice"});
    index.link(row);
  }
  return buckets;
}

inline key_record live_record(std::int64_t key) { return {key, key_record::usage(0, 1)}; }

struct served_key_change {
  std::vector<std::int32_t> leaving;
  std::vector<std::int64_t> arriving;  // as positions among the written keys
  std::vector<std::int32_t> rows;      // of all the written keys
  std::int64_t last_row = 0;
  /// A rebuilt hash table of the keys before the change. It is empty if the old one is still good enough.
  host_buckets buckets;
};

class served_keys {
 public:
  /// Key i gets row i + 1.
  served_keys(std::int64_t capacity, array_view<const std::int64_t> keys)
      : capacity_(capacity), last_row_(keys.size()), pages_(bytes_up_to(keys.size())) {
    for (std::int64_t item = 0; item < keys.size(); ++item) records()[item + 1] = live_record(keys[item]);
    buckets_ = buckets_for(records(), last_row_, room_to_grow(last_row_, capacity_));
  }

  key_index index() const { return index_over(buckets_, records(), last_row_); }

  /// The keys must be distinct. A removed key may already be absent, since a snapshot can contain changes made after
  /// its version.
  served_key_change plan(array_view<const std::int64_t> written, array_view<const std::int64_t> removed) {
    served_key_change change;
    for (const std::int32_t row : rows_of(removed)) {
      if (row != 0) change.leaving.push_back(row);
    }
    change.rows = rows_of(written);
    change.last_row = last_row_;
    // Rows are taken from the end of the free list, to which make() first appends the rows of removed keys.
    std::size_t free = free_rows_.size() + change.leaving.size();
    for (std::int64_t item = 0; item < written.size(); ++item) {
      std::int32_t& row = change.rows.data()[item];
      if (row != 0) continue;
      change.arriving.push_back(item);
      if (free == 0) {
        row = static_cast<std::int32_t>(++change.last_row);
      } else {
        --free;
        row = free < free_rows_.size() ? free_rows_[free] : change.leaving[free - free_rows_.size()];
      }
    }
    pages_.grow_to(bytes_up_to(change.last_row), bytes_up_to(last_row_));
    if (const std::size_t most = free_rows_.size() + change.leaving.size(); most > free_rows_.capacity())
      free_rows_.reserve(2 * most);
    // Removals leave passing bits behind, which lengthen the search for a missing key.
    if (change.last_row > buckets_.room || removals_ > buckets_.room)
      change.buckets = buckets_for(records(), last_row_, room_to_grow(change.last_row, capacity_));
    return change;
  }

  /// After this, index() is safe for readers that run concurrently with make(). `change` keeps the old buckets alive
  /// for earlier readers.
  void adopt(served_key_change& change) {
    last_row_ = change.last_row;
    if (change.buckets.array.size() == 0) return;
    std::swap(buckets_, change.buckets);
    removals_ = 0;
  }

  void make(const served_key_change& change, array_view<const std::int64_t> written) {
    const key_index keys = index();
    for (const std::int32_t row : change.leaving) {
      keys.unlink(row);
      keys.records[row].word = 0;
      free_rows_.push_back(row);
    }
    removals_ += std::ssize(change.leaving);
    for (const std::int64_t item : change.arriving) {
      const std::int32_t row = change.rows.data()[item];
      const key_record record = live_record(written[item]);
      store_shared(keys.records[row].key, record.key);
      keys.records[row].word = record.word;
      keys.link(row);
      if (!free_rows_.empty()) free_rows_.pop_back();
    }
  }

  void settle(bool was_adopted) { pages_.settle(was_adopted, bytes_up_to(last_row_)); }

 private:
  key_record* records() const { return reinterpret_cast<key_record*>(pages_.data()); }

  std::int64_t bytes_up_to(std::int64_t last_row) const {
    if (last_row > capacity_) fail(errc::bad_file, {"it would have more keys than its capacity of ", capacity_});
    return (last_row + 1) * std::int64_t{sizeof(key_record)};
  }

  /// Returns each key's row, or 0 for an absent key.
  std::vector<std::int32_t> rows_of(array_view<const std::int64_t> keys) const {
    const key_index known = index();
    const auto hash_ahead = [&](std::int64_t item) { return key_index::hash_of(keys[smaller(item, keys.size() - 1)]); };
    std::vector<std::int32_t> rows(static_cast<std::size_t>(keys.size()));
    for (std::int64_t item = 0; item < keys.size(); ++item) {
      prefetch_lines<1>(known.home(hash_ahead(item + 2 * index_lookahead)));
      prefetch_lines<1>(known.records + known.guess(hash_ahead(item + index_lookahead)));
      rows.data()[item] = known.find(keys[item]);
    }
    return rows;
  }

  std::int64_t capacity_;
  std::int64_t last_row_;
  served_array pages_;
  host_buckets buckets_;
  std::vector<std::int32_t> free_rows_;
  std::int64_t removals_ = 0;  // since the buckets were made
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
