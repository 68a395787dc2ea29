// From features to runs of equal ids: the first half of every backward pass.
#pragma once

#include <embedbag/backend/tags.hpp>
#include <embedbag/core/trace.hpp>
#include <embedbag/ops/checks.hpp>
#include <embedbag/pooling/rules.hpp>

#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::detail {

/// Features that kernels can read, and what they come to together.
template <class Features>
struct placed_features {
  Features features;
  std::int64_t positions;
  std::int64_t segments;
  std::int64_t winner_rows;
  std::int64_t winner_dim;
  bool bags_cover_ids;
};

template <back_end Backend, class Described>
auto place(call<Backend>& work, const Described& described) {
  range positions;
  std::int64_t segments = 0;
  std::int64_t winner_rows = 0;
  std::int64_t winner_dim = 0;
  bool bags_cover_ids = true;
  const auto features = work.share(described.count, [&](std::int64_t index) {
    auto feature = described[index];
    if (!feature.shares_ids) positions = {positions.end, positions.end + feature.bags.ids.size};
    feature.first_position = positions.begin;
    feature.first_segment = std::exchange(segments, segments + feature.segments);
    feature.first_winner = winner_rows;
    if (picks_a_row(feature.pooling.combines)) {
      winner_rows += feature.segments;
      winner_dim = larger(winner_dim, feature.dim);
    }
    bags_cover_ids = bags_cover_ids && feature.bags.fixed;
    return feature;
  });
  require_groupable(larger(positions.end, winner_rows), "ids or bags in the batch");
  return placed_features<std::remove_const_t<decltype(features)>>{features,    positions.end, segments,
                                                                  winner_rows, winner_dim,    bags_cover_ids};
}

template <class T>
struct fill_with {
  T* values;
  T value;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const { values[index] = value; }
};

/// Checks each id and gives it its key.
struct key_positions {
  std::uint64_t* keys;
  std::uint64_t skip_key;
  fault_reporter faults;

  template <simd::team Team, class Feature>
  EMBEDBAG_INLINE void operator()(const Team& team, const Feature& feature, std::int64_t segment) const {
    if (faults.any_before(fault_kind::bad_id)) return;
    const range span = feature.positions(segment);
    // Copies, since a store to a key could otherwise be thought to change them.
    const index_array ids = feature.bags.ids;
    const row_test is_row = feature.test_for_rows();
    const std::int64_t first_key = feature.first_key;
    const std::int64_t first_trained = first_key == skipped ? feature.rows : std::int64_t{feature.has_default_row};
    std::uint64_t* const own_keys = keys + feature.first_position;
    for (std::int64_t position = span.begin + team.rank(); position < span.end; position += team.size()) {
      const std::int64_t id = ids[position];
      std::uint64_t key = skip_key;
      if (!is_row(id)) {
        feature.reject(position, id, faults);
      } else if (id >= first_trained) {
        key = static_cast<std::uint64_t>(first_key + id);
      }
      own_keys[position] = key;
    }
  }
};

/// Fills `keys`. Skipped positions get `key_count`, which is no row's.
template <back_end Backend, class Features>
void make_keys(call<Backend>& work, const placed_features<Features>& placed, std::int64_t key_count,
               std::uint64_t* keys) {
  const auto skip_key = static_cast<std::uint64_t>(key_count);
  work.backend.check_bags(placed.features, work.faults);
  work.stop_on_fault();
  if (!placed.bags_cover_ids) work.backend.for_each(placed.positions, fill_with<std::uint64_t>{keys, skip_key});
  work.backend.for_each_segment(placed.features, key_positions{keys, skip_key, work.faults});
  work.stop_on_fault();
}

/// After a fault that has not been reported yet the runs are in bounds, but mean nothing.
template <back_end Backend>
void group_by_key(call<Backend>& work, std::uint64_t* keys, std::int64_t key_count, id_runs runs) {
  const trace_scope scope(work.backend, "sort");
  work.backend.group(keys, {static_cast<std::uint64_t>(key_count), true}, runs);
}

/// The feature that looks each of some ids up alone, without reading a table.
template <back_end Backend, integer_array Ids>
auto ids_feature(const char* name, const Ids& ids, std::int64_t rows,
                 const bag_options<typename Backend::space_type>& options) {
  const bag_arrays batch =
      with_fixed_length(describe_bags(indices_in<typename Backend::space_type>(ids), {}, 0, options), 1);
  auto feature = sole_feature(no_table<float>{}, rows, 0, batch, {}, pooling::sum{});
  feature.site.ids_name = name;
  require(check_inputs(feature));
  return feature;
}

/// Whether a back end sorts these keys straight from the batch, with tags of any form.
template <back_end Backend>
bool takes_any_tags(std::int64_t key_count) {
  return groups_ids<Backend> && key_count <= std::int64_t{1} << 32;
}

/// Checks the offsets and ids, and returns their runs, in the call's scratch.
template <back_end Backend, class Features>
id_runs group_ids(call<Backend>& work, const placed_features<Features>& placed, std::int64_t key_count,
                  [[maybe_unused]] const id_tags& tags = {}) {
  const id_runs runs = work.scratch_runs(placed.positions);
  if constexpr (groups_ids<Backend>) {
    if (takes_any_tags<Backend>(key_count)) {
      work.backend.check_bags(placed.features, work.faults);
      work.stop_on_fault();
      const trace_scope scope(work.backend, "sort");
      work.backend.group_ids(placed.features, tags, runs, work.faults);
      work.stop_on_fault();
      return runs;
    }
  }
  auto* const keys = work.template scratch<std::uint64_t>(placed.positions);
  make_keys(work, placed, key_count, keys);
  group_by_key(work, keys, key_count, runs);
  return runs;
}

/// The same for a lazy_list of features.
template <back_end Backend, class Described>
id_runs distinct_ids(call<Backend>& work, const Described& described, std::int64_t key_count) {
  return group_ids(work, place(work, described), key_count);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
