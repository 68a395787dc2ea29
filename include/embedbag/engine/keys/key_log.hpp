// A dynamic table's write log. It also records the removed keys, which replicas must drop.
#pragma once

#include <embedbag/engine/keys/record_passes.hpp>
#include <embedbag/engine/write_log.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct bit_is_clear {
  bit_is_set is_set;
  EMBEDBAG_INLINE bool operator()(std::int64_t bit) const { return !is_set(bit); }
};

/// Sets bit i of `to` if bit rows[i] of `from` is set.
struct move_bits {
  bit_is_set from;
  item_list rows;
  std::uint32_t* to;

  EMBEDBAG_INLINE void operator()(std::int64_t item) const {
    if (from(rows[item])) set_bit(to, item);
  }
};

struct key_log : write_log {
  /// A bit for each row whose key has not been published yet. Removing such a key is not logged, so `removed` stays
  /// smaller than the table however long it is until the next delta.
  growing_array<std::uint32_t> unpublished;
  removed_keys removed;

  explicit key_log(const any_allocator& allocator)
      : write_log(allocator), unpublished(allocator), removed{growing_array<std::int64_t>(allocator)} {}

  template <back_end Backend>
  void reserve(Backend& backend, std::int64_t rows) {
    unpublished.reserve(backend, words_for_bits(rows));
    write_log::reserve(backend, rows);
  }

  /// Allocates for a change after which the table has up to `rows` rows.
  template <back_end Backend>
  void prepare(call<Backend>& work, key_change& change, std::int64_t rows) {
    if (!is_kept()) return;
    reserve(work.backend, rows);
    change.leaving_published = selected(work, change.leaving, bit_is_clear{{unpublished.data()}});
    removed.reserve(work.backend, change.leaving_published);
  }

  template <back_end Backend>
  void note_arrived(Backend& backend, const key_change& change) {
    if (!is_kept()) return;
    primitives_of(backend).for_each(change.arriving.size, set_bits{unpublished.data(), change.new_rows});
    note_written(backend, this, change.new_rows, change.arriving.size);
  }

  /// Returns a copy of this log for a compacted table, whose row i is the current row rows[i].
  template <back_end Backend>
  key_log renumbered(Backend& backend, item_list rows) const {
    key_log made(words.allocator());
    if (!is_kept()) return made;
    made.reserve(backend, rows.size);
    made.removed.keys.copy_from(removed.keys);
    made.removed.count = removed.count;
    made.last = last;
    made.table = table;
    made.delta_layout = delta_layout;
    made.snapshot_layout = snapshot_layout;
    primitives_of(backend).for_each(rows.size, move_bits{{written}, rows, made.written});
    primitives_of(backend).for_each(rows.size, move_bits{{unpublished.data()}, rows, made.unpublished.data()});
    return made;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
