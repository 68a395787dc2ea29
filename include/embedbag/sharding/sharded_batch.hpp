// One rank's batch, as requests to the owners. A feature goes one of two ways:
//
//   by bags   the owners pool it, or are sent its bags' gradients
//   by rows   its distinct ids go as bags of one, and their rows are a small table here, on which it is an ordinary
//             feature
#pragma once

#include <embedbag/engine/grouping.hpp>
#include <embedbag/engine/targets.hpp>
#include <embedbag/model/collection/batch.hpp>
#include <embedbag/sharding/rank_group.hpp>
#include <embedbag/sharding/routing.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

enum class batch_purpose : std::uint8_t {
  lookup,
  weight_gradient,
  backward,
  backward_by_frequency,  // the owners must see every repeat of an id
  renorm,
};

template <class Features>
struct find_span {
  Features features;
  range* spans;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    spans[index] = features[index].bags.positions(0, features[index].bags.count);
  }
};

/// Few enough bits for those of all bags to be added.
struct bag_digest {
  bag_arrays bags;

  EMBEDBAG_INLINE std::int64_t operator()(std::int64_t bag) const {
    std::uint64_t all = scramble(static_cast<std::uint64_t>(bag));
    const range span = bags.positions(bag, bag + 1);
    for (std::int64_t position = span.begin; position < span.end; ++position) {
      all = scramble(all ^ static_cast<std::uint64_t>(bags.ids[position]));
      all = scramble(all ^ bits_as<std::uint32_t>(bags.weight(position)));
    }
    return static_cast<std::int64_t>(all >> 32U);
  }
};

/// Checks a request's ids, and lists them with `rows` for those that a static table skips.
struct list_ids {
  request query;
  std::uint64_t* ids;
  std::int64_t* slots;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    const std::int64_t id = query.bags.ids[query.span.begin + index];
    const bool kept = query.keeps(id);
    if (!kept) query.reject(query.span.begin + index, id, faults);
    ids[index] = static_cast<std::uint64_t>(kept || query.keyed ? id : query.rows);
    slots[index] = kept ? index : skipped;
  }
};

struct slot_of_run {
  id_runs runs;
  std::int64_t* slots;

  EMBEDBAG_INLINE void operator()(std::int64_t sorted) const {
    if (sorted >= runs.starts[*runs.count] || slots[runs.positions[sorted]] == skipped) return;
    slots[runs.positions[sorted]] =
        partition_point(std::int64_t{0}, *runs.count, [&](std::int64_t run) { return runs.starts[run + 1] <= sorted; });
  }
};

struct skip_missing {
  const bag_totals* found;
  std::int64_t* slots;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    if (slots[index] != skipped && found[slots[index]].count == 0) slots[index] = skipped;
  }
};

struct shift_offset {
  bag_arrays bags;
  std::int64_t shift;
  std::int64_t* offsets;

  EMBEDBAG_INLINE void operator()(std::int64_t bag) const { offsets[bag] = bags.start(bag) - shift; }
};

/// It needs no other rank, and borrows its arguments. Its arrays are in the call's scratch.
template <back_end Backend, class Shards>
class sharded_batch {
 public:
  using value = typename Shards::value_type;
  using space = typename Backend::space_type;

  /// A feature on the table of its own distinct rows.
  struct row_feature : feature<table_view<const layout::floating<value>, space>, pooling::any> {
    std::int64_t index;
    std::int64_t first_id;  // where its positions start among the caller's
    range slots;            // those of them that are in bags

    skip_missing missing;  // `found` is null unless that matters

    matrix_view<value, space> small_table() const {
      return {const_cast<value*>(this->table.data()), this->rows, this->dim};
    }
  };

  /// What the call's results or gradients travel by.
  std::vector<request> requests;
  /// In a backward pass, the rows that must be here before it can be told where a maximum's gradient goes.
  std::vector<request> winner_requests;
  std::vector<row_feature> row_features;
  std::int64_t row_count = 0;

  sharded_batch(call<Backend>& work, const Shards& placed, batch_purpose purpose)
      : work_(work), shards_(placed), purpose_(purpose) {}

  /// Makes the requests of a checked given_batch's features, if they are wanted; none listed means all.
  template <given_batch<Backend> Given>
  void route(const Given& given, signature& signed_call, const std::vector<bool>& wanted = {}) {
    const trace_scope scope(work_.backend, "route");
    for (std::int64_t index = 0; index < given.count(); ++index) features_.push_back(given.describe(index));
    const std::vector<range> spans = checked_spans();
    for (std::size_t index = 0; index < features_.size(); ++index) {
      if (!wanted.empty() && !wanted[index]) continue;
      request query = request_of(static_cast<std::int64_t>(index), spans[index]);
      if (query.map.same_batch) add_to_digest(signed_call.shared_ids, query.bags);
      if (goes_by_rows(query)) {
        query = distinct_rows(query, features_[index]);
      } else {
        make_room_for_found(query);
      }
      requests.push_back(query);
    }
  }

  /// Once their rows have come.
  void skip_missing_keys() {
    for (const row_feature& made : row_features) {
      if (made.missing.found != nullptr) work_.primitives.for_each(made.slots.size(), made.missing);
    }
  }

  auto row_feature_list() const {
    return lazy_list{std::int64_t{std::ssize(row_features)}, [this](std::int64_t index) {
                       using plain = feature<typename row_feature::table_type, pooling::any>;
                       return static_cast<const plain&>(row_features[static_cast<std::size_t>(index)]);
                     }};
  }

  /// Overwrites the small table of each feature that goes by rows with its gradient.
  template <floating_element Gradient>
  void sum_row_gradients() {
    if (row_features.empty()) return;
    const auto features = row_feature_list();
    const auto gradients = gradients_of<Gradient>(work_, features, row_count);
    for (const row_feature& made : row_features) zero_matrix(work_.backend, made.small_table());
    const lazy_list tables{features.count, [&](std::int64_t index) {
                             return stacked_table{features[index].first_stacked_row, features[index].rows,
                                                  features[index].dim};
                           }};
    add_runs_to_dense(work_, gradients, tables,
                      [&](std::int64_t index) { return row_features[static_cast<std::size_t>(index)].small_table(); });
  }

 private:
  bool writes() const { return purpose_ >= batch_purpose::backward; }

  std::vector<range> checked_spans() {
    const auto shared = work_.share(std::int64_t{std::ssize(features_)},
                                    [&](std::int64_t index) { return features_[static_cast<std::size_t>(index)]; });
    auto* const found = work_.template scratch<range>(shared.size());
    work_.primitives.check_bags(shared, work_.faults);
    work_.primitives.for_each(shared.size(), find_span<shared_list<feature_base>>{shared, found});
    work_.stop_on_fault();
    work_.backend.synchronize();
    std::vector<range> spans = read_back(work_.backend, found, shared.size());
    std::int64_t ids = 0;
    for (const range span : spans) ids += span.size();
    require_groupable(ids, "ids in the batch");
    return spans;
  }

  request request_of(std::int64_t index, range span) const {
    const std::int64_t table = shards_.whole.table_of(index);
    const shard_map& map = shards_.map(table);
    request query = {features_[static_cast<std::size_t>(index)],
                     shards_.whole.feature(index).pooling,
                     map,
                     table,
                     map.holders(),
                     map.holders(),
                     span};
    query.form = segment_form::per_bag;
    query.segments = query.bags.count;
    const range self = {shards_.group.rank(), shards_.group.rank() + 1};
    if (map.same_batch || (map.kind == sharding::replicated && !writes())) query.id_ranks = self;
    if (writes() && shards_.whole.table(table).frozen) query.id_ranks = {};
    if (writes() || !map.same_batch || map.split_output) query.value_ranks = query.id_ranks;
    const auto& keyed = shards_.whole.table(table).dynamic;
    query.keyed = keyed.has_value();
    query.asks_found = keyed && keyed->on_miss == missing_key::skip && query.id_ranks.size() > 0 &&
                       needs_divisor(query.pooling) && purpose_ != batch_purpose::renorm;
    return query;
  }

  void make_room_for_found(request& query) {
    if (query.asks_found) query.found = work_.template scratch<bag_totals>(query.segments);
  }

  bool goes_by_rows(const request& query) const {
    if (query.id_ranks.size() == 0) return false;
    const combiner kind = query.pooling.combines;
    if (kind == combiner::none || purpose_ == batch_purpose::weight_gradient || purpose_ == batch_purpose::renorm) {
      return true;
    }
    // No owner of a part of a bag knows whether it holds the winner.
    if (picks_a_row(kind)) return writes() && query.map.spreads_rows();
    // Summed here first, a small table's gradient has few rows for every rank to take.
    return purpose_ == batch_purpose::backward && query.map.kind == sharding::replicated;
  }

  void add_to_digest(digest& all, const bag_arrays& batch) {
    auto* const sums = work_.template scratch<std::int64_t>(batch.count + 1);
    work_.primitives.scan(batch.count, bag_digest{batch}, sums);
    all.add(batch.count, read_back(work_.backend, sums + batch.count, 1)[0], batch.weighted, batch.padded,
            batch.padding_id, batch.on_bad_id);
  }

  /// The request for a feature's rows. It adds the feature that then reads them.
  request distinct_rows(const request& query, const feature_base& given) {
    // One matrix row for each of the caller's ids means that they keep their positions.
    const std::int64_t shift = given.form == segment_form::per_id ? 0 : query.span.begin;
    const std::int64_t count = query.span.size();
    auto* const slots = work_.template scratch<std::int64_t>(query.span.end - shift);
    auto* const ids = work_.template scratch<std::uint64_t>(count);
    std::int64_t* const span_slots = slots + (query.span.begin - shift);
    work_.primitives.for_each(count, list_ids{query, ids, span_slots, work_.faults});

    index_array distinct = {ids, count};
    if (purpose_ != batch_purpose::backward_by_frequency && count > 0) {
      const id_runs runs = work_.scratch_runs(count);
      work_.primitives.group(
          ids,
          query.keyed ? id_range{~std::uint64_t{0}, false} : id_range{static_cast<std::uint64_t>(query.rows), true},
          runs);
      work_.primitives.for_each(count, slot_of_run{runs, span_slots});
      distinct = {runs.ids, read_back(work_.backend, runs.count, 1)[0]};
    }

    request singles = query;
    singles.bags = with_fixed_length(bag_arrays{.ids = distinct,
                                                .offsets = {},
                                                .padding_id = query.keyed ? query.bags.padding_id : query.rows,
                                                .padded = !query.keyed || query.bags.padded},
                                     1);
    singles.pooling = {};
    singles.segments = distinct.size;
    singles.span = {0, distinct.size};
    singles.shares_ids = false;
    if (purpose_ == batch_purpose::renorm) return singles;
    const matrix_view<value, space> rows(work_.template scratch<value>(element_count(distinct.size, query.dim)),
                                         distinct.size, query.dim);
    singles.matrix = any_matrix::of(rows);
    make_room_for_found(singles);
    add_row_feature(given, query, {slots, query.span.end - shift}, shift, rows);
    row_features.back().missing = {singles.found, span_slots};
    if (picks_a_row(query.pooling.combines) && writes()) {
      winner_requests.push_back(singles);
      singles.asks_found = false;
    }
    return singles;
  }

  void add_row_feature(const feature_base& given, const request& query, index_array slots, std::int64_t shift,
                       matrix_view<const value, space> rows) {
    auto* const offsets = work_.template scratch<std::int64_t>(given.bags.count + 1);
    work_.primitives.for_each(given.bags.count + 1, shift_offset{given.bags, shift, offsets});
    row_feature made = {
        {given, as_table(rows), query.pooling}, given.site.index, shift, {query.span.begin - shift, slots.size}, {}};
    made.bags = {.ids = slots,
                 .offsets = {offsets, given.bags.count + 1},
                 .weights = given.bags.weighted ? given.bags.weights + shift : nullptr,
                 .weight_count = given.bags.weighted ? slots.size : 0,
                 .count = given.bags.count,
                 .padding_id = skipped,
                 .weighted = given.bags.weighted,
                 .padded = true};
    made.rows = rows.rows();
    made.first_stacked_row = std::exchange(row_count, row_count + rows.rows());
    made.shares_ids = false;
    row_features.push_back(made);
  }

  call<Backend>& work_;
  const Shards& shards_;
  batch_purpose purpose_;
  std::vector<feature_base> features_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
