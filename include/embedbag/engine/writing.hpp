// The bookkeeping around a write of some rows: the logs for publishing, and a dynamic table's marks and optimizer
// state.
#pragma once

#include <embedbag/engine/grouping.hpp>
#include <embedbag/engine/keys/state.hpp>
#include <embedbag/engine/tables.hpp>
#include <embedbag/ops/mark_written.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct logged_table : stacked_table {
  std::uint32_t* written = nullptr;
};

/// Marks the rows of one block of runs. Runs ascend, so blocks can be cut at word boundaries and need no atomics.
struct note_runs {
  shared_list<logged_table> tables;
  id_runs runs;
  std::int64_t block_runs;
  fault_reporter faults;

  static constexpr bool is_scalar = true;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t block) const {
    if (faults.any() || team.rank() != 0) return;
    const std::int64_t end = start_of(block + 1);
    for (std::int64_t run = start_of(block); run < end;) {
      const logged_table table = tables[table_of_row(tables, runs.ids[run])];
      for (; run < end && runs.ids[run] < table.first_stacked_row + table.rows; ++run) {
        const auto row = static_cast<std::uint64_t>(runs.ids[run] - table.first_stacked_row);
        if (table.written != nullptr) table.written[row / 32] |= 1U << row % 32;
      }
    }
  }

 private:
  EMBEDBAG_INLINE std::int64_t start_of(std::int64_t block) const {
    std::int64_t run = smaller(block * block_runs, *runs.count);
    if (run == 0 || run == *runs.count) return run;
    const stacked_table& table = tables[table_of_row(tables, runs.ids[run - 1])];
    const std::int64_t word_end = smaller(((runs.ids[run - 1] - table.first_stacked_row) | 31) + 1, table.rows);
    while (run < *runs.count && runs.ids[run] < table.first_stacked_row + word_end) ++run;
    return run;
  }
};

/// The constructor may throw, and changes nothing. Call begin() just before the runs' rows and state are written. Every
/// row is known to have the key_record flags in `common_flags`, which may spare a pass over the records.
template <back_end Backend>
class pending_write {
 public:
  pending_write(call<Backend>& work, const table_list& tables, const table_stack& stack, const id_runs& runs,
                const optimizer_core* optimizer = nullptr, std::uint64_t common_flags = 0)
      // A device has a thread to spare for each word.
      : work_(work),
        tables_(tables),
        optimizer_(optimizer),
        note_{{}, runs, is_synchronous<Backend> ? 4096 : 1, work.faults} {
    bool any_logged = false;
    bool any_keys = false;
    for (std::int64_t index = 0; index < tables.size(); ++index) {
      const table_part part = tables[index];
      work.guard_graph(graphs_of(log_of(part.rows)), part.site);
      any_logged = any_logged || bits_of(index) != nullptr;
      any_keys = any_keys || part.takes_keys();
    }
    if (any_keys) {
      keyed_ = work.share(stack.size(), [&](std::int64_t index) { return prepare_keys(index, stack[index]); });
      lacks_state_ = work.template scratch<bool>(runs.capacity);
    }
    for (std::int64_t index = 0; index < keyed_.size(); ++index) {
      const written_rows& table = keyed_.peek(index);
      const std::uint64_t known = common_flags & (key_record::changed | table.trusted_flag);
      are_ready_ = are_ready_ && known == (key_record::changed | table.state_flag);
    }
    if (any_logged)
      note_.tables =
          work.share(stack.size(), [&](std::int64_t index) { return logged_table{stack[index], bits_of(index)}; });
  }

  /// As in stepped_table. It is filled by try_out() and by begin().
  const bool* lacks_state(std::int64_t table) const {
    return !are_ready_ && keyed_.peek(table).state_flag != 0 ? lacks_state_ : nullptr;
  }

  void try_out() const { ready(/*is_trial=*/true); }

  void begin() const {
    for (std::int64_t index = 0; index < keyed_.size(); ++index) {
      const table_part part = tables_[index];
      if (!part.takes_keys()) continue;
      state_for(optimizer_, index).adopt(work_.backend, *part.dynamic);
      part.dynamic->store.checkpoint.changed_since = true;
    }
    ready(/*is_trial=*/false);
    const id_runs& runs = note_.runs;
    if (note_.tables.size() > 0)
      work_.primitives.for_each_row(ceil_div(runs.capacity, note_.block_runs), note_.block_runs, note_);
  }

 private:
  void ready(bool is_trial) const {
    if (are_ready_) return;
    constexpr std::int64_t block = is_synchronous<Backend> ? 128 : 1;
    work_.primitives.for_each(ceil_div(note_.runs.capacity, block),
                              ready_runs{keyed_, note_.runs, block, lacks_state_, is_trial, work_.faults}, 2 * block);
  }

  std::uint32_t* bits_of(std::int64_t table) const {
    const write_log* const log = log_of(tables_[table].rows);
    return log != nullptr ? log->written : nullptr;
  }

  /// Grows the optimizer's state.
  written_rows prepare_keys(std::int64_t index, const stacked_table& stacked) const {
    const table_part part = tables_[index];
    if (!part.takes_keys()) return {stacked};
    const state_ref state = state_for(optimizer_, index);
    state.prepare(work_.backend, *part.dynamic, stacked.site);
    const key_index keys = part.dynamic->store.index();
    return {stacked, keys.records, keys.changes, state.width > 0 ? key_record::has_state : 0,
            state.is_of(*part.dynamic) ? key_record::has_state : 0};
  }

  call<Backend>& work_;
  const table_list& tables_;
  const optimizer_core* optimizer_;
  shared_list<written_rows> keyed_ = {};
  bool* lacks_state_ = nullptr;
  bool are_ready_ = true;
  note_runs note_;
};

/// Notes the rows of a lone table's runs.
template <back_end Backend>
void note_written(call<Backend>& work, const model_ref& model, const id_runs& runs) {
  const table_list tables(model);
  pending_write(work, tables, table_stack(work, tables), runs).begin();
}

template <back_end Backend>
void log_rows<Backend>::run(Backend& backend, const any_rows& table, const bag_arrays* ids) {
  require(check_table("the table", table));
  if (table.log == nullptr) {
    fail(errc::bad_argument, {"this view is not one that a collection gave, so no delta can have its rows: pass "
                              "model.table(name) or model.static_table(name)"});
  }
  if (ids == nullptr) return note_all_written(backend, log_of(table), table.rows);
  any_feature feature = ids_feature("ids", *ids, table.rows);
  call work(backend);
  note_written(work, {.sole = {table}}, distinct_ids(work, feature));
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
