// Keeps an optimizer's state in step with a dynamic table's rows. Lookups have no access to the optimizer, so they only
// leave key_record::has_state clear for a new key. The first update of that key then initialises its state.
#pragma once

#include <embedbag/core/prefetch.hpp>
#include <embedbag/engine/keys/dynamic_rows.hpp>
#include <embedbag/optimizer/core.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline std::uint64_t new_state_token() { return add_shared(whole_program::last_state_token, 1) + 1; }

/// An optimizer's state for one dynamic table. The width is zero for a stateless rule.
struct state_ref {
  growing_state* grown = nullptr;
  std::int64_t width = 0;

  /// Whether this is the state that the table's key_record::has_state flags refer to. Returns false if it is not in use
  /// yet, and throws if it belongs to other rows.
  bool is_of(const dynamic_rows& table, const fault_site& site = {}) const {
    if (width == 0 || grown->token == 0) return false;
    if (grown->token == table.store.state_token) return true;
    fail(located(site, {errc::bad_argument,
                        {"the optimizer's state is that of another dynamic table, or another optimizer has updated "
                         "this one since: reset() it"}}));
  }

  /// Checks the state and grows it. It may throw, but changes nothing visible.
  template <back_end Backend>
  void prepare(Backend& backend, const dynamic_rows& table, const fault_site& site = {}) const {
    is_of(table, site);
    grow(backend, table);
  }

  template <back_end Backend>
  void grow(Backend& backend, const dynamic_rows& table) const {
    if (width == 0 || grown->rows >= table.allocated_rows) return;
    grown->values.reserve(backend, element_count(table.allocated_rows, width), /*parts=*/INT64_MAX);
    grown->rows = table.allocated_rows;
  }

  /// Makes this the state that the table's key_record::has_state flags refer to. Call it before each write.
  template <back_end Backend>
  void adopt(Backend& backend, dynamic_rows& table) const {
    if (width == 0) return;
    if (grown->token == 0) {
      backend.synchronize();
      table.store.forget_all_state(backend);
      table.store.state_token = grown->token = new_state_token();
    }
    table.store.state_version = grown->version = new_state_token();
  }

  float* values() const { return width > 0 ? grown->values.data() : nullptr; }
};

/// Returns the state of a table, which must be dynamic and not frozen. With no optimizer, its width is zero.
inline state_ref state_for(const optimizer_core* optimizer, std::int64_t index) {
  if (optimizer == nullptr) return {};
  const optimized_table& table = optimizer->at(index);
  return {const_cast<growing_state*>(&table.grown), table.state_width()};
}

/// The rows of a table that a call is about to write, and their state. A static table has no records.
struct written_rows : stacked_table {
  key_record* records = nullptr;
  change_marks changes = {};
  float* state = nullptr;
  std::int64_t state_width = 0;
};

/// Marks each run's row as changed, and initialises its optimizer state if it has none.
struct ready_run {
  shared_list<written_rows> tables;
  id_runs runs;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t run) const {
    if (faults.any() || run >= *runs.count) return;
    const written_rows& table = tables[table_of_row(tables, runs.ids[run])];
    if (table.records == nullptr) return;
    const std::int64_t later = runs.ids[smaller(run + index_lookahead, *runs.count - 1)] - table.first_stacked_row;
    prefetch_lines<1>(table.records + smaller(later, table.rows - 1));

    const std::int64_t row = runs.ids[run] - table.first_stacked_row;
    key_record& record = table.records[row];
    if (table.state_width > 0 && !record.is(key_record::has_state)) {
      float* const state = table.state + row * table.state_width;
      for (std::int64_t index = 0; index < table.state_width; ++index) state[index] = table.state[index];
      record.word |= key_record::has_state;
    }
    if (!record.is(key_record::changed)) table.changes.mark(row);
    record.word |= key_record::changed;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
