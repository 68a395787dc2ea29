// Keeps an optimizer's state in step with a dynamic table's rows. Lookups have no access to the optimizer, so they only
// leave key_record::has_state clear for a new key. The first update of that key then starts from the state of row 0.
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

/// The rows of a table that a call is about to write. A static table has no records.
struct written_rows : stacked_table {
  key_record* records = nullptr;
  change_marks changes = {};
  /// key_record::has_state if the call writes optimizer state.
  std::uint64_t state_flag = 0;
  /// The same, but zero if the flag is still that of another optimizer.
  std::uint64_t trusted_flag = 0;
};

/// For one block of runs, notes which rows lack optimizer state. Unless it is a trial, it also marks them as written.
struct ready_runs {
  shared_list<written_rows> tables;
  id_runs runs;
  std::int64_t block_runs;
  bool* lacks_state;
  bool is_trial;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t block) const {
    if (faults.any()) return;
    const std::int64_t end = smaller((block + 1) * block_runs, *runs.count);
    for (std::int64_t run = block * block_runs; run < end;) {
      const written_rows table = tables[table_of_row(tables, runs.ids[run])];
      const std::int64_t table_end = partition_point(
          run + 1, end, [&](std::int64_t other) { return runs.ids[other] < table.first_stacked_row + table.rows; });
      if (table.records != nullptr) ready(table, {run, table_end});
      run = table_end;
    }
  }

 private:
  EMBEDBAG_INLINE void ready(const written_rows& table, range own) const {
    const std::int64_t* const ids = runs.ids;
    for (std::int64_t run = own.begin; run < own.end; ++run)
      prefetch_lines<1>(table.records + (ids[run] - table.first_stacked_row));
    for (std::int64_t run = own.begin; run < own.end; ++run) {
      const std::int64_t row = ids[run] - table.first_stacked_row;
      const key_record seen = table.records[row];
      lacks_state[run] = !seen.is(table.trusted_flag);
      if (is_trial) continue;
      if (!seen.is(key_record::changed)) table.changes.mark(row);
      table.records[row].word = seen.word | key_record::changed | table.state_flag;
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
