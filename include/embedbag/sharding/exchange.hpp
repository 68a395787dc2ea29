// Moves the ids of some requests to their owners, and values either way, in one message for each pair of ranks.
#pragma once

#include <embedbag/engine/checks.hpp>
#include <embedbag/sharding/rank_group.hpp>
#include <embedbag/sharding/routing.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The partial bags that a rank has been sent for one of its tables.
struct served_bags {
  std::int64_t table;
  pooling::any pooling;
  bag_arrays bags;
  any_matrix values;
  bag_totals* found;  // to be filled for each bag, unless null
};

/// Call count(), send_ids(), and then return_results() or send_gradients(). All ranks have requests for the same
/// tables in the same order. Its arrays are in the call's scratch.
template <std::floating_point T, back_end Backend, class Group>
class exchange {
 public:
  exchange(call<Backend>& work, Group& group)
      : work_(work), group_(group), ranks_(group.size()), own_rank_(group.rank()) {}

  bool empty() const { return requests_.size() == 0; }

  /// Needs no other rank. It reports bad ids.
  void count(const std::vector<request>& requests) {
    if (requests.empty()) return;
    const trace_scope scope(work_.backend, "route");
    std::int64_t cell_count = 0;
    requests_ = work_.share(std::int64_t{std::ssize(requests)}, [&](std::int64_t index) {
      request query = requests[static_cast<std::size_t>(index)];
      query.index = index;
      // There are about as many cells as bags at most, however many ranks there are. On the host, starting a tile costs
      // more than routing a few bags of one id.
      const int least = is_synchronous<Backend> && query.span.size() <= query.segments ? 128 : 8;
      query.tile_bags = std::bit_ceil(static_cast<std::uint32_t>(larger(query.map.row_parts(), least)));
      query.first_cell = std::exchange(cell_count, cell_count + query.tiles() * query.map.row_parts());
      query.first_position = std::exchange(positions_, positions_ + query.span.size()) - query.span.begin;
      asks_found_ = asks_found_ || query.asks_found;
      return query;
    });
    cells_ = work_.template scratch<routing_cell>(cell_count);
    sums_ = work_.template scratch<std::int64_t>(cell_count + 1);
    auto* const sizes = work_.template scratch<lane_size>(lane_count());
    work_.primitives.for_each_segment(requests_, count_tile{cells_, work_.faults});
    work_.primitives.scan(cell_count, cell_counts{cells_}, sums_);
    work_.primitives.for_each(lane_count(), measure_lane<shared_list<request>>{requests_, sums_, ranks_, sizes});
    requesting_.sizes = read_back(work_.backend, sizes, lane_count());
    require(work_.primitives.take_fault());
  }

  /// Collective. `also` runs after the allocations. If it or they fail on any rank, all ranks throw.
  void send_ids(const signature& local, const std::function<void()>& also = [] {}) {
    exchange_sizes();
    group_.together(work_.backend, local, [&] {
      const trace_scope scope(work_.backend, "route");
      lay_out(requesting_);
      lay_out(serving_);
      pack();
      also();
    });
    send(requesting_.words, serving_.words);
  }

  /// What this rank was sent, by request and then by rank: the order of the joined batch. It is never empty.
  const std::vector<served_bags>& served() const { return served_; }

  /// Collective. For requests with `asks_found`, returns the totals of the keys that were found.
  void return_found() {
    if (!asks_found_) return;
    send(serving_.found, requesting_.found);
    work_.primitives.for_each_segment(requests_, add_found<T>{routes_});
  }

  /// Collective. Takes the results of served() to the matrices of the requesting ranks.
  void return_results() {
    for (std::int64_t index = 0; index < requests_.size(); ++index) {
      if (!broadcasts_results(requests_.peek(index))) continue;
      const lane<T>& own = serving_.lanes.peek(index * ranks_ + own_rank_);
      repeat(serving_, index, own_rank_, &lane<T>::values, own.size.partials * own.columns.size());
    }
    send(serving_.values, requesting_.values);
    const trace_scope scope(work_.backend, "combine");
    work_.primitives.for_each_segment_row(requests_, combine_partials<T>{routes_});
  }

  /// Collective. In place of return_results(), for one request on spread rows whose bags each have one id that is a
  /// row. Nothing needs combining then, so it returns the rows where they arrive, bit for bit.
  T* return_rows() {
    send(serving_.values, requesting_.values);
    return requesting_.values.elements.data();
  }

  /// Which of those rows belongs to a bag. Only on the host.
  std::int64_t returned_row_of(std::int64_t bag) const {
    const lane<T>& from = routes_.lanes[routes_.partials[bag] >> 32];
    return (from.values - requesting_.values.elements.data()) / from.columns.size() +
           (routes_.partials[bag] & 0xffffffff);
  }

  /// Collective. Takes the gradients in the requests' matrices to those of served().
  void send_gradients() {
    {
      const trace_scope scope(work_.backend, "route");
      work_.primitives.for_each_segment_row(requests_, spread_gradient<T>{routes_});
    }
    send(requesting_.values, serving_.values);
  }

 private:
  using space = typename Backend::space_type;

  /// The parts for or from the other ranks, in rank order.
  template <class Element>
  struct message {
    std::vector<std::int64_t> counts;
    array_view<Element, space> elements;
  };

  /// This rank's lanes in one of its two roles, by request and then by rank.
  struct side {
    std::vector<lane_size> sizes;
    shared_list<lane<T>> lanes = {};
    message<std::uint64_t> words;
    message<T> values;
    message<bag_totals> found;
  };

  /// Every rank has the same bags, so it looks them up in its own columns and sends the results to all.
  static bool broadcasts_results(const request& query) { return query.id_ranks.size() < query.value_ranks.size(); }

  static std::int64_t words_for(std::int64_t halves) { return ceil_div(halves, 2); }
  static std::int64_t id_words(const request& query, lane_size size) {
    return query.has_short_ids() ? words_for(size.ids) : size.ids;
  }
  static std::int64_t start_words(lane_size size) { return size.partials == size.ids ? 0 : words_for(size.partials); }
  static std::int64_t word_count(const request& query, lane_size size) {
    return id_words(query, size) + start_words(size) + (size.weighted != 0 ? words_for(size.ids) : 0);
  }

  std::int64_t lane_count() const { return requests_.size() * ranks_; }
  std::size_t lane_at(std::int64_t index, std::int64_t rank) const {
    return static_cast<std::size_t>(index * ranks_ + rank);
  }

  void exchange_sizes() {
    const std::int64_t count = requests_.size();
    std::vector<lane_size> sent(requesting_.sizes.size());
    std::vector<lane_size> received(sent.size());
    serving_.sizes.resize(sent.size());
    const auto for_each_lane = [&](const auto& function) {
      for (std::int64_t at = 0; at < lane_count(); ++at) {
        const std::int64_t rank = at / count;
        if (broadcasts_results(requests_.peek(at % count)) && rank != own_rank_)
          requesting_.sizes[lane_at(at % count, rank)].ids = 0;
        function(static_cast<std::size_t>(at), lane_at(at % count, rank));
      }
    };
    for_each_lane([&](std::size_t by_rank, std::size_t by_request) { sent[by_rank] = requesting_.sizes[by_request]; });
    const std::vector<std::int64_t> each(static_cast<std::size_t>(ranks_), count);
    embedbag::all_to_all(work_.backend, group_, sent, each, received, each);
    for_each_lane([&](std::size_t by_rank, std::size_t by_request) {
      serving_.sizes[by_request] = received[by_rank];
      group_.traffic.ids_asked += sent[by_rank].ids;
      group_.traffic.ids_served += received[by_rank].ids;
    });
  }

  /// Allocates a message, and says where each rank's part starts.
  template <class Element>
  std::vector<Element*> starts_of(message<Element>& made) {
    const std::int64_t total = std::accumulate(made.counts.begin(), made.counts.end(), std::int64_t{0});
    // A rank's part for itself is not sent, and comes after the rest.
    const std::int64_t kept = std::exchange(made.counts[static_cast<std::size_t>(own_rank_)], 0);
    Element* next = work_.template scratch<Element>(total);
    made.elements = {next, total - kept};
    std::vector<Element*> starts;
    for (const std::int64_t count : made.counts) starts.push_back(std::exchange(next, next + count));
    starts[static_cast<std::size_t>(own_rank_)] = next;
    return starts;
  }

  range columns_of(const request& query, std::int64_t owner) const {
    const table_shard shard = query.map.shard(static_cast<int>(owner));
    const std::int64_t first = query.map.split_output ? 0 : shard.first_column;
    return {first, first + shard.dim};
  }

  void lay_out(side& role) {
    const bool serves = &role == &serving_;
    const auto describe = [&](std::int64_t at) {
      const range columns = columns_of(requests_.peek(at / ranks_), serves ? own_rank_ : at % ranks_);
      return lane<T>{.size = role.sizes[static_cast<std::size_t>(at)], .columns = columns};
    };
    const auto words_of = [&](std::int64_t at, lane_size size) {
      return size.ids == 0 ? 0 : word_count(requests_.peek(at / ranks_), size);
    };
    const auto found_of = [&](std::int64_t at, lane_size size) {
      return requests_.peek(at / ranks_).asks_found ? std::int64_t{size.partials} : 0;
    };
    role.words.counts = role.values.counts = role.found.counts =
        std::vector<std::int64_t>(static_cast<std::size_t>(ranks_));
    for (std::int64_t at = 0; at < lane_count(); ++at) {
      if (serves && at % ranks_ == own_rank_) continue;
      const lane<T> made = describe(at);
      role.words.counts[static_cast<std::size_t>(at % ranks_)] += words_of(at, made.size);
      role.values.counts[static_cast<std::size_t>(at % ranks_)] += made.size.partials * made.columns.size();
      role.found.counts[static_cast<std::size_t>(at % ranks_)] += found_of(at, made.size);
    }
    std::vector<std::uint64_t*> words = starts_of(role.words);
    std::vector<T*> values = starts_of(role.values);
    std::vector<bag_totals*> found = starts_of(role.found);
    role.lanes = work_.share(lane_count(), [&](std::int64_t at) {
      if (serves && at % ranks_ == own_rank_) return requesting_.lanes.peek(at);
      const auto rank = static_cast<std::size_t>(at % ranks_);
      lane<T> made = describe(at);
      made.values = std::exchange(values[rank], values[rank] + made.size.partials * made.columns.size());
      if (made.size.ids == 0) return made;
      if (found_of(at, made.size) > 0) made.found = std::exchange(found[rank], found[rank] + made.size.partials);
      made.ids = made.words = std::exchange(words[rank], words[rank] + words_of(at, made.size));
      std::uint64_t* const after_ids = made.words + id_words(requests_.peek(at / ranks_), made.size);
      if (start_words(made.size) > 0) made.starts = reinterpret_cast<std::uint32_t*>(after_ids);
      made.weights = reinterpret_cast<float*>(after_ids + start_words(made.size));
      return made;
    });
    if (serves) list_served();
  }

  void list_served() {
    for (std::int64_t at = 0; at < lane_count(); ++at) {
      const request& query = requests_.peek(at / ranks_);
      const lane<T>& from = serving_.lanes.peek(at);
      if (from.size.ids == 0 && at % ranks_ != own_rank_) continue;
      bag_arrays batch = {
          .ids = {from.ids, from.size.ids, query.has_short_ids() ? index_type::uint32 : index_type::int64},
          .offsets = {from.starts, from.starts != nullptr ? from.size.partials : 0, index_type::uint32},
          .weights = from.weights,
          .weight_count = from.size.ids,
          .count = from.size.partials,
          .weighted = from.size.weighted != 0};
      if (from.starts == nullptr) batch = with_fixed_length(batch, 1);
      served_.push_back({query.table, picks_a_row(query.pooling.combines) ? query.pooling : pooling::any(), batch,
                         any_matrix::of(matrix_view<T, space>(from.values, batch.count, from.columns.size())),
                         from.found});
    }
  }

  void pack() {
    routes_ = {requesting_.lanes.items, ranks_, work_.template scratch<std::int64_t>(positions_)};
    work_.primitives.for_each_segment(requests_, pack_tile<T>{routes_, cells_, sums_});
    for (std::int64_t index = 0; index < requests_.size(); ++index) {
      const request& query = requests_.peek(index);
      if (query.map.spreads_rows() || query.id_ranks.size() < 2) continue;
      repeat(requesting_, index, 0, &lane<T>::words, word_count(query, requesting_.sizes[lane_at(index, 0)]));
    }
  }

  template <class Element>
  void repeat(const side& role, std::int64_t index, std::int64_t source, Element* lane<T>::* array,
              std::int64_t count) {
    work_.primitives.for_each(count, repeat_lane<T, Element>{role.lanes.items + index * ranks_, ranks_, source, array});
  }

  template <class Element>
  void send(const message<Element>& from, const message<Element>& to) {
    embedbag::all_to_all(work_.backend, group_, from.elements, from.counts, to.elements, to.counts);
  }

  call<Backend>& work_;
  Group& group_;
  std::int64_t ranks_;
  std::int64_t own_rank_;
  shared_list<request> requests_ = {};
  std::int64_t positions_ = 0;
  bool asks_found_ = false;
  routing_cell* cells_ = nullptr;
  std::int64_t* sums_ = nullptr;
  routes<T> routes_ = {};
  side requesting_;
  side serving_;
  std::vector<served_bags> served_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
