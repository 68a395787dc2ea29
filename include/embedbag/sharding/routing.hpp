// The kernels that split each bag into partial bags, one for each rank that owns some of its ids. Empty partial bags
// are not sent.
//
// The split is a counting sort by owner, with one thread for each tile of bags: count, scan, then pack.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/pooling/any.hpp>
#include <embedbag/sharding/shard_map.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Bags to be pooled by the owners of their rows.
struct request : feature_base {
  pooling::any pooling;
  shard_map map;
  /// The ranks that receive the ids. If it is empty, the ids are only checked.
  range id_ranks;
  /// The positions that are in its bags.
  range span;
  /// Its ids are a dynamic table's keys.
  bool keyed = false;
  /// False if another request has the same ids.
  bool checks_ids = true;
  /// Its index among the requests whose ids are sent together.
  std::int64_t index = 0;
  std::int64_t first_tile = 0;
  std::int64_t first_cell = 0;
  std::int64_t tile_bags = 0;
  std::int64_t first_listed = 0;

  /// A bag has at most one partial bag for each id, and one for each part. The list has room for the fewer of those.
  EMBEDBAG_INLINE bool lists_by_bag() const { return bags.count * map.row_parts() <= span.size(); }
  std::int64_t list_size() const { return lists_by_bag() ? bags.count * map.row_parts() : span.size(); }

  /// Where a bag's partial bags are in the list that pack_tile makes.
  EMBEDBAG_INLINE range listed(std::int64_t bag) const {
    if (lists_by_bag()) return {first_listed + bag * map.row_parts(), first_listed + (bag + 1) * map.row_parts()};
    const range own = bags.positions(bag, bag + 1);
    return {first_listed + own.begin - span.begin, first_listed + own.end - span.begin};
  }

  EMBEDBAG_INLINE std::int64_t tiles() const { return ceil_div(segments, tile_bags); }
  EMBEDBAG_INLINE bool has_short_ids() const { return !keyed && rows <= INT32_MAX; }
  EMBEDBAG_INLINE bool keeps(std::int64_t id) const { return keyed ? !bags.is_padding(id) : is_row(id); }

  EMBEDBAG_INLINE void drop(std::int64_t position, std::int64_t id, const fault_reporter& faults) const {
    if (checks_ids) reject(position, id, faults);
  }
};

/// A lane is the part of a request that goes from one rank to another. This is its size.
struct lane_size {
  std::uint32_t partials = 0;
  std::uint32_t ids = 0;
  std::uint32_t weighted = 0;
};

/// Where a lane's arrays are in the messages.
struct id_lane {
  lane_size size = {};
  void* ids = nullptr;              // as row numbers in the owner's shard
  std::uint32_t* starts = nullptr;  // of the partial bags; null if each has one id
  float* weights = nullptr;
  fault_site site = {};
};

/// Packs a count of ids and a count of partial bags into one integer, so that one addition updates both.
struct id_counts {
  std::int64_t both = 0;

  EMBEDBAG_INLINE std::uint32_t ids() const { return static_cast<std::uint32_t>(both); }
  EMBEDBAG_INLINE std::uint32_t partials() const { return static_cast<std::uint32_t>(both >> 32); }
};

/// One tile's counts for one part of the table. While packing, it holds where the tile's next id and partial bag go.
struct routing_cell {
  id_counts counts;
  std::int64_t last_bag = -1;

  /// Counts an id, and returns whether it starts a new partial bag.
  EMBEDBAG_INLINE bool add_id(std::int64_t bag) {
    const bool begins = last_bag != bag;
    last_bag = bag;
    counts.both += 1 + (std::int64_t{begins} << 32);
    return begins;
  }
};

struct cell_counts {
  const routing_cell* cells;

  EMBEDBAG_INLINE std::int64_t operator()(std::int64_t cell) const { return cells[cell].counts.both; }
};

/// Some consecutive bags of a request, with a cell for each part of its table.
struct bag_tile {
  const request& query;
  range bags;
  std::int64_t first_cell;
  std::int64_t cell_step;

  EMBEDBAG_INLINE static bag_tile numbered(const shared_list<request>& requests, std::int64_t number) {
    const request& query = requests[partition_point(std::int64_t{0}, requests.size() - 1, [&](std::int64_t index) {
      return requests[index + 1].first_tile <= number;
    })];
    const std::int64_t tile = number - query.first_tile;
    return {query,
            {tile * query.tile_bags, smaller((tile + 1) * query.tile_bags, query.segments)},
            query.first_cell + tile,
            query.tiles()};
  }

  EMBEDBAG_INLINE std::int64_t cell(int part) const { return first_cell + part * cell_step; }

  /// Calls function(bag, for_each_id) for each bag. for_each_id(kept, dropped) calls kept(position, address)
  /// or dropped(position, id) for each of the bag's ids.
  template <class Function>
  EMBEDBAG_INLINE void for_each_bag(const Function& function) const {
    // Local copies, so that the compiler need not reload them after each store.
    const index_array ids = query.bags.ids;
    const row_test is_row = query.test_for_rows();
    query.map.with_locator([&](const auto locate) EMBEDBAG_LAMBDA {
      for (std::int64_t bag = bags.begin; bag < bags.end; ++bag) {
        const range span = query.bags.positions(bag, bag + 1);
        function(bag, [&](const auto& kept, const auto& dropped) EMBEDBAG_LAMBDA {
          for (std::int64_t position = span.begin; position < span.end; ++position) {
            const std::int64_t id = ids[position];
            if (__builtin_expect(is_row(id), true) || query.keeps(id)) {
              kept(position, locate(id));
            } else {
              dropped(position, id);
            }
          }
        });
      }
    });
  }
};

/// Checks the ids, and fills the cells.
struct count_tile {
  shared_list<request> requests;
  routing_cell* cells;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t number) const {
    const bag_tile tile = bag_tile::numbered(requests, number);
    for (int part = 0; part < tile.query.map.row_parts(); ++part) cells[tile.cell(part)] = {};
    routing_cell* const own = cells + tile.first_cell;
    const std::int64_t step = tile.cell_step;
    tile.for_each_bag([&](std::int64_t bag, const auto& for_each_id) EMBEDBAG_LAMBDA {
      for_each_id([&](std::int64_t /*position*/, shard_map::address found)
                      EMBEDBAG_LAMBDA { own[found.part * step].add_id(bag); },
                  [&](std::int64_t position, std::int64_t id)
                      EMBEDBAG_LAMBDA { tile.query.drop(position, id, faults); });
    });
  }
};

/// Fills `sizes[request * ranks + rank]` from the scanned cells.
struct measure_lane {
  shared_list<request> requests;
  const std::int64_t* sums;
  std::int64_t ranks;
  lane_size* sizes;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    const request& query = requests[index / ranks];
    const std::int64_t rank = index % ranks;
    sizes[index] = {};
    if (rank < query.id_ranks.begin || rank >= query.id_ranks.end) return;
    const std::int64_t* const first = sums + query.first_cell + (query.map.spreads_rows() ? rank * query.tiles() : 0);
    const id_counts total = {first[query.tiles()] - first[0]};
    sizes[index] = {total.partials(), total.ids(), query.bags.weighted ? 1U : 0U};
  }
};

/// Writes a tile's ids into the lanes of their owners.
struct pack_tile {
  shared_list<request> requests;
  routing_cell* cells;
  const std::int64_t* sums;
  const id_lane* lanes;  // by request, then rank
  std::int64_t ranks;
  /// Lists each bag's partial bags in rank order. An entry is `part << 32 | number`, and -1 ends a list that does not
  /// fill its room.
  std::int64_t* partials;

  EMBEDBAG_INLINE void operator()(std::int64_t number) const {
    const bag_tile tile = bag_tile::numbered(requests, number);
    const request& query = tile.query;
    // Where rows are not spread, each rank gets all the ids.
    const std::int64_t copies = query.map.spreads_rows() ? smaller(query.id_ranks.size(), 1) : query.id_ranks.size();
    for (std::int64_t copy = 0; copy < copies; ++copy) {
      for (int part = 0; part < query.map.row_parts(); ++part) {
        const std::int64_t before = sums[tile.cell(part)] - sums[query.first_cell + part * tile.cell_step];
        cells[tile.cell(part)] = {{before}};
      }
      const id_lane* const owners = lanes + query.index * ranks + query.id_ranks.begin + copy;
      pack_bags(tile, owners);
    }
  }

 private:
  EMBEDBAG_INLINE void pack_bags(const bag_tile& tile, const id_lane* owners) const {
    routing_cell* const own = cells + tile.first_cell;
    const std::int64_t step = tile.cell_step;
    const bool has_short_ids = tile.query.has_short_ids();
    const float* const weights = tile.query.bags.weighted ? tile.query.bags.weights : nullptr;
    tile.for_each_bag([&](std::int64_t bag, const auto& for_each_id) EMBEDBAG_LAMBDA {
      const range room = tile.query.listed(bag);
      std::int64_t* const listed = partials + room.begin;
      std::int64_t count = 0;
      const auto pack_id = [&](std::int64_t position, shard_map::address found) EMBEDBAG_LAMBDA {
        routing_cell& next = own[found.part * step];
        const id_lane& to = owners[found.part];
        const id_counts before = next.counts;
        const std::uint32_t slot = before.ids();
        const bool begins = next.add_id(bag);
        if (has_short_ids) {
          static_cast<std::uint32_t*>(to.ids)[slot] = static_cast<std::uint32_t>(found.row);
        } else {
          static_cast<std::int64_t*>(to.ids)[slot] = found.row;
        }
        if (weights != nullptr) to.weights[slot] = weights[position];
        if (!begins) return;
        if (to.starts != nullptr) to.starts[before.partials()] = slot;
        insert_in_order(listed, count++, std::int64_t{found.part} << 32 | before.partials());
      };
      for_each_id(pack_id, [](std::int64_t /*position*/, std::int64_t /*id*/) {});
      if (count < room.size()) listed[count] = -1;
    });
  }

  EMBEDBAG_INLINE static void insert_in_order(std::int64_t* sorted, std::int64_t count, std::int64_t value) {
    for (; count > 0 && sorted[count - 1] > value; --count) sorted[count] = sorted[count - 1];
    sorted[count] = value;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
