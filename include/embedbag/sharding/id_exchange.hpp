// Moves the ids of some requests to their owners, in one message for each pair of ranks.
#pragma once

#include <embedbag/backend/footprint.hpp>
#include <embedbag/sharding/message.hpp>
#include <embedbag/sharding/rank_group.hpp>
#include <embedbag/sharding/routing.hpp>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Collective. Takes the sizes of the lanes that this rank will send, and returns those of the lanes that it will
/// receive. Both are ordered by request and then by rank.
template <back_end Backend, class Group>
std::vector<lane_size> exchange_sizes(Backend& backend, Group& group, const std::vector<lane_size>& asked) {
  const auto ranks = static_cast<std::size_t>(group.size());
  const std::size_t count = asked.size() / ranks;
  const auto lane_of = [&](std::size_t by_rank) { return by_rank % count * ranks + by_rank / count; };
  std::vector<lane_size> sent(asked.size());
  std::vector<lane_size> received(sent.size());
  std::vector<lane_size> served(sent.size());
  for (std::size_t at = 0; at < sent.size(); ++at) sent[at] = asked[lane_of(at)];
  const std::vector<std::int64_t> each(ranks, static_cast<std::int64_t>(count));
  embedbag::all_to_all(backend, group, sent, each, received, each);
  for (std::size_t at = 0; at < sent.size(); ++at) {
    served[lane_of(at)] = received[at];
    group.traffic.ids_asked += sent[at].ids;
    group.traffic.ids_served += received[at].ids;
  }
  return served;
}

/// Call count(), then pack() with the result of exchange_sizes(), then send(), which is a collective. All ranks must
/// have requests for the same tables in the same order. The arrays are in the scratch of the call that is passed in.
template <memory_space Space>
class id_exchange {
 public:
  /// Counts the ids for each owner, and reports bad ids.
  template <back_end Backend>
  void count(call<Backend>& work, int ranks, const std::vector<request>& requests) {
    const trace_scope scope(work.backend, "route");
    ranks_ = ranks;
    std::int64_t cell_count = 0;
    requests_ = work.share(std::int64_t{std::ssize(requests)}, [&](std::int64_t index) {
      request query = requests[static_cast<std::size_t>(index)];
      query.index = index;
      query.tile_bags = tile_bags_for(query, is_synchronous<Backend>);
      query.first_tile = std::exchange(tile_count_, tile_count_ + query.tiles());
      query.first_cell = std::exchange(cell_count, cell_count + query.tiles() * query.map.row_parts());
      query.first_listed = std::exchange(list_size_, list_size_ + query.list_size());
      positions_ += query.span.size();
      return query;
    });
    cells_ = work.template scratch<routing_cell>(cell_count);
    sums_ = work.template scratch<std::int64_t>(cell_count + 1);
    auto* const sizes = work.template scratch<lane_size>(lane_count());
    work.primitives.for_each(tile_count_, count_tile{requests_, cells_, work.faults}, work_of_tile());
    work.primitives.scan(cell_count, cell_counts{cells_}, sums_);
    work.primitives.for_each(lane_count(), measure_lane{requests_, sums_, ranks_, sizes});
    sizes_ = work.template host_scratch<lane_size>(lane_count());
    copy_and_wait(work.backend, sizes_, sizes, lane_count());
    require(work.primitives.take_fault());
  }

  std::vector<lane_size> sizes() const { return {sizes_, sizes_ + lane_count()}; }

  template <back_end Backend, class Group>
  void pack(call<Backend>& work, const Group& group, const std::vector<lane_size>& served) {
    const trace_scope scope(work.backend, "route");
    // A rank's lanes to itself are not sent: it serves them from where it packed them.
    const auto asked = work.list(lane_count(), [&](std::int64_t at) { return id_lane{sizes_[at]}; });
    asked_ = asked.data();
    served_ =
        work.list(lane_count(),
                  [&](std::int64_t at) { return at % ranks_ == group.rank() ? id_lane{} : id_lane{served.data()[at]}; })
            .data();
    lay_out(work, group, leaving_, asked_);
    lay_out(work, group, arriving_, served_);
    for (std::int64_t at = group.rank(); at < lane_count(); at += ranks_) served_[at] = asked_[at];

    const auto lanes = work.share(asked);
    partials_ = work.template scratch<std::int64_t>(list_size_);
    work.primitives.for_each(tile_count_, pack_tile{requests_, cells_, sums_, lanes.items, ranks_, partials_},
                             work_of_tile());
  }

  template <back_end Backend, class Group>
  void send(Backend& backend, Group& group) const {
    leaving_.send_into(backend, group, arriving_);
  }

  const request& counted(std::int64_t index) const { return requests_.peek(index); }
  const std::int64_t* partials() const { return partials_; }
  const id_lane& asked_of(const request& query, std::int64_t rank) const { return asked_[lane_at(query, rank)]; }
  const id_lane& served_for(const request& query, std::int64_t rank) const { return served_[lane_at(query, rank)]; }

 private:
  /// Chooses the bags per tile, so that a request has at most a few cells for each bag, however many ranks there are.
  /// On the host, starting a tile costs as much as routing several ids, so tiles are large. A device needs as many
  /// threads as possible, so they are small.
  static std::int64_t tile_bags_for(const request& query, bool on_host) {
    constexpr std::int64_t host_tile_ids = 512;
    if (!on_host) return ceil_div(query.map.row_parts(), 8);
    return larger<std::int64_t>(query.map.row_parts(),
                                host_tile_ids * query.segments / larger(larger(query.span.size(), query.segments), 1));
  }

  static std::int64_t words_for(std::int64_t halves) { return ceil_div(halves, 2); }
  static std::int64_t start_words(lane_size size) { return size.partials == size.ids ? 0 : words_for(size.partials); }

  std::int64_t lane_count() const { return requests_.size() * ranks_; }
  std::int64_t work_of_tile() const { return 16 * (positions_ / larger(tile_count_, 1) + 1); }
  std::int64_t lane_at(const request& query, std::int64_t rank) const { return query.index * ranks_ + rank; }

  template <back_end Backend, class Group>
  void lay_out(call<Backend>& work, const Group& group, message<std::uint64_t, Space>& words, id_lane* lanes) const {
    const auto count = static_cast<std::size_t>(lane_count());
    const auto id_words = [&](std::size_t at) {
      const bool are_short = requests_.peek(static_cast<std::int64_t>(at) / ranks_).has_short_ids();
      return are_short ? words_for(lanes[at].size.ids) : lanes[at].size.ids;
    };
    const auto starts = words.lay_out(work, group, count, [&](std::size_t at) {
      const lane_size size = lanes[at].size;
      return id_words(at) + start_words(size) + (size.weighted != 0 ? words_for(size.ids) : 0);
    });
    for (std::size_t at = 0; at < count; ++at) {
      id_lane& lane = lanes[at];
      if (lane.size.ids == 0) continue;
      lane.ids = starts[at];
      if (start_words(lane.size) > 0) lane.starts = reinterpret_cast<std::uint32_t*>(starts[at] + id_words(at));
      lane.weights = reinterpret_cast<float*>(starts[at] + id_words(at) + start_words(lane.size));
    }
  }

  std::int64_t ranks_ = 0;
  shared_list<request> requests_ = {};
  std::int64_t tile_count_ = 0;
  std::int64_t positions_ = 0;
  std::int64_t list_size_ = 0;
  routing_cell* cells_ = nullptr;
  std::int64_t* sums_ = nullptr;
  std::int64_t* partials_ = nullptr;
  lane_size* sizes_ = nullptr;
  // This rank's lanes as a requester and as an owner, ordered by request and then by rank.
  id_lane* asked_ = nullptr;
  id_lane* served_ = nullptr;
  message<std::uint64_t, Space> leaving_;
  message<std::uint64_t, Space> arriving_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
