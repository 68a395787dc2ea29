// Exports and restores the full contents of a dynamic table.
#pragma once

#include <embedbag/engine/keys/insertion.hpp>
#include <embedbag/engine/keys/keys.hpp>
#include <embedbag/engine/keys/transfer.hpp>
#include <embedbag/engine/optimizer.hpp>
#include <embedbag/ops/entries.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Returns a table's optimizer state, after checking its shape.
inline state_ref checked_state(const table_with_state& given) {
  if (given.optimizer == nullptr) return {};
  const table_shape shape = shape_of(given.table, 0);
  const status match = outcome_of([&] {
    require_shape(*given.optimizer, given.index, shape);
    require_owner(*given.optimizer, given.index, identity_of(given.table, 0));
  });
  if (!match.ok() && given.optimizer->table_count() > 1) {
    fail(match.code(),
         {"after a collection's optimizer, pass the table's number, from schema().table_index(name). Here ",
          match.message()});
  }
  require(match);
  return state_for(given.optimizer, given.index);
}

/// An entry that has no optimizer state of its own gets that of row 0.
struct note_state_row {
  const key_record* records;
  item_list places;
  item_list rows;
  std::uint64_t state_flag;
  std::int32_t* state_rows;

  EMBEDBAG_INLINE void operator()(std::int64_t item) const {
    state_rows[item] = records[places[item]].is(state_flag) ? rows[item] : 0;
  }
};

template <back_end Backend>
void gather_entries<Backend>::run(Backend& backend, const table_with_state& from, entries_of which,
                                  const any_entries& entries) {
  const state_ref state = checked_state(from);
  dynamic_rows& table = sole_dynamic(from.table);
  key_store& store = table.store;
  const bool are_evicted = which == entries_of::evicted_keys;
  if (are_evicted && !store.options.keep_evicted)
    fail(errc::bad_argument, {"the table keeps no evicted entries: make it with keep_evicted"});
  const std::int64_t size = entries.keys.size();
  call work(backend);
  // An evicted entry's record is not at its row.
  const key_record* const records = are_evicted ? store.evicted_records() : store.index().records;
  const item_list places =
      are_evicted ? sorted_by(work, {nullptr, size}, key_of_row{records}) : rows_by_key(work, store, store.rows());
  const item_list rows = are_evicted ? picked(work, store.evicted_rows(), places) : places;
  if (state.width > 0) {
    auto* const with_state = work.template scratch<std::int32_t>(size);
    work.primitives.for_each(
        size, note_state_row{records, places, rows, state.is_of(table) ? key_record::has_state : 0, with_state});
    gather_rows(backend, state_rows(state.values(), 0, state.width), {with_state, size}, entries.state.data);
  }
  gather_rows(backend, table.stored_rows(), rows, entries.rows.data);
  work.primitives.for_each(size, copy_key{records, places, entries.keys.data()});
  work.primitives.for_each(size, gather_usage{records, places, entries.last_used.data(), entries.uses.data()});
  backend.synchronize();
  if (are_evicted) store.free_evicted(backend);
}

inline status check_entries(const any_entries& entries, std::int64_t dim, std::int64_t state_width) {
  const std::int64_t size = entries.keys.size();
  if (entries.last_used.size() != size || entries.uses.size() != size) {
    return {errc::bad_shape,
            {"there are ", size, " keys, but last_used has ", entries.last_used.size(), " values and uses has ",
             entries.uses.size()}};
  }
  if (entries.rows.rows != size || entries.rows.dim != dim) {
    return {errc::bad_shape,
            {"rows is ", entries.rows.rows, " by ", entries.rows.dim, ", but must be ", size, " by ", dim}};
  }
  return state_width == 0 ? status() : check_matrix("state", entries.state, size, state_width);
}

template <back_end Backend>
void scatter_entries<Backend>::run(Backend& backend, const table_with_state& to, const any_entries& entries) {
  const state_ref state = checked_state(to);
  dynamic_rows& table = sole_dynamic(to.table);
  key_store& store = table.store;
  const std::int64_t size = entries.keys.size();
  require(check_entries(entries, table.form.dim, state.width));
  require(
      check_usage(backend, {entries.last_used.data(), entries.uses.data(), entries.clock}, size, errc::bad_argument));

  const table_list tables(to.table);
  call work(backend);
  keyed_batch keyed(work, tables);
  const item_list positions =
      find_distinct(keyed, with_fixed_length({.ids = {entries.keys.data(), size}, .offsets = {}}, 1));
  auto* const written = work.template scratch<std::int32_t>(positions.size);
  key_insertion insertion(keyed, insertion_kind::restoration);
  state.prepare(backend, table);
  insertion.make();

  state.adopt(backend, table);
  store.clock = larger(store.clock, entries.clock);
  copy_rows(backend, {entries.rows, positions}, {table.stored_rows(), positions, keyed.rows()}, table.form.row_bytes());
  const any_rows floats = state_rows(state.values(), 0, state.width);
  copy_rows(backend, {as_rows(entries.state), positions}, {floats, positions, keyed.rows()}, floats.row_bytes());
  work.primitives.for_each(positions.size,
                           scatter_usage{store.index(), positions, keyed.rows(), entries.last_used.data(),
                                         entries.uses.data(), state.width > 0});
  work.primitives.for_each(positions.size, pick_item{{keyed.rows(), size}, positions, written});
  store.refresh_usage(backend, {written, positions.size});
  note_written(backend, &store.published, written, positions.size);
  backend.synchronize();
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
