// A call on all ranks of a user's communicator. Both tables have row_mod sharding.
#pragma once

#include <embedbag/als/context.hpp>
#include <embedbag/als/histories.hpp>
#include <embedbag/als/options.hpp>
#include <embedbag/sharding/shard_map.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::als {

/// Numbers each position's row by its owner and then by its row there. Skipped ids come after all the owners.
struct list_addresses {
  feature_base histories;
  std::int64_t first;
  shard_map map;
  std::int64_t share;  // the most rows that a rank has
  std::uint64_t* addresses;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    const std::int64_t id = histories.bags.ids[first + index];
    const auto found = histories.is_row(id) ? map.locate(id) : shard_map::address{map.row_parts(), 0};
    addresses[index] = static_cast<std::uint64_t>(found.part * share + found.row);
  }
};

struct find_owners_runs {
  id_runs runs;
  std::int64_t share;
  std::int64_t* offsets;

  EMBEDBAG_INLINE void operator()(std::int64_t rank) const { offsets[rank] = runs.first_run_from(rank * share); }
};

/// The rows come back in the order of the runs, so a run's number is the slot of all its positions.
struct assign_slots {
  static constexpr bool is_scalar = true;

  id_runs runs;
  std::uint64_t* slots;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t run) const {
    const range span = runs.span(run);
    for (std::int64_t at = span.begin + team.rank(); at < span.end; at += team.size()) {
      slots[runs.positions[at]] = static_cast<std::uint64_t>(run);
    }
  }
};

/// Packs the rows at some addresses, in the table's own layout.
struct serve_row {
  factors table;
  const std::int64_t* addresses;
  std::int64_t first_address;
  std::byte* rows;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t index) const {
    table.visit<float>([&](auto* elements) EMBEDBAG_LAMBDA {
      const auto* from = elements + (addresses[index] - first_address) * table.stride;
      auto* to = reinterpret_cast<decltype(elements)>(rows) + index * table.cols;
      team.template for_columns<float>(table.cols, [&](auto at) EMBEDBAG_LAMBDA { at.store(to, at.load(from)); });
    });
  }
};

template <back_end Backend, communicator<Backend> Communicator>
class sharded_context final : public context<Backend> {
  using context<Backend>::backend;
  using context<Backend>::together;

 public:
  sharded_context(Backend& used, Communicator& ranks, const char* call_name,
                  const embedbag::als::exchange_options& options)
      : context<Backend>(used), group_(ranks) {
    signature_.call = digest().add(call_name);
    this->shard = map_of(0).shard(group_.rank());
    constexpr bool is_on_host = std::same_as<typename Backend::space_type, memory::host>;
    const std::int64_t round_ids = options.max_ids_per_round.value_or(is_on_host ? 65'536 : 1'048'576);
    // One rank has no rounds, but still refuses a bad size.
    if (group_.size() > 1 || round_ids < 1) this->max_ids_per_round = round_ids;
  }

 private:
  /// How many items this rank sends to each rank, and receives from each.
  struct counts {
    std::vector<std::int64_t> sent;
    std::vector<std::int64_t> received;

    std::int64_t total_sent() const { return std::accumulate(sent.begin(), sent.end(), std::int64_t{0}); }
    std::int64_t total_received() const { return std::accumulate(received.begin(), received.end(), std::int64_t{0}); }
  };

  shard_map map_of(std::int64_t rows) const { return {{}, rows, 0, group_.size()}; }

  void run_together(const std::function<void()>& step) override { group_.together(backend, signature_, step); }
  void require_same(std::initializer_list<named_setting> settings) override { group_.require_same(backend, settings); }

  std::int64_t total_rows(const factors& table) override {
    const std::vector<std::int64_t> all = from_every_rank(backend, group_, table.rows);
    const std::int64_t total = std::accumulate(all.begin(), all.end(), std::int64_t{0});
    for (int rank = 0; const std::int64_t rows : all) {
      if (const std::int64_t share = map_of(total).shard(rank).rows; rows != share) {
        fail(errc::bad_shape, {table.name, " has ", rows, " rows on rank ", rank, ", but its share of ", total, " is ",
                               share, ": row r belongs to rank r % ", group_.size()});
      }
      ++rank;
    }
    return total;
  }

  void sum_across_ranks(std::span<double> values) override {
    together([&] { sum_.reserve(group_.size(), std::ssize(values)); });
    sum_(backend, group_, values);
  }

  /// `offsets`, in the back end's memory, says where the items for each rank start.
  counts exchange_counts(const std::int64_t* offsets) {
    const std::vector<std::int64_t> ones(static_cast<std::size_t>(group_.size()), 1);
    const std::vector<std::int64_t> starts = read_back(backend, offsets, group_.size() + 1);
    counts both = {ones, ones};
    for (std::size_t rank = 0; rank < ones.size(); ++rank) both.sent[rank] = starts[rank + 1] - starts[rank];
    all_to_all(backend, group_, both.sent, ones, both.received, ones);
    return both;
  }

  template <class T>
  void exchange(const counts& both, const T* from, T* to) {
    using space = typename Backend::space_type;
    all_to_all(backend, group_, array_view<const T, space>(from, both.total_sent()), both.sent,
               array_view<T, space>(to, both.total_received()), both.received);
  }

  pair_arrays<Backend> send_to_owners(const feature_base& by_user) override {
    pair_arrays<Backend> sent;
    pair_arrays<Backend> received;
    if (this->alone()) return received;
    const pair_sort sort = {by_user, this->shard, nullptr, map_of(by_user.rows), true, group_.size()};
    together([&] { sent = sorted_pairs(backend, sort); });
    const counts both = exchange_counts(sent.offsets.data());
    together([&] { received.allocate(backend, both.total_received(), true, by_user.bags.weighted); });
    exchange(both, sent.users.data(), received.users.data());
    exchange(both, sent.items.data(), received.items.data());
    if (by_user.bags.weighted) exchange(both, sent.confidences.data(), received.confidences.data());
    primitives_of(backend).wait();  // before `sent` is freed
    return received;
  }

  bool fetch(call<Backend>& round, const factors& table, const feature_base& histories, fetched_rows& rows) override {
    const shard_map map = map_of(histories.rows);
    const std::int64_t share = map.shard(0).rows;
    const std::int64_t count = rows.positions.size();
    std::uint64_t* slots = nullptr;  // It holds the addresses until they are grouped.
    std::int64_t* offsets = nullptr;
    id_runs runs = {};
    const bool any_positions = group_.on_any_rank(backend, signature_, [&] {
      slots = round.template scratch<std::uint64_t>(count);
      offsets = round.template scratch<std::int64_t>(group_.size() + 1);
      runs = round.scratch_runs(count);
      round.primitives.for_each(count, list_addresses{histories, rows.positions.begin, map, share, slots});
      round.primitives.group(slots, {static_cast<std::uint64_t>(group_.size() * share), true}, runs);
      round.primitives.for_each(group_.size() + 1, find_owners_runs{runs, share, offsets});
      return count > 0;
    });
    if (!any_positions) return false;

    const counts asked = exchange_counts(offsets);
    counts bytes = {asked.received, asked.sent};
    for (std::int64_t& size : bytes.sent) size *= table.row_bytes();
    for (std::int64_t& size : bytes.received) size *= table.row_bytes();
    std::int64_t* addresses = nullptr;
    std::byte* served = nullptr;
    std::byte* fetched = nullptr;
    together([&] {
      addresses = round.template scratch<std::int64_t>(asked.total_received());
      served = round.template scratch<std::byte>(bytes.total_sent());
      fetched = round.template scratch<std::byte>(bytes.total_received());
    });
    exchange(asked, runs.ids, addresses);
    round.primitives.for_each_row(asked.total_received(), table.cols,
                                  serve_row{table, addresses, group_.rank() * share, served});
    exchange(bytes, served, fetched);
    round.primitives.for_each_row(asked.total_sent(), 32, assign_slots{runs, slots});
    rows.table.data = fetched;
    rows.table.rows = asked.total_sent();
    rows.table.stride = table.cols;
    rows.slots = slots;
    return true;
  }

  rank_group<Communicator> group_;
  signature signature_ = {};
  rank_order_sum<double, memory::host> sum_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::als
