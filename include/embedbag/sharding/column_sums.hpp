// Sums over whole rows of which each rank has some columns. All ranks have the same ids for such a table, and so the
// same runs.
#pragma once

#include <embedbag/engine/renorm.hpp>
#include <embedbag/engine/targets.hpp>
#include <embedbag/sharding/sharded_collection.hpp>

#include <cstdint>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::detail {

template <class Tables>
struct find_table_runs {
  Tables tables;
  id_runs runs;
  range* found;

  EMBEDBAG_INLINE void operator()(std::int64_t table) const { found[table] = runs_of_table(runs, tables[table]); }
};

struct run_digest {
  const std::int64_t* keys;
  std::int64_t first_stacked_row;

  EMBEDBAG_INLINE std::int64_t operator()(std::int64_t run) const {
    return static_cast<std::int64_t>(scramble(static_cast<std::uint64_t>(keys[run] - first_stacked_row)) >> 32U);
  }
};

template <sharded_like Model>
bool has_column_shards(const Model& model) {
  for (std::int64_t table = 0; table < model.table_count(); ++table) {
    if (model.map(table).kind == sharding::columns) return true;
  }
  return false;
}

/// The runs of each table, if it is of this kind, and else none. `keys` is the lazy_list of the tables' stacked_table.
template <back_end Backend, sharded_like Model, class Keys>
std::vector<range> runs_of_kind(call<Backend>& work, const Model& model, const Keys& keys, const id_runs& runs,
                                sharding kind) {
  const auto tables = work.share(keys.size(), keys.make);
  auto* const found = work.template scratch<range>(tables.size());
  work.primitives.for_each(tables.size(), find_table_runs<shared_list<stacked_table>>{tables, runs, found});
  std::vector<range> spans = read_back(work.backend, found, tables.size());
  for (std::int64_t table = 0; range & span : spans) {
    if (model.map(table++).kind != kind) span = {};
  }
  return spans;
}

/// For slices that a caller has made, whose ids must be the same on all ranks that have the same rows.
template <back_end Backend, sharded_like Model, class Keys>
void sign_shared_runs(call<Backend>& work, const Model& model, const Keys& keys, const id_runs& runs, digest& all) {
  work.backend.synchronize();
  auto* const sums = work.template scratch<std::int64_t>(runs.capacity + 1);
  for (const sharding kind : {sharding::columns, sharding::replicated}) {
    for (std::int64_t table = 0; const range span : runs_of_kind(work, model, keys, runs, kind)) {
      const std::int64_t first_stacked_row = keys[table++].first_stacked_row;
      all.add(span.size());
      if (span.size() == 0) continue;
      work.primitives.scan(span.size(), run_digest{runs.ids + span.begin, first_stacked_row}, sums);
      all.add(read_back(work.backend, sums + span.size(), 1)[0]);
    }
  }
}

/// Collective. `by_run` has a value for each run; those of the given ones become sums over the ranks.
template <class T, back_end Backend, sharded_like Model>
void sum_runs_across_ranks(call<Backend>& work, const Model& model, const std::vector<range>& spans, T* by_run) {
  std::vector<array_view<T, typename Backend::space_type>> pieces;
  pieces.reserve(spans.size());
  for (const range span : spans) pieces.emplace_back(by_run + span.begin, span.size());
  sum_across_ranks(work, model.group(), pieces);
}

/// The power_sum() of some columns, which += extends to more.
struct partial_norm {
  double sum;
  double norm_type;

  partial_norm& operator+=(const partial_norm& other) {
    sum = norm_type == infinity<double>() ? simd::greater_of{}(sum, other.sum) : sum + other.sum;
    return *this;
  }
};

/// renorm_run in two passes: the first fills `norms`, and the second scales by them.
template <class Tables>
struct renorm_pass {
  Tables tables;
  id_runs runs;
  renorm_options options;
  partial_norm* norms;
  bool scales;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t run) const {
    if (run >= *runs.count) return;
    const auto& keyed = tables[table_of_row(tables, runs.ids[run])];
    const std::int64_t id = runs.ids[run] - keyed.first_stacked_row;
    if (scales) return scale_row(team, keyed.table, id, renorm_factor(norms[run].sum, options));
    const double sum = power_sum(team, keyed.table, id, options.norm_type);
    if (team.rank() == 0) norms[run] = {sum, options.norm_type};
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
