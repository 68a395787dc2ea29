// The lookup of one sample in a collection. Most of its bags have only a few ids, so a kernel call per bag would take
// as long as reading the rows. Instead, one kernel loops over all the features.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/pool_bag.hpp>
#include <embedbag/backend/host/tile_fold.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/pooling/any.hpp>

#include <cstdint>
#include <optional>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// What is known before a call about a pooled feature. The feature has at least one column.
struct sample_feature {
  any_rows table;
  pooling::any pooling;
  std::int64_t first_column;
  std::int64_t max_length;
  std::int64_t table_index;
  std::optional<std::int64_t> padding_id;  // kernels do not read it: their batch has it
};

struct sample_job {
  isa set;
  host_pooler pooler;
  const bag_arrays& bags;  // one bag for each feature
  const any_matrix& results;

  EMBEDBAG_APART bool pool_any_bag(const sample_feature& feature, range ids) const {
    const bag_divisor divisor = {pooler, feature.pooling};
    return pool_bag(pooler.policies(set, feature.table, feature.pooling.combines), feature.table,
                    needs_divisor(feature.pooling) ? &divisor : nullptr, bags, ids,
                    static_cast<char*>(results.data) + feature.first_column * results.element_bytes(), results.kind);
  }
};

template <row_layout Layout>
struct sample_kernel {
  using value = typename Layout::value_type;

  const sample_job& job;
  const sample_feature* features;

  /// Returns false on bad input, without reporting it.
  template <simd::team Team>
  EMBEDBAG_INLINE bool operator()(Team /*team*/) const {
    // Local copies, which no store can alias.
    const bag_arrays batch = job.bags;
    auto* const results = static_cast<value*>(job.results.data);
    const std::int64_t most_ids =
        !batch.weighted && job.results.kind == kind_of<value> ? host_tuning::short_bag_ids : -1;
    range ids = {0, batch.start(0)};
    if (ids.end < 0) return false;
    for (std::int64_t index = 0; index < batch.count; ++index) {
      const sample_feature& feature = features[index];
      ids = {ids.end, batch.start(index + 1)};
      if (ids.end < ids.begin || ids.end > batch.ids.size || ids.size() > feature.max_length) return false;
      bool is_done = false;
      if constexpr (is_tuned<Team>) {
        if (ids.size() <= most_ids && feature.pooling.combines == combiner::add) {
          with_chosen_layout(
              view_as<const Layout>(feature.table), [&]<class Chosen>(const Chosen& /*table*/) EMBEDBAG_LAMBDA {
                is_done = add_short_bag<Team, Chosen>(feature, batch, ids, results,
                                                      std::make_integer_sequence<int, Team::tile_packs + 1>{});
              });
        }
      }
      if (!is_done && !job.pool_any_bag(feature, ids)) return false;
    }
    return true;
  }

 private:
  static constexpr tile_steps steps = tile_steps::doubling;

  /// Returns false if the row needs more than one tile, or if an id is bad.
  template <class Team, class Chosen, int... Packs>
  EMBEDBAG_INLINE bool add_short_bag(const sample_feature& feature, const bag_arrays& batch, range ids, value* results,
                                     std::integer_sequence<int, Packs...> /*sizes*/) const {
    const int packs = tile_sizes_on<Team, value, steps>.packs_of_whole_row(
        feature.table.dim, column_granule(column_bits<typename Chosen::layout_type>));
    bool is_done = false;
    (void)((packs == Packs && (is_done = add_in_tile<Team, Packs, Chosen>(feature, batch, ids, results), true)) || ...);
    return is_done;
  }

  template <class Team, int Packs, class Chosen>
  EMBEDBAG_INLINE bool add_in_tile([[maybe_unused]] const sample_feature& feature,
                                   [[maybe_unused]] const bag_arrays& batch, [[maybe_unused]] range ids,
                                   [[maybe_unused]] value* results) const {
    if constexpr (has_tile<Team>(Packs, steps)) {
      using fold_type = tile_fold<Chosen, combiner::add, Team, Packs, steps>;
      const fold_type fold(row_slice::of(feature.table, sizeof(typename Layout::storage_type)));
      typename fold_type::sums bag;
      std::int64_t counted = ids.size();
      for (std::int64_t position = ids.begin; position < ids.end; ++position) {
        const std::int64_t id = batch.ids[position];
        if (batch.is_padding(id)) {
          --counted;
        } else if (fold.has_row(id)) [[likely]] {
          fold.add(bag, id, 1);
        } else {
          return false;
        }
      }
      fold.finish(bag);
      if (internals(feature.pooling).divides())
        bag.divide(divisor_of<value>(feature.pooling, unweighted_totals(counted)));
      fold.columns().store(results + feature.first_column, bag.packs);
    }
    return has_tile<Team>(Packs, steps);
  }
};

/// Returns false on bad input, without reporting it.
template <row_layout Layout>
struct pool_sample {
  static bool run(const sample_job& job, const sample_feature* features) {
    return run_kernel<bool>(job.set, sample_kernel<Layout>{job, features});
  }
};

using sample_pooler = bool (*)(const sample_job&, const sample_feature*);

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
