// One table of a replica, of any layout. A delta's rows are first copied to just after the table's own rows. Readers
// find them there, through an overlay, while the same rows are written in place.
#pragma once

#include <embedbag/engine/keys/dynamic_rows.hpp>
#include <embedbag/io/format/row_stream.hpp>
#include <embedbag/live/served_keys.hpp>
#include <embedbag/model/schema.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A table's part of a published file. It borrows the file, from which the rows have yet to be read.
struct published_rows {
  std::vector<std::int64_t> ids = {};  // none in a snapshot of a static table
  std::optional<row_stream> rows = std::nullopt;
  std::vector<std::int64_t> removed = {};
  std::optional<std::vector<std::byte>> default_row = std::nullopt;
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
  served_rows(const table_spec& spec, std::int64_t row_bytes, published_rows snapshot)
      : static_rows_(checked_rows(spec)),
        row_bytes_(row_bytes),
        missing_row_(spec.dynamic ? missing_row_under(spec.dynamic->on_miss) : std::int32_t{skipped}),
        pages_(element_count(spec.dynamic ? std::ssize(snapshot.ids) + 1 : spec.rows, row_bytes)) {
    if (spec.dynamic) keys_.emplace(spec.rows, snapshot.ids);
    put_rows(keys_ ? 1 : 0, snapshot);
    put_default_row(0, snapshot);
  }

  const std::byte* data() const { return pages_.data(); }

  id_map map() const { return {keys_ ? keys_->index() : key_index{}, nullptr, own_rows(), missing_row_}; }

  /// Whether a delta would change nothing.
  bool has(const published_rows& delta) const {
    return delta.ids.empty() && delta.removed.empty() &&
           (!delta.default_row || std::equal(delta.default_row->begin(), delta.default_row->end(), data()));
  }

  /// Checks the delta and allocates for it. It may throw, but changes nothing visible. Either way, call settle() later.
  table_patch prepare(published_rows given) {
    table_patch patch = {.delta = std::move(given),
                         .change = {},
                         .entries = {key_record{}},
                         .entry_buckets = {},
                         .busy_rows = {},
                         .overlay = {}};
    published_rows& delta = patch.delta;
    const std::int64_t written = std::ssize(delta.ids);
    const std::int64_t entries = written + std::ssize(delta.removed);
    require_few_enough(entries);
    patch.entries.reserve(static_cast<std::size_t>(entries + 1));
    for (const std::vector<std::int64_t>* ids : {&delta.ids, &delta.removed}) {
      for (const std::int64_t id : *ids) patch.entries.push_back(live_record(id));
    }
    patch.entry_buckets = buckets_for(patch.entries.data(), entries, entries);

    patch.change = keys_ ? keys_->plan(delta.ids, delta.removed) : plan_static(delta.ids);
    patch.busy_rows = patch.change.rows;
    patch.busy_rows.insert(patch.busy_rows.end(), patch.change.leaving.begin(), patch.change.leaving.end());
    std::sort(patch.busy_rows.begin(), patch.busy_rows.end());

    const std::int64_t first_spare = patch.change.last_row + 1;
    require_few_enough(first_spare + written);
    pages_.grow_to((first_spare + written + 1) * row_bytes_, own_rows() * row_bytes_);
    put_rows(first_spare, delta);
    delta.rows.reset();  // The patch may outlive the file.
    put_default_row(first_spare + written, delta);
    patch.overlay = {index_over(patch.entry_buckets, patch.entries.data(), entries), static_cast<std::int32_t>(written),
                     patch.busy_rows};
    return patch;
  }

  /// Returns the id_map for readers that run concurrently with write(). Nothing can fail from here on.
  id_map adopt(table_patch& patch) {
    has_adopted_ = true;
    if (keys_) keys_->adopt(patch.change);
    id_map beside = map();
    beside.overlay = &patch.overlay;
    if (patch.delta.default_row)
      beside.missing_row = static_cast<std::int32_t>(own_rows() + std::ssize(patch.delta.ids));
    return beside;
  }

  void write(const table_patch& patch) {
    const std::int32_t* const rows = patch.change.rows.data();
    for (std::int64_t item = 0, count = std::ssize(patch.delta.ids); item < count; ++item) {
      prefetch(data() + rows[smaller(item + index_lookahead, count - 1)] * row_bytes_, row_bytes_);
      put(rows[item], data() + (own_rows() + item) * row_bytes_);
    }
    put_default_row(0, patch.delta);
    if (keys_) keys_->make(patch.change, patch.delta.ids);
  }

  /// Frees what prepare() allocated, once no reader has the overlay.
  void settle() {
    if (keys_) keys_->settle(has_adopted_);
    pages_.settle(std::exchange(has_adopted_, false), own_rows() * row_bytes_);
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

  served_key_change plan_static(array_view<const std::int64_t> ids) const {
    served_key_change change;
    change.last_row = static_rows_ - 1;
    change.rows.reserve(static_cast<std::size_t>(ids.size()));
    for (const std::int64_t id : ids) {
      if (id < 0 || id >= static_rows_) fail(errc::bad_file, {"id ", id, " is not among its ", static_rows_, " rows"});
      change.rows.push_back(static_cast<std::int32_t>(id));
    }
    return change;
  }

  void put(std::int64_t row, const std::byte* values) {
    copy_elements<memory::host, memory::host>(pages_.data() + row * row_bytes_, values, row_bytes_);
  }

  void put_default_row(std::int64_t row, const published_rows& from) {
    if (from.default_row) put(row, from.default_row->data());
  }

  void put_rows(std::int64_t first_row, published_rows& from) {
    if (from.rows) from.rows->read(pages_.data() + first_row * row_bytes_, from.rows->rows());
  }

  std::int64_t static_rows_;
  std::int64_t row_bytes_;
  std::int32_t missing_row_;
  served_array pages_;
  bool has_adopted_ = false;
  std::optional<served_keys> keys_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
