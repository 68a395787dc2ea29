// Maps one table's ids to rows, for read-only calls.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/engine/keys/index.hpp>

#include <cstdint>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Redirects the ids of a delta while a replica writes their rows in place. Readers find copies of those rows after the
/// table's own rows.
struct id_overlay {
  /// Maps an id to an entry number. Entries 1 to `written` are written rows, and higher ones are removals.
  key_index entries;
  std::int32_t written = 0;
  /// The table's own rows that are being modified and must not be read, in ascending order.
  std::span<const std::int32_t> busy_rows = {};
};

struct id_map {
  key_index index = {};                 // with no records for a static table
  const id_overlay* overlay = nullptr;  // only on the host
  std::int64_t own_rows = 0;
  /// The row that a missing key reads.
  std::int32_t missing_row = skipped;
  std::uint64_t* total_misses = nullptr;  // or null

  EMBEDBAG_INLINE bool has_keys() const { return index.records != nullptr; }
  EMBEDBAG_INLINE bool ids_are_rows() const { return !has_keys() && overlay == nullptr; }

  /// Returns an id's row, or `skipped` if it has none. It does not prefetch, so batches use faster paths.
  EMBEDBAG_INLINE std::int64_t find(std::int64_t id) const {
    if (const std::int32_t entry = overlay != nullptr ? overlay->entries.find(id) : 0; entry != 0)
      return entry <= overlay->written ? own_rows + entry - 1 : skipped;
    if (!has_keys()) return row_test{own_rows, skipped}(id) ? id : skipped;
    const std::int32_t row = index.find(id);
    return row != 0 ? row : skipped;
  }

  /// The inverse of find(), for a row that is not busy. Returns false if no id has the row.
  bool find_id(std::int64_t row, std::int64_t& id) const {
    if (row >= own_rows) {
      id = overlay->entries.records[row - own_rows + 1].key;
      return true;
    }
    id = has_keys() ? index.records[row].key : row;
    return !has_keys() || index.records[row].live();
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
