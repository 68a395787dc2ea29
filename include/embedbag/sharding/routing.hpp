// The kernels of the requesting rank. It cuts each bag into partial bags, one for each owner of its ids, and sends
// those that are not empty. One row of values then travels for each: a partial result back, or a gradient out.
//
// The cut is a counting sort by owner, on tiles of bags: count, scan, pack.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/fold.hpp>
#include <embedbag/pooling/any.hpp>
#include <embedbag/sharding/shard_map.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Bags to be pooled by the owners of their rows, and the matrix that takes the results or holds their gradient.
struct request : feature_base {
  pooling::any pooling;
  shard_map map;
  std::int64_t table;
  /// The ranks that get the ids, and those that values are exchanged with. With no ranks the ids are only checked.
  range id_ranks;
  range value_ranks;
  /// The positions that are in its bags.
  range span;
  /// Its ids are a dynamic table's keys.
  bool keyed = false;
  /// Keys may be missing, and only their owners know. With `asks_found`, return_found() puts each bag's totals here.
  bag_totals* found = nullptr;
  bool asks_found = false;
  std::int64_t index = 0;
  std::int64_t first_cell = 0;
  std::int64_t tile_bags = 0;  // a power of two

  EMBEDBAG_INLINE bool starts_tile(std::int64_t bag) const { return (bag & (tile_bags - 1)) == 0; }
  EMBEDBAG_INLINE std::int64_t tiles() const { return ceil_div(segments, tile_bags); }
  /// Each partial bag goes to all of these, or in a table with spread rows to the first plus its part.
  EMBEDBAG_INLINE range column_ranks() const { return map.spreads_rows() ? range{0, 1} : value_ranks; }
  EMBEDBAG_INLINE bool has_short_ids() const { return !keyed && rows <= std::int64_t{0xffffffff}; }
  EMBEDBAG_INLINE bool keeps(std::int64_t id) const { return keyed ? !bags.is_padding(id) : is_row(id); }

  template <std::floating_point T>
  EMBEDBAG_INLINE T divisor(std::int64_t bag) const {
    if (!needs_divisor(pooling)) return 1;
    return divisor_of<T>(pooling, asks_found ? found[bag]
                                             : totals_of(bags, bags.positions(bag, bag + 1),
                                                         [&](std::int64_t id) { return keeps(id); }));
  }
};

/// A lane is the part of a request that goes from one rank to another. This is its size.
struct lane_size {
  std::uint32_t partials = 0;
  std::uint32_t ids = 0;
  std::uint32_t weighted = 0;
};

/// Where a lane's arrays are in the messages.
template <std::floating_point T>
struct lane {
  lane_size size = {};
  std::uint64_t* words = nullptr;   // all of the next three
  void* ids = nullptr;              // the owner's rows
  std::uint32_t* starts = nullptr;  // of the partial bags; null if each has one id
  float* weights = nullptr;
  T* values = nullptr;
  bag_totals* found = nullptr;  // of each partial bag
  range columns = {};           // of the request's matrix
  fault_site site = {};
};

/// What one tile has for one part, and later where its next id and partial bag go.
struct routing_cell {
  std::uint32_t ids;
  std::uint32_t partials;
  std::int64_t last_bag;
};

/// Packs both counts of a cell into one number, so that one scan adds both.
struct cell_counts {
  const routing_cell* cells;

  EMBEDBAG_INLINE std::int64_t operator()(std::int64_t cell) const {
    return std::int64_t{cells[cell].partials} << 32 | cells[cell].ids;
  }

  EMBEDBAG_INLINE static routing_cell cell_of(std::int64_t counts) {
    return {static_cast<std::uint32_t>(counts), static_cast<std::uint32_t>(counts >> 32), -1};
  }
};

/// Checks the ids, and fills the cells.
struct count_tile {
  routing_cell* cells;
  fault_reporter faults;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const request& shared, std::int64_t first_bag) const {
    if (team.rank() != 0 || !shared.starts_tile(first_bag)) return;
    const request query = shared;  // a copy, which the compiler knows that no store changes
    const std::int64_t tiles = query.tiles();
    routing_cell* const tile_cells = cells + query.first_cell + first_bag / query.tile_bags;
    for (int part = 0; part < query.map.row_parts(); ++part) tile_cells[part * tiles] = cell_counts::cell_of(0);
    for (std::int64_t bag = first_bag; bag < smaller(first_bag + query.tile_bags, query.segments); ++bag) {
      const range span = query.bags.positions(bag, bag + 1);
      for (std::int64_t position = span.begin; position < span.end; ++position) {
        const std::int64_t id = query.bags.ids[position];
        if (!query.keeps(id)) {
          shared.reject(position, id, faults);
          continue;
        }
        routing_cell& cell = tile_cells[query.map.locate(id).part * tiles];
        cell = {cell.ids + 1, cell.partials + (cell.last_bag != bag ? 1U : 0U), bag};
      }
    }
  }
};

/// Fills sizes[request P + rank] from the scanned cells.
template <class Requests>
struct measure_lane {
  Requests requests;
  const std::int64_t* sums;
  std::int64_t ranks;
  lane_size* sizes;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    const request& query = requests[index / ranks];
    const std::int64_t rank = index % ranks;
    sizes[index] = {};
    if (rank < query.value_ranks.begin || rank >= query.value_ranks.end) return;
    const std::int64_t* const first = sums + query.first_cell + (query.map.spreads_rows() ? rank * query.tiles() : 0);
    const routing_cell total = cell_counts::cell_of(first[query.tiles()] - first[0]);
    sizes[index] = {total.partials, total.ids, query.bags.weighted ? 1U : 0U};
  }
};

/// What the kernels that follow the count share.
template <std::floating_point T>
struct routes {
  const lane<T>* lanes;  // by request, then rank
  std::int64_t ranks;
  /// At a bag's own positions: its partial bags in rank order, as part << 32 | number, and -1 if there is room left.
  std::int64_t* partials;

  EMBEDBAG_INLINE const lane<T>* lanes_of(const request& query) const { return lanes + query.index * ranks; }

  /// Calls function(its lane, its number there) for each partial bag of the bag at `span`.
  template <class Function>
  EMBEDBAG_INLINE void for_each_partial(const request& query, range span, std::int64_t column_rank,
                                        const Function& function) const {
    const std::int64_t* const listed = partials + (query.first_position + span.begin);
    for (std::int64_t i = 0; i < span.size() && listed[i] >= 0; ++i) {
      function(lanes_of(query)[column_rank + (listed[i] >> 32)], listed[i] & 0xffffffff);
    }
  }
};

/// Writes a tile's ids into the lanes of their owners, or of the first rank if all get the same.
template <std::floating_point T>
struct pack_tile : routes<T> {
  routing_cell* cells;
  const std::int64_t* sums;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const request& shared, std::int64_t first_bag) const {
    if (team.rank() != 0 || !shared.starts_tile(first_bag) || shared.id_ranks.size() == 0) return;
    const request query = shared;
    const std::int64_t tiles = query.tiles();
    const std::int64_t tile = first_bag / query.tile_bags;
    routing_cell* const tile_cells = cells + query.first_cell + tile;
    for (int part = 0; part < query.map.row_parts(); ++part) {
      const std::int64_t* const first = sums + query.first_cell + part * tiles;
      tile_cells[part * tiles] = cell_counts::cell_of(first[tile] - first[0]);
    }
    const lane<T>* const owners = this->lanes_of(query) + query.id_ranks.begin;
    for (std::int64_t bag = first_bag; bag < smaller(first_bag + query.tile_bags, query.segments); ++bag) {
      const range span = query.bags.positions(bag, bag + 1);
      std::int64_t* const listed = this->partials + (query.first_position + span.begin);
      std::int64_t count = 0;
      for (std::int64_t position = span.begin; position < span.end; ++position) {
        const std::int64_t id = query.bags.ids[position];
        if (!query.keeps(id)) continue;
        const auto [part, row] = query.map.locate(id);
        routing_cell& next = tile_cells[part * tiles];
        const lane<T>& to = owners[part];
        const std::uint32_t slot = next.ids++;
        if (next.last_bag != bag) {
          next.last_bag = bag;
          if (to.starts != nullptr) to.starts[next.partials] = slot;
          insert_in_order(listed, count++, std::int64_t{part} << 32 | next.partials++);
        }
        if (query.has_short_ids()) {
          static_cast<std::uint32_t*>(to.ids)[slot] = static_cast<std::uint32_t>(row);
        } else {
          static_cast<std::int64_t*>(to.ids)[slot] = row;
        }
        if (query.bags.weighted) to.weights[slot] = query.bags.weights[position];
      }
      if (count < span.size()) listed[count] = -1;
    }
  }

 private:
  EMBEDBAG_INLINE static void insert_in_order(std::int64_t* sorted, std::int64_t count, std::int64_t value) {
    for (; count > 0 && sorted[count - 1] > value; --count) sorted[count] = sorted[count - 1];
    sorted[count] = value;
  }
};

/// Copies one lane's array to the lanes of all other ranks.
template <std::floating_point T, class Element>
struct repeat_lane {
  const lane<T>* lanes;
  std::int64_t ranks;
  std::int64_t source;
  Element* lane<T>::* array;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      if (rank != source) (lanes[rank].*array)[index] = (lanes[source].*array)[index];
    }
  }
};

template <std::floating_point T>
struct add_found : routes<T> {
  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const request& query, std::int64_t bag) const {
    if (!query.asks_found || team.rank() != 0) return;
    bag_totals all = {};
    this->for_each_partial(query, query.bags.positions(bag, bag + 1), query.column_ranks().begin,
                           [&](const lane<T>& from, std::int64_t number) {
                             const bag_totals& part = from.found[number];
                             all = {all.count + part.count, all.weights + part.weights,
                                    all.squared_weights + part.squared_weights};
                           });
    query.found[bag] = all;
  }
};

/// Folds a bag's partial results in rank order, and divides once.
template <std::floating_point T>
struct combine_partials : routes<T> {
  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const request& query, std::int64_t bag) const {
    const range span = query.bags.positions(bag, bag + 1);
    const T divisor = query.divisor<T>(bag);
    const combiner kind = query.pooling.combines;
    const T sign = kind == combiner::min ? -1 : 1;
    for (std::int64_t rank = query.column_ranks().begin; rank < query.column_ranks().end; ++rank) {
      const range columns = this->lanes_of(query)[rank].columns;
      team.template for_columns<T>(columns.size(), [&](auto at) EMBEDBAG_LAMBDA {
        simd::pack_of<decltype(at)> fold(picks_a_row(kind) ? -infinity<T>() : 0);
        this->for_each_partial(query, span, rank, [&](const lane<T>& from, std::int64_t number) EMBEDBAG_LAMBDA {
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

/// Gives each of a bag's partial bags the bag's gradient, divided.
template <std::floating_point T>
struct spread_gradient : routes<T> {
  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const request& query, std::int64_t bag) const {
    if (query.id_ranks.size() == 0) return;
    const range span = query.bags.positions(bag, bag + 1);
    const T divisor = query.divisor<T>(bag);
    for (std::int64_t rank = query.column_ranks().begin; rank < query.column_ranks().end; ++rank) {
      const range columns = this->lanes_of(query)[rank].columns;
      team.template for_columns<T>(columns.size(), [&](auto at) EMBEDBAG_LAMBDA {
        simd::pack_of<decltype(at)> gradient(0);
        query.matrix.visit<T>([&](const auto* d_out) EMBEDBAG_LAMBDA {
          gradient = at.load(d_out + bag * query.matrix.stride + columns.begin);
        });
        gradient = divided(gradient, divisor);
        this->for_each_partial(query, span, rank, [&](const lane<T>& to, std::int64_t number) EMBEDBAG_LAMBDA {
          at.store(to.values + number * columns.size(), gradient);
        });
      });
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
