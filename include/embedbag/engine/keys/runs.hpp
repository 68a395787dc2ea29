// Puts the runs of dynamic tables in the order of their keys.
#pragma once

#include <embedbag/engine/keys/lists.hpp>
#include <embedbag/engine/tables.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Maps a run to its table. Numbers past the last run, and all numbers after a fault, sort after every table.
struct table_of_run {
  shared_list<stacked_table> tables;
  id_runs runs;
  fault_reporter faults;

  EMBEDBAG_INLINE std::int64_t operator()(std::int32_t run) const {
    return run < *runs.count && !faults.any() ? table_of_row(tables, runs.ids[run]) : tables.size();
  }
};

struct name_of_run {
  table_of_run table_of;

  EMBEDBAG_INLINE std::int64_t operator()(std::int32_t run) const {
    const std::int64_t index = table_of(run);
    if (index == table_of.tables.size()) return INT64_MAX;
    const stacked_table& table = table_of.tables[index];
    return table.names(table_of.runs.ids[run] - table.first_stacked_row);
  }
};

struct note_place {
  item_list order;
  std::int32_t* places;

  EMBEDBAG_INLINE void operator()(std::int64_t place) const { places[order[place]] = static_cast<std::int32_t>(place); }
};

/// Runs are in row order, which depends on the history of insertions. Returns the place of each in key order.
template <back_end Backend>
const std::int32_t* places_by_key(call<Backend>& work, const table_stack& stack, const id_runs& runs) {
  const table_of_run tables = {work.share(stack), runs, work.faults};
  // On a device, reading the run count would need a wait, so sort the greatest possible number of runs.
  const std::int64_t count = is_synchronous<Backend> ? *runs.count : smaller(runs.capacity, stack.rows());
  item_list order = sorted_by(work, {nullptr, count}, name_of_run{tables});
  if (stack.size() > 1) order = sorted_by(work, order, tables);
  auto* const places = work.template scratch<std::int32_t>(order.size);
  work.primitives.for_each(order.size, note_place{order, places});
  return places;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
