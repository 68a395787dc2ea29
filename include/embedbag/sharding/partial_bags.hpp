// One row of values is exchanged for each partial bag: a partial result from the owner, or a gradient to the owner.
// These kernels run on the requesting rank, and convert between those rows and the rows of its own bags.
#pragma once

#include <embedbag/backend/fold.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/sharding/routing.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A request as one call uses it. Its matrix receives the results, or holds their gradient.
struct valued_request : request {
  /// The ranks that values are exchanged with. They are more than id_ranks if all ranks have the same batch: each rank
  /// then looks it up in its own columns, and sends the results to all.
  range value_ranks = id_ranks;
  /// Only a key's owner knows whether the key is missing. With `asks_found`, return_found() stores here each bag's
  /// totals over the keys that were found.
  bag_totals* found = nullptr;
  bool asks_found = false;
  std::int64_t first_lane = 0;

  bool broadcasts_results() const { return id_ranks.size() < value_ranks.size(); }
  /// Each partial bag goes to all of these ranks. If the table's rows are spread, it goes only to the first plus its
  /// part number.
  EMBEDBAG_INLINE range column_ranks() const { return map.spreads_rows() ? range{0, 1} : value_ranks; }

  /// The rows of a wide matrix are too far apart for the processor to prefetch.
  EMBEDBAG_INLINE void prefetch_after(std::int64_t bag) const {
    constexpr std::int64_t ahead = 8;
    const std::int64_t bytes = matrix.element_bytes();
    prefetch(matrix.data, matrix.cols * bytes, static_cast<std::size_t>((bag + ahead) * matrix.stride * bytes));
  }

  template <std::floating_point T>
  EMBEDBAG_INLINE T divisor(std::int64_t bag) const {
    if (!needs_divisor(pooling)) return 1;
    return divisor_of<T>(pooling, asks_found ? found[bag]
                                             : totals_of(bags, bags.positions(bag, bag + 1),
                                                         [&](std::int64_t id) { return keeps(id); }));
  }
};

/// Where the rows of a lane's partial bags are in the messages.
template <std::floating_point T>
struct value_lane {
  std::int64_t partials = 0;
  range columns = {};  // of the request's matrix
  T* values = nullptr;
  bag_totals* found = nullptr;
  fault_site site = {};
};

template <std::floating_point T>
struct partial_bags {
  const value_lane<T>* lanes;
  const std::int64_t* partials;  // as pack_tile lists them

  EMBEDBAG_INLINE const value_lane<T>* lanes_of(const valued_request& query) const { return lanes + query.first_lane; }

  /// Calls function(lane, number_in_lane) for each partial bag in a bag's part of the list.
  template <class Function>
  EMBEDBAG_INLINE void for_each_partial(const valued_request& query, range listed, std::int64_t column_rank,
                                        const Function& function) const {
    for (std::int64_t at = listed.begin; at < listed.end && partials[at] >= 0; ++at)
      function(lanes_of(query)[column_rank + (partials[at] >> 32)], partials[at] & 0xffffffff);
  }
};

template <std::floating_point T>
struct add_found : partial_bags<T> {
  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const valued_request& query, std::int64_t bag) const {
    if (!query.asks_found || team.rank() != 0) return;
    bag_totals all = {};
    this->for_each_partial(
        query, query.listed(bag), query.column_ranks().begin, [&](const value_lane<T>& from, std::int64_t number) {
          const bag_totals& part = from.found[number];
          all = {all.count + part.count, all.weights + part.weights, all.squared_weights + part.squared_weights};
        });
    query.found[bag] = all;
  }
};

/// Folds a bag's partial results in rank order, and divides once.
template <std::floating_point T>
struct combine_partials : partial_bags<T> {
  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const valued_request& query, std::int64_t bag) const {
    const range listed = query.listed(bag);
    query.prefetch_after(bag);
    const T divisor = query.divisor<T>(bag);
    const combiner kind = query.pooling.combines;
    const T sign = kind == combiner::min ? -1 : 1;
    for (std::int64_t rank = query.column_ranks().begin; rank < query.column_ranks().end; ++rank) {
      const range columns = this->lanes_of(query)[rank].columns;
      team.template for_columns<T>(columns.size(), [&](auto at) EMBEDBAG_LAMBDA {
        simd::pack_of<decltype(at)> fold(picks_a_row(kind) ? -infinity<T>() : 0);
        this->for_each_partial(query, listed, rank,
                               [&](const value_lane<T>& from, std::int64_t number) EMBEDBAG_LAMBDA {
                                 if (query.asks_found && from.found[number].count == 0) return;
                                 const auto partial = at.load(from.values + number * columns.size());
                                 fold = picks_a_row(kind) ? maximum(fold, partial * sign) : fold + partial;
                               });
        query.matrix.visit<T>([&](auto* results) EMBEDBAG_LAMBDA {
          at.store(results + bag * query.matrix.stride + columns.begin, divided(fold * sign, divisor));
        });
      });
    }
  }
};

/// Copies a bag's gradient, divided by the pooling's divisor, to each of its partial bags.
template <std::floating_point T>
struct spread_gradient : partial_bags<T> {
  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const valued_request& query, std::int64_t bag) const {
    const range listed = query.listed(bag);
    query.prefetch_after(bag);
    const T divisor = query.divisor<T>(bag);
    for (std::int64_t rank = query.column_ranks().begin; rank < query.column_ranks().end; ++rank) {
      const range columns = this->lanes_of(query)[rank].columns;
      team.template for_columns<T>(columns.size(), [&](auto at) EMBEDBAG_LAMBDA {
        simd::pack_of<decltype(at)> gradient(0);
        query.matrix.visit<T>([&](const auto* d_out) EMBEDBAG_LAMBDA {
          gradient = at.load(d_out + bag * query.matrix.stride + columns.begin);
        });
        gradient = divided(gradient, divisor);
        this->for_each_partial(query, listed, rank, [&](const value_lane<T>& to, std::int64_t number) EMBEDBAG_LAMBDA {
          at.store(to.values + number * columns.size(), gradient);
        });
      });
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
