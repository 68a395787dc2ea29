// Copies the rows to be published from a local model to the host. sharding/publishing.hpp has the same interface for a
// sharded model.
#pragma once

#include <embedbag/io/checkpoint/chain.hpp>
#include <embedbag/io/checkpoint/dynamic_saving.hpp>

#include <algorithm>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct gather_by_id {
  any_rows stored;
  id_map map;
  const std::int64_t* ids;
  std::byte* packed;

  static constexpr bool is_scalar = true;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t item) const {
    copy_row(team, static_cast<const std::byte*>(stored.data) + map.find(ids[item]) * stored.pitch(),
             packed + item * stored.row_bytes(), stored.row_bytes());
  }
};

/// The model is a collection or a mixed_collection.
template <back_end Backend>
class local_rows {
 public:
  local_rows(Backend& backend, const model_ref& model) : backend_(backend), model_(model) {}

  /// The shape of a table's rows.
  any_rows form(std::int64_t table) const { return model_.table(table).rows; }

  /// Prepares the write logs. Returns the version that all tables were last published as, or an empty mark if there is
  /// none.
  version_mark begin(bool is_snapshot) {
    require(check_tables("the table", model_));
    backend_.synchronize();
    version_mark last = log(0).last;
    for (std::int64_t table = 0; table < table_count_of(model_); ++table) {
      if (log(table).last != last || log(table).table != table) last = {};
      if (!is_snapshot) continue;
      with_keys(table, [&](auto& store) { store.published.reserve(backend_, store.rows().size); });
      log(table).reserve(backend_, stored(table).rows);
      if (!shape_of(model_, table).dynamic) log(table).reserve_lent(backend_, stored(table).rows);
    }
    return last;
  }

  schema described() const { return current_schema(model_); }

  /// Throws unless the replicas that follow this sequence can be expected to take a delta in this layout.
  void require_layout(std::string_view layout) const {
    if (layout == log(0).delta_layout || layout == log(0).snapshot_layout) return;
    fail(errc::bad_argument, {"this delta is in ", layout, ", but replicas follow ", log(0).delta_layout,
                              ": publish it in that layout, or publish a snapshot in ", layout, " first"});
  }

  std::uint64_t snapshot_id() const { return log(0).snapshot_id; }

  /// Runs a step in the process that writes the file, and returns its result.
  static std::uint64_t ask_writer(const std::function<std::uint64_t()>& step) { return step(); }

  /// Returns, in ascending order, the ids or keys of the rows written since the last delta. Without `only_written`,
  /// returns all the keys of a dynamic table.
  std::vector<std::int64_t> ids(std::int64_t table, bool only_written) const {
    std::vector<std::int64_t> found = only_written ? written_rows(table) : std::vector<std::int64_t>();
    with_keys(table, [&](const auto& store) {
      call work(backend_);
      const std::vector<std::int32_t> narrow(found.begin(), found.end());
      const item_list rows = rows_by_key(
          work, store, only_written ? item_list{upload(work, std::span(narrow)), std::ssize(narrow)} : store.rows());
      auto* const keys = work.template scratch<std::int64_t>(rows.size);
      work.primitives.for_each(rows.size, copy_key{store.index().records, rows, keys});
      found = read_back(backend_, keys, rows.size);
    });
    return found;
  }

  /// Returns, in ascending order, the keys that replicas may hold but the table no longer does.
  std::vector<std::int64_t> removed(std::int64_t table) const {
    std::vector<std::int64_t> gone;
    with_keys(table, [&](const auto& store) {
      call work(backend_);
      const auto keys = keys_gone(work, store, store.published.removed);
      gone = read_back(backend_, keys.data(), keys.size());
      gone.erase(std::unique(gone.begin(), gone.end()), gone.end());
    });
    return gone;
  }

  /// Returns the packed rows of `ids`, which must all be in the table.
  std::vector<std::byte> rows(std::int64_t table, std::span<const std::int64_t> ids) const {
    id_map map = {.own_rows = stored(table).rows};
    with_keys(table, [&](const auto& store) { map.index = store.index(); });
    return gather(table, map, ids);
  }

  std::vector<std::byte> default_row(std::int64_t table) const {
    constexpr std::int64_t first[] = {0};
    return gather(table, {.own_rows = 1}, first);
  }

  /// write(contents) writes to the destination that the user chose: a file, or bytes.
  template <class Write>
  static void deliver(file_contents contents, const Write& write) {
    write(std::move(contents));
  }

  /// Call it once the file is complete. A snapshot in an existing sequence keeps the logged changes for the next delta.
  void end(const version_mark& version, std::string_view layout, bool is_snapshot) {
    for (std::int64_t table = 0; table < table_count_of(model_); ++table) {
      write_log& own = log(table);
      const bool is_new = own.last != version;
      if (is_new) {
        fill_bits(backend_, own.written, own.words.size(), false);
        std::fill_n(own.lent_bits, own.lent_words.size(), 0);
        own.all_are_lent = 0;
        own.delta_layout = layout;
      }
      if (is_snapshot) {
        own.snapshot_layout = layout;
        own.snapshot_id = version.id;
      }
      with_keys(table, [&](auto& store) {
        fill_bits(backend_, store.published.unpublished.data(), store.published.unpublished.size(), false);
        if (is_new) store.published.removed.count = 0;
      });
      own.last = version;
      own.table = table;
    }
    backend_.synchronize();
  }

 private:
  any_rows stored(std::int64_t table) const { return table_list(model_)[table].rows; }
  write_log& log(std::int64_t table) const { return *log_of(stored(table)); }

  /// Calls function(key_store) if the table is dynamic.
  template <std::invocable<key_store&> Function>
  void with_keys(std::int64_t table, const Function& function) const {
    if (dynamic_rows* const dynamic = table_list(model_).dynamic(table)) function(dynamic->store);
  }

  std::vector<std::int64_t> written_rows(std::int64_t table) const {
    const std::int64_t rows = stored(table).rows;
    std::vector<std::int64_t> found;
    for (std::int64_t first = 0; std::uint32_t word : read_back(backend_, log(table).written, words_for_bits(rows))) {
      if (first < log(table).lent_bit_count)
        word |= log(table).all_are_lent != 0 ? ~0U : log(table).lent_bits[first / 32];
      for (; word != 0 && first + std::countr_zero(word) < rows; word &= word - 1)
        found.push_back(first + std::countr_zero(word));
      first += 32;
    }
    return found;
  }

  std::vector<std::byte> gather(std::int64_t table, const id_map& map, std::span<const std::int64_t> ids) const {
    const any_rows from = stored(table);
    call work(backend_);
    auto* const packed = work.template scratch<std::byte>(std::ssize(ids) * from.row_bytes());
    work.primitives.for_each_row(std::ssize(ids), from.row_size, gather_by_id{from, map, upload(work, ids), packed});
    return read_back(backend_, packed, std::ssize(ids) * from.row_bytes());
  }

  template <class T>
  static const T* upload(call<Backend>& work, std::span<const T> values) {
    T* const copy = work.template scratch<T>(std::ssize(values));
    copy_and_wait(work.backend, copy, values.data(), std::ssize(values));
    return copy;
  }

  Backend& backend_;
  model_ref model_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
