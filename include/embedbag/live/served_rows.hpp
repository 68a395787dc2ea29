// One table of a replica, of any layout. A delta's rows are first copied to just after the table's own rows. Readers
// find them there, through an overlay, while the same rows are written in place.
#pragma once

#include <embedbag/engine/keys/dynamic_rows.hpp>
#include <embedbag/live/served_keys.hpp>
#include <embedbag/model/schema.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A table's part of a published file. It borrows the file's bytes.
struct published_rows {
  stored_ids ids;  // none in a snapshot of a static table
  const std::byte* rows = nullptr;
  stored_ids removed = {};
  const std::byte* default_row = nullptr;
};

/// Everything needed to apply a delta to one table. The overlay points into it.
struct table_patch {
  published_rows delta;
  served_key_change change;  // For a static table, only `rows` and `last_row` are set.
  std::vector<key_record> entries;
  host_buckets entry_buckets;
  std::vector<std::int32_t> busy_rows;
  id_overlay overlay;
};

class served_rows {
 public:
  served_rows(const table_spec& spec, std::int64_t row_bytes, const published_rows& snapshot)
      : static_rows_(spec.rows),
        row_bytes_(row_bytes),
        missing_row_(spec.dynamic ? missing_row_under(spec.dynamic->on_miss) : std::int32_t{skipped}),
        pages_(element_count(2 * checked_rows(spec) + 2, row_bytes)) {
    if (spec.dynamic) keys_.emplace(spec.rows, snapshot.ids);
    const std::int64_t first = keys_ ? 1 : 0;
    pages_.grow_to(own_rows() * row_bytes_);
    put(first, snapshot.rows, own_rows() - first);
    put(0, snapshot.default_row, 1);
  }

  const std::byte* data() const { return pages_.data(); }

  id_map map() const { return {keys_ ? keys_->index() : key_index{}, nullptr, own_rows(), missing_row_}; }

  /// Whether a delta would change nothing.
  bool has(const published_rows& delta) const {
    return delta.ids.size == 0 && delta.removed.size == 0 &&
           (delta.default_row == nullptr ||
            std::memcmp(delta.default_row, data(), static_cast<std::size_t>(row_bytes_)) == 0);
  }

  /// Checks the delta and allocates for it. It may throw, but changes nothing visible.
  table_patch prepare(const published_rows& delta) {
    table_patch patch = {
        .delta = delta, .change = {}, .entries = {key_record{}}, .entry_buckets = {}, .busy_rows = {}, .overlay = {}};
    const std::int64_t entries = delta.ids.size + delta.removed.size;
    require_few_enough(entries);
    patch.entries.reserve(static_cast<std::size_t>(entries + 1));
    for (const stored_ids& ids : {delta.ids, delta.removed}) {
      for (std::int64_t item = 0; item < ids.size; ++item) patch.entries.push_back(live_record(ids[item]));
    }
    patch.entry_buckets = buckets_for(patch.entries.data(), entries, entries);

    patch.change = keys_ ? keys_->plan(delta.ids, delta.removed) : plan_static(delta.ids);
    patch.busy_rows = patch.change.rows;
    patch.busy_rows.insert(patch.busy_rows.end(), patch.change.leaving.begin(), patch.change.leaving.end());
    std::sort(patch.busy_rows.begin(), patch.busy_rows.end());

    const std::int64_t first_spare = patch.change.last_row + 1;
    require_few_enough(first_spare + delta.ids.size);
    pages_.grow_to((first_spare + delta.ids.size + 1) * row_bytes_);
    put(first_spare, delta.rows, delta.ids.size);
    put(first_spare + delta.ids.size, delta.default_row, 1);
    patch.overlay = {index_over(patch.entry_buckets, patch.entries.data(), entries),
                     static_cast<std::int32_t>(delta.ids.size), patch.busy_rows};
    return patch;
  }

  /// Returns the id_map for readers that run concurrently with write(). Nothing can fail from here on.
  id_map adopt(table_patch& patch) {
    if (keys_) keys_->adopt(patch.change);
    id_map beside = map();
    beside.overlay = &patch.overlay;
    if (patch.delta.default_row != nullptr)
      beside.missing_row = static_cast<std::int32_t>(own_rows() + patch.delta.ids.size);
    return beside;
  }

  void write(const table_patch& patch) {
    const std::int32_t* const rows = patch.change.rows.data();
    for (std::int64_t item = 0, count = patch.delta.ids.size; item < count; ++item) {
      prefetch(data() + rows[smaller(item + index_lookahead, count - 1)] * row_bytes_, row_bytes_);
      put(rows[item], data() + (own_rows() + item) * row_bytes_, 1);
    }
    put(0, patch.delta.default_row, 1);
    if (keys_) keys_->make(patch.change, patch.delta.ids);
  }

 private:
  std::int64_t own_rows() const { return keys_ ? std::int64_t{keys_->index().last_row} + 1 : static_rows_; }

  static std::int64_t checked_rows(const table_spec& spec) {
    if (spec.rows > max_dynamic_keys)
      fail(errc::too_large, {"it has ", spec.rows, " rows, and a replica's limit is ", max_dynamic_keys});
    return spec.rows;
  }

  /// Row numbers have 32 bits.
  static void require_few_enough(std::int64_t rows) {
    if (rows > max_dynamic_keys + max_dynamic_keys / 16)
      fail(errc::too_large, {"the delta has too many rows for so large a table: load a snapshot"});
  }

  served_key_change plan_static(stored_ids ids) const {
    served_key_change change;
    change.last_row = static_rows_ - 1;
    change.rows.reserve(static_cast<std::size_t>(ids.size));
    for (std::int64_t item = 0; item < ids.size; ++item) {
      if (ids[item] < 0 || ids[item] >= static_rows_)
        fail(errc::bad_file, {"id ", ids[item], " is not among its ", static_rows_, " rows"});
      change.rows.push_back(static_cast<std::int32_t>(ids[item]));
    }
    return change;
  }

  void put(std::int64_t first_row, const std::byte* rows, std::int64_t count) {
    if (rows != nullptr)
      copy_elements<memory::host, memory::host>(pages_.data() + first_row * row_bytes_, rows, count * row_bytes_);
  }

  std::int64_t static_rows_;
  std::int64_t row_bytes_;
  std::int32_t missing_row_;
  reserved_pages pages_;
  std::optional<served_keys> keys_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
