// Kernels over the key records of a dynamic table.
#pragma once

#include <embedbag/core/growing_array.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/engine/keys/index.hpp>
#include <embedbag/engine/keys/lists.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The rows to remove, and the distinct new keys to insert.
struct key_change {
  item_list leaving;
  const std::int64_t* keys = nullptr;
  item_list arriving = {};     // as positions in `keys`
  bool keeps_leaving = false;  // for take_evicted()
  // The rest is filled in by prepare().
  item_list leaving_saved = {};
  item_list leaving_published = {};
  std::int32_t* new_rows = nullptr;
};

struct row_is_live {
  const key_record* records;

  EMBEDBAG_INLINE bool operator()(std::int32_t row) const { return records[row].live(); }
};

struct row_is {
  const key_record* records;
  std::uint64_t flag;

  EMBEDBAG_INLINE bool operator()(std::int32_t row) const { return records[row].is(flag); }
};

struct key_of_row {
  const key_record* records;

  EMBEDBAG_INLINE std::int64_t operator()(std::int32_t row) const { return records[row].key; }
};

struct copy_key {
  const key_record* records;
  item_list rows;
  std::int64_t* keys;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const { keys[index] = records[rows[index]].key; }
};

/// The keys that have left a table since a checkpoint or a published version had them.
struct removed_keys {
  growing_array<std::int64_t> keys;
  std::int64_t count = 0;

  template <back_end Backend>
  void reserve(Backend& backend, item_list rows) {
    keys.reserve(backend, count + rows.size);
  }

  /// Call it before the rows are freed.
  template <back_end Backend>
  void add(Backend& backend, const key_record* records, item_list rows) {
    primitives_of(backend).for_each(rows.size, copy_key{records, rows, keys.data() + count});
    count += rows.size;
  }
};

struct forget_state {
  key_record* records;

  EMBEDBAG_INLINE void operator()(std::int64_t row) const { records[row].word &= ~key_record::has_state; }
};

/// Marks the changed rows as saved. The other rows are already in the last checkpoint.
struct note_saved {
  key_index index;

  EMBEDBAG_INLINE void operator()(std::int64_t group) const {
    index.changes.clear(group, [&](std::int64_t row) {
      if (row <= index.last_row && index.records[row].is(key_record::changed)) {
        index.records[row].word = (index.records[row].word & ~key_record::changed) | key_record::saved;
      }
    });
  }
};

struct link_row {
  key_index index;
  item_list rows;

  EMBEDBAG_INLINE void operator()(std::int64_t item) const {
    prefetch_ahead(item, rows.size, [&](std::int64_t later) EMBEDBAG_LAMBDA { index.prefetch_home_of(rows[later]); });
    index.link(rows[item]);
  }
};

struct free_row {
  key_index index;
  item_list rows;
  std::int32_t* freed;
  key_record* kept;  // or null

  EMBEDBAG_INLINE void operator()(std::int64_t item) const {
    prefetch_ahead(item, rows.size, [&](std::int64_t later) EMBEDBAG_LAMBDA { index.prefetch_home_of(rows[later]); });
    index.unlink(rows[item]);
    if (kept != nullptr) kept[item] = index.records[rows[item]];
    index.records[rows[item]].word = 0;
    freed[item] = rows[item];
  }
};

/// Assigns rows to new keys: free rows first, starting with the most recently freed, and then rows never used before.
struct take_row {
  key_index index;
  key_change change;
  item_list free_rows;
  std::int64_t first_unused;
  std::uint64_t usage;

  EMBEDBAG_INLINE void operator()(std::int64_t item) const {
    const std::int64_t beyond = item - free_rows.size;
    const auto row = beyond < 0 ? free_rows[-1 - beyond] : static_cast<std::int32_t>(first_unused + beyond);
    index.records[row].key = change.keys[change.arriving[item]];
    index.change(row, usage);
    change.new_rows[item] = row;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
