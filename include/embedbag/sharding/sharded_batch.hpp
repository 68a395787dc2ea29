// One call's use of a batch's routes: its requests, with the call's matrices, and the small tables of the features that
// go by rows.
#pragma once

#include <embedbag/engine/targets.hpp>
#include <embedbag/sharding/batch_routes.hpp>
#include <embedbag/sharding/partial_bags.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct skip_missing {
  const bag_totals* found;
  const std::int64_t* slots;
  std::int64_t* kept;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    kept[index] = slots[index] != skipped && found[slots[index]].count == 0 ? skipped : slots[index];
  }
};

/// Constructing one is not a collective. Its arrays are in the call's scratch.
template <back_end Backend, class Shards>
class sharded_batch {
 public:
  using value = typename Shards::value_type;
  using space = typename Backend::space_type;

  /// A feature that reads a small local table of its own distinct rows.
  struct row_feature : any_feature {
    std::int64_t index;
    std::int64_t first_id;  // where its positions start among the caller's
    range slots;            // the positions that are in bags

    skip_missing missing;  // `found` is null unless missing keys must be skipped
  };

  /// The requests that carry the call's results or gradients.
  std::vector<valued_request> requests;
  /// For the backward pass of max or min: the rows to fetch first, to find out which row gets each gradient.
  std::vector<valued_request> winner_requests;
  std::vector<row_feature> row_features;
  std::int64_t row_count = 0;

  /// `given` must have been checked, and must have the bags that were routed.
  sharded_batch(call<Backend>& work, const Shards& placed, const batch_routes<space>& routed, const given_batch& given,
                batch_purpose purpose)
      : work_(work), shards_(placed), purpose_(purpose) {
    std::vector<std::int64_t> used;
    std::int64_t row_values = 0;  // of all the small tables
    for (std::int64_t index = 0; const feature_route& route : routed.routes) {
      if ((route.purposes & bit_of(purpose)) != 0) {
        used.push_back(index);
        if (route.goes_by_rows) row_values += room_for(route.query);
      }
      ++index;
    }
    if (purpose == batch_purpose::renorm) row_values = 0;
    value* next_rows = work.template scratch<value>(row_values);
    for (const std::int64_t index : used) {
      const feature_route& route = routed.routes[index];
      const feature_base described = given.describe(route.feature);
      valued_request& query = requests.emplace_back(valued(routed.ids.counted(index), route.query.pooling, described));
      if (!route.goes_by_rows) {
        query.matrix = described.matrix;
        query.segments = described.bags.count;
      } else if (purpose != batch_purpose::renorm) {
        add_row_feature(query, route.query, described, std::exchange(next_rows, next_rows + room_for(route.query)));
      }
    }
  }

  /// Call it after the rows have been fetched.
  void skip_missing_keys() {
    for (const row_feature& made : row_features) {
      if (made.missing.found != nullptr) work_.primitives.for_each(made.slots.size(), made.missing);
    }
  }

  /// The features that go by rows, with no allocation.
  list_ref<any_feature> row_feature_list() const {
    return {row_features.data(), std::ssize(row_features), [](const void* first, std::int64_t index) -> any_feature {
              return static_cast<const row_feature*>(first)[index];
            }};
  }

  /// Overwrites the small table of each feature that goes by rows with its gradient.
  void sum_row_gradients(const gradient_kernels<Backend>& kernels, dense_kernel<Backend> into_dense) {
    if (row_features.empty()) return;
    const feature_list features =
        work_.list(std::ssize(row_features), [&](std::int64_t index) { return row_feature_list()[index]; });
    const any_gradients gradients = gradients_of(work_, features, row_count, kernels);
    const trace_scope scope(work_.backend, "reduce");
    const auto small_table = [&](std::int64_t index) {
      const any_feature& feature = features[index];
      return dense_place{{feature.first_stacked_row, feature.rows, feature.dim}, feature.table.data, feature.dim};
    };
    into_dense(work_, gradients, work_.list(features.size(), small_table), dense_start::zeros);
  }

 private:
  /// The number of values in a feature's small table, rounded up to whole cache lines.
  static std::int64_t room_for(const slotted_feature& feature) {
    return ceil_div(element_count(feature.distinct.count, feature.dim), 16) * 16;
  }

  valued_request valued(const request& routed, const pooling::any& pooling, const feature_base& described) {
    valued_request query = {routed};
    query.site = described.site;
    if (!writes(purpose_) && query.map.same_batch && !query.map.split_output) query.value_ranks = query.map.holders();
    // A load can give a table other options than the schema's.
    query.asks_found = query.keyed &&
                       shards_.local->dynamic_table(query.table_index).options().on_miss == missing_key::skip &&
                       needs_divisor(pooling) && purpose_ != batch_purpose::renorm;
    if (query.asks_found) query.found = work_.template scratch<bag_totals>(query.segments);
    return query;
  }

  /// Sets the matrix that receives a feature's rows, and adds a feature that reads that matrix as its table.
  void add_row_feature(valued_request& singles, const slotted_feature& slotted, const feature_base& described,
                       value* room) {
    if (described.form == segment_form::per_id_from_first && described.segments != slotted.span.size())
      fail(describe({fault_kind::output_rows, described.site, 0, described.segments, slotted.span.size()}));
    const matrix_view<value, space> rows(room, slotted.distinct.count, slotted.dim);
    singles.matrix = any_matrix::of(rows);
    const range slots = {slotted.span.begin - slotted.first_id, slotted.span.end - slotted.first_id};
    row_feature made = {{described, as_rows(singles.matrix), slotted.pooling},
                        described.site.index,
                        slotted.first_id,
                        slots,
                        {singles.found, slotted.slots + slots.begin, nullptr}};
    made.bags = slotted.slot_bags();
    made.bags.count = described.bags.count;
    if (singles.asks_found) {
      made.missing.kept = work_.template scratch<std::int64_t>(slots.end) + slots.begin;
      made.bags.ids.data = made.missing.kept - slots.begin;
    }
    made.rows = rows.rows();
    made.first_stacked_row = std::exchange(row_count, row_count + rows.rows());
    made.shares_ids = false;
    row_features.push_back(made);
    if (picks_a_row(slotted.pooling.combines) && writes(purpose_)) {
      winner_requests.push_back(singles);
      singles.asks_found = false;
    }
  }

  call<Backend>& work_;
  const Shards& shards_;
  batch_purpose purpose_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
