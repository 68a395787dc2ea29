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

#include <cstddef>
#include <cstdint>
#include <initializer_list>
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

/// It borrows the batch. Its arrays are in the scratch of the call that built it.
template <memory_space Space>
class batch_routes {
 public:
  /// Route i corresponds to request i of `ids`.
  std::vector<feature_route> routes;
  id_exchange<Space> ids;

  /// Chooses the routes, and checks the offsets and ids of the `wanted` features. An empty `wanted` means all. It is
  /// not a collective.
  template <back_end Backend, class Shards>
  void plan(call<Backend>& work, const Shards& placed, const std::vector<feature_base>& features,
            std::initializer_list<batch_purpose> purposes, digest& shared_ids, const std::vector<bool>& wanted = {}) {
    const std::vector<range> spans = checked_spans(work, features);
    for (std::size_t index = 0; index < features.size(); ++index) {
      if (!wanted.empty() && !wanted[index]) continue;
      const auto feature = static_cast<std::int64_t>(index);
      const std::int64_t table = features[index].table_index;
      request query = {features[index], placed.whole.feature(feature).pooling,        placed.map(table), {},
                       spans[index],    placed.whole.table(table).dynamic.has_value()};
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

  /// Collective. Afterwards, only ids.send() remains to be called.
  template <back_end Backend, class Group>
  void pack(call<Backend>& work, Group& group, joint_call<Backend, Group>& joint) {
    joint.meet([&] { ids.exchange_sizes(work.backend, group); });
    ids.pack(work, group);
  }

 private:
  template <back_end Backend>
  static std::vector<range> checked_spans(call<Backend>& work, const std::vector<feature_base>& features) {
    const auto shared = work.share(std::int64_t{std::ssize(features)},
                                   [&](std::int64_t index) { return features[static_cast<std::size_t>(index)]; });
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
    if (!routes.empty() && routes.back().feature == feature) {
      if (query.id_ranks.size() == 0) return;
      feature_route& last = routes.back();
      if (last.goes_by_rows == by_rows && last.query.id_ranks.size() == query.id_ranks.size()) {
        last.purposes |= bit_of(purpose);
        return;
      }
      query.checks_ids = false;
    }
    routes.push_back({feature, query.id_ranks.size() > 0 ? bit_of(purpose) : 0, by_rows, {query}});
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
