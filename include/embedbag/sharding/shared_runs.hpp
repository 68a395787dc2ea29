// The runs of replicated and column-sharded tables, whose rows are on several ranks. All ranks have the same ids for
// such a table, and so the same runs.
#pragma once

#include <embedbag/backend/copies.hpp>
#include <embedbag/engine/tables.hpp>
#include <embedbag/sharding/shards.hpp>

#include <cstdint>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <class Tables>
struct find_table_runs {
  Tables tables;
  id_runs runs;
  range* found;

  EMBEDBAG_INLINE void operator()(std::int64_t table) const { found[table] = runs_of_table(runs, tables[table]); }
};

struct run_digest {
  const std::int64_t* rows;
  std::int64_t first_stacked_row;

  EMBEDBAG_INLINE std::int64_t operator()(std::int64_t run) const {
    return static_cast<std::int64_t>(scramble(static_cast<std::uint64_t>(rows[run] - first_stacked_row)) >> 32U);
  }
};

/// Returns the range of runs for each table in the stack. The range is empty unless the table's sharding is `kind`.
template <back_end Backend, class Shards>
std::vector<range> runs_of_kind(call<Backend>& work, const Shards& placed, const table_stack& stack,
                                const id_runs& runs, sharding kind) {
  const auto tables = work.share(stack);
  auto* const found = work.template scratch<range>(tables.size());
  work.primitives.for_each(tables.size(), find_table_runs<shared_list<stacked_table>>{tables, runs, found});
  std::vector<range> spans = read_back(work.backend, found, tables.size());
  for (std::int64_t table = 0; range & span : spans) {
    if (placed.map(table++).kind != kind) span = {};
  }
  return spans;
}

/// Adds the ids of caller-supplied slices to a signature, since ranks that hold the same rows must pass the same ids.
template <back_end Backend, class Shards>
void sign_shared_runs(call<Backend>& work, const Shards& placed, const table_stack& stack, const id_runs& runs,
                      digest& all) {
  work.backend.synchronize();
  auto* const sums = work.template scratch<std::int64_t>(runs.capacity + 1);
  for (const sharding kind : {sharding::columns, sharding::replicated}) {
    for (std::int64_t table = 0; const range span : runs_of_kind(work, placed, stack, runs, kind)) {
      const std::int64_t first_stacked_row = stack[table++].first_stacked_row;
      all.add(span.size());
      if (span.size() == 0) continue;
      work.primitives.scan(span.size(), run_digest{runs.ids + span.begin, first_stacked_row}, sums);
      all.add(read_one(work.backend, sums + span.size()));
    }
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
