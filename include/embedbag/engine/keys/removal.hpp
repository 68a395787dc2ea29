// Frees a dynamic table's unused memory.
#pragma once

#include <embedbag/engine/keys/entries.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct copy_word {
  const key_record* from;
  item_list rows;
  key_index to;

  EMBEDBAG_INLINE void operator()(std::int64_t item) const {
    to.records[item].word = from[rows[item]].word;
    if (to.records[item].is(key_record::changed)) to.changes.mark(item);
  }
};

/// Selects row 0 and every row that has a key.
struct row_is_kept {
  const key_record* records;

  EMBEDBAG_INLINE bool operator()(std::int32_t row) const { return row == 0 || records[row].live(); }
};

template <back_end Backend>
void compact_table<Backend>::run(Backend& backend, const table_with_state& compacted) {
  const state_ref state = checked_state(compacted);
  dynamic_rows& table = sole_dynamic(compacted.table);
  key_store& store = table.store;
  store.require_none_evicted();
  if (state.width == 0 && store.state_token != 0) {
    fail(errc::bad_argument, {"an optimizer has state for this table's rows, which must move with them: pass it too"});
  }
  const bool has_state = state.is_of(table);

  const temporary_scratch freed_after(backend);
  call work(backend);
  const key_record* const records = store.index().records;
  const item_list rows = selected(work, store.rows(), row_is_kept{records});
  auto* const keys = work.template scratch<std::int64_t>(rows.size);
  work.primitives.for_each(rows.size, copy_key{records, rows, keys});
  key_change change = {.leaving = {}, .keys = keys, .arriving = {nullptr, store.size(), 1}};
  key_rows packed(store.capacity(), store.options, store.allocator());
  packed.prepare(work, change);
  growing_array<std::byte> elements(store.allocator(), element_count(rows.size, table.form.row_bytes()));
  growing_array<float> floats(state.width > 0 ? state.grown->values.allocator() : store.allocator(),
                              element_count(rows.size, state.width));

  key_log published = store.published.renumbered(backend, rows);
  packed.make(backend, change, 0);
  packed.note_all_saved(backend);
  work.primitives.for_each(rows.size, copy_word{records, rows, packed.index()});
  packed.refresh_usage(backend, packed.rows());
  gather_rows(backend, table.stored_rows(), rows, elements.data());
  gather_state(backend, table, state, rows, floats.data());
  backend.synchronize();

  static_cast<key_rows&>(store) = std::move(packed);
  store.published = std::move(published);
  table.elements = std::move(elements);
  table.allocated_rows = rows.size;
  store.state_version = new_state_token();
  if (state.width > 0) *state.grown = {std::move(floats), rows.size, state.grown->token, store.state_version};
  // Any other optimizer's state no longer matches the row numbers.
  if (!has_state) store.state_token = 0;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
