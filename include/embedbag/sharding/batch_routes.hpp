// Routes one rank's batch to the ranks that own its rows. The routes depend on the schema and the plan, and not on the
// contents of any table. A feature goes in one of two ways:
//
//   by bags   the owners pool its bags, or receive their gradients
//   by rows   its distinct ids are sent as bags of one id, and their rows form a small local table, which it then
//             reads as an ordinary feature
#pragma once

#include <embedbag/engine/pass.hpp>
#include <embedbag/sharding/distinct_rows.hpp>
#include <embedbag/sharding/id_exchange.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline bool writes(batch_purpose purpose) { return purpose >= batch_purpose::backward; }
inline unsigned bit_of(batch_purpose purpose) { return 1U << static_cast<unsigned>(purpose); }

template <class Features>
struct find_span {
  Features features;
  range* spans;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    spans[index] = features[index].bags.positions(0, features[index].bags.count);
  }
};

/// A 32-bit hash of one bag, so that the hashes of all bags can be summed without overflow.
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

struct feature_route {
  std::int64_t feature;
  unsigned purposes;  // a bit for each batch_purpose that it serves
  bool goes_by_rows;
  slotted_feature query;  // with no slots if it goes by bags
};

/// It borrows the batch. It is in the scratch of the call that built it, as its arrays are, and is never destroyed.
template <memory_space Space>
class batch_routes {
 public:
  /// Route i corresponds to request i of `ids`.
  array_view<feature_route> routes;
  id_exchange<Space> ids;
  digest shared_ids;
  /// For the routes of a sorted_batch: the shards, and a random number that is the same on all ranks.
  digest made_for;
  std::uint32_t number = 0;
  /// For the routes of a recent lookup: what planning them again would add to the back end's count.
  std::int64_t skipped_bad_ids = 0;

  /// Chooses the routes, and checks the offsets and ids of the `wanted` features. An empty `wanted` means all. It is
  /// not a collective.
  template <back_end Backend, class Shards>
  void plan(call<Backend>& work, const Shards& placed, array_view<feature_base> features,
            std::initializer_list<batch_purpose> purposes, const std::vector<bool>& wanted = {}) {
    const std::vector<range> spans = checked_spans(work, features);
    routes = {work.template host_scratch<feature_route>(features.size() * std::ssize(purposes)), 0};
    for (std::int64_t feature = 0; feature < features.size(); ++feature) {
      const auto index = static_cast<std::size_t>(feature);
      if (!wanted.empty() && !wanted[index]) continue;
      const std::int64_t table = features[feature].table_index;
      request query = {features[feature], placed.whole.feature(feature).pooling,        placed.map(table), {},
                       spans[index],      placed.whole.table(table).dynamic.has_value()};
      query.form = segment_form::per_bag;
      query.segments = query.bags.count;
      if (query.map.same_batch) add_to_digest(work, shared_ids, query.bags);
      for (const batch_purpose purpose : purposes) {
        query.id_ranks = id_ranks_of(query.map, placed.group.rank(), purpose);
        const bool works_alone = placed.group.size() == 1 && purpose != batch_purpose::scores;
        if (works_alone || (writes(purpose) && placed.whole.table(table).frozen)) query.id_ranks = {};
        add_route(feature, query, purpose);
      }
    }
    count_ids(work, placed.group.size(), *purposes.begin() != batch_purpose::backward_by_frequency);
  }

  /// What ids.sizes() would be if all the features had been planned for this purpose alone.
  std::vector<lane_size> sizes_for(batch_purpose purpose) const {
    const std::vector<lane_size> all = ids.sizes();
    const std::int64_t ranks = std::ssize(all) / routes.size();
    std::vector<lane_size> own(static_cast<std::size_t>((routes[routes.size() - 1].feature + 1) * ranks));
    for (std::int64_t index = 0; index < routes.size(); ++index) {
      if ((routes[index].purposes & bit_of(purpose)) != 0)
        std::copy_n(all.data() + index * ranks, ranks, own.data() + routes[index].feature * ranks);
    }
    return own;
  }

 private:
  template <back_end Backend>
  static std::vector<range> checked_spans(call<Backend>& work, array_view<feature_base> features) {
    const auto shared = work.share(features);
    auto* const found = work.template scratch<range>(shared.size());
    work.primitives.check_bags(shared, work.faults);
    work.primitives.for_each(shared.size(), find_span<shared_list<feature_base>>{shared, found});
    work.stop_on_fault();
    work.backend.synchronize();
    std::vector<range> spans = read_back(work.backend, found, shared.size());
    std::int64_t count = 0;
    for (const range span : spans) count += span.size();
    require_groupable(count, "ids in the batch");
    return spans;
  }

  template <back_end Backend>
  static void add_to_digest(call<Backend>& work, digest& all, const bag_arrays& batch) {
    auto* const sums = work.template scratch<std::int64_t>(batch.count + 1);
    work.primitives.scan(batch.count, bag_digest{batch}, sums);
    all.add(batch.count, read_one(work.backend, sums + batch.count), batch.weighted, batch.padded, batch.padding_id,
            batch.on_bad_id);
  }

  static range id_ranks_of(const shard_map& map, int own_rank, batch_purpose purpose) {
    const bool stays = map.same_batch || (map.kind == sharding::replicated && !writes(purpose));
    return stays ? range{own_rank, own_rank + 1} : map.holders();
  }

  static bool goes_by_rows(const request& query, batch_purpose purpose) {
    if (query.id_ranks.size() == 0) return false;
    const combiner kind = query.pooling.combines;
    if (kind == combiner::none || purpose == batch_purpose::scores || purpose == batch_purpose::renorm) {
      return true;
    }
    // For max and min, the owner of part of a bag cannot tell whether it holds the winning row.
    if (picks_a_row(kind)) return writes(purpose) && query.map.spreads_rows();
    // Summing a replicated table's gradient locally first leaves few rows to send to every rank.
    return purpose == batch_purpose::backward && query.map.kind == sharding::replicated;
  }

  /// Purposes share a route where they can. A route with no destination is kept only to check the ids.
  void add_route(std::int64_t feature, request query, batch_purpose purpose) {
    const bool by_rows = goes_by_rows(query, purpose);
    if (!routes.empty() && routes[routes.size() - 1].feature == feature) {
      if (query.id_ranks.size() == 0) return;
      feature_route& last = routes[routes.size() - 1];
      if (last.goes_by_rows == by_rows && last.query.id_ranks.size() == query.id_ranks.size()) {
        last.purposes |= bit_of(purpose);
        return;
      }
      query.checks_ids = false;
    }
    ::new (routes.data() + routes.size())
        feature_route{feature, query.id_ranks.size() > 0 ? bit_of(purpose) : 0, by_rows, {query}};
    routes = {routes.data(), routes.size() + 1};
  }

  template <back_end Backend>
  void count_ids(call<Backend>& work, int ranks, bool merges_repeats) {
    std::vector<slotted_feature*> by_rows;
    for (feature_route& route : routes) {
      if (route.goes_by_rows) by_rows.push_back(&route.query);
    }
    if (!by_rows.empty()) {
      const trace_scope scope(work.backend, "route");
      find_distinct_rows(work, by_rows, merges_repeats);
    }
    std::vector<request> requests;
    for (const feature_route& route : routes) {
      request& sent = requests.emplace_back(route.query);
      if (!route.goes_by_rows) continue;
      sent.bags = route.query.distinct;
      sent.pooling = {};
      sent.segments = sent.bags.count;
      sent.span = {0, sent.bags.count};
      sent.shares_ids = false;
    }
    ids.count(work, ranks, requests);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
