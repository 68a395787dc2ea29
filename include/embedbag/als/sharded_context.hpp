// A call on all ranks of a user's communicator. Both tables have row_mod sharding.
#pragma once

#include <embedbag/als/context.hpp>
#include <embedbag/als/histories.hpp>
#include <embedbag/als/options.hpp>
#include <embedbag/sharding/value_exchange.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <optional>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::als {

template <communicator<backend::host> Communicator>
class sharded_context final : public context {
 public:
  sharded_context(backend::host& used, Communicator& ranks, const char* call_name,
                  const embedbag::als::exchange_options& options)
      : context(used), group_(ranks), signature_{.call = digest().add(call_name)} {
    shard = map_of(0).shard(group_.rank());
    max_ids_per_round = options.max_ids_per_round;
  }

 private:
  shard_map map_of(std::int64_t rows, std::int64_t dim = 0) const { return {{}, rows, dim, group_.size()}; }

  void run_together(const std::function<void()>& step) override { group_.together(cpu, signature_, step); }
  void require_same(std::initializer_list<named_setting> settings) override { group_.require_same(cpu, settings); }

  std::int64_t total_rows(const factors& table) override {
    const std::vector<std::int64_t> all = from_every_rank(cpu, group_, table.rows);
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
    sum_(cpu, group_, values);
  }

  buffer<observed_pair> send_to_owners(const feature_base& by_user) override {
    const shard_map map = map_of(by_user.rows);
    const std::vector<std::int64_t> ones(static_cast<std::size_t>(group_.size()), 1);
    std::vector<std::int64_t> send_counts(ones.size());
    std::vector<std::int64_t> receive_counts(ones.size());
    for_each_pair(by_user, [&](std::int64_t, std::int64_t item, std::int64_t) {
      ++send_counts[static_cast<std::size_t>(map.locate(item).part)];
    });
    all_to_all(cpu, group_, send_counts, ones, receive_counts, ones);

    buffer<observed_pair> sent;
    buffer<observed_pair> received;
    together([&] {
      const auto room_for = [&](const std::vector<std::int64_t>& counts) {
        return uninitialized_buffer<observed_pair>(std::accumulate(counts.begin(), counts.end(), std::int64_t{0}),
                                                   primitives_of(cpu).scratch().allocator());
      };
      sent = room_for(send_counts);
      received = room_for(receive_counts);
      std::vector<std::int64_t> cursors(ones.size());
      std::exclusive_scan(send_counts.begin(), send_counts.end(), cursors.begin(), std::int64_t{0});
      for_each_pair(by_user, [&](std::int64_t user, std::int64_t item, std::int64_t position) {
        const auto [owner, row] = map.locate(item);
        sent.data()[cursors[static_cast<std::size_t>(owner)]++] = {global_row(user), row,
                                                                   by_user.bags.weight(position)};
      });
    });
    all_to_all(cpu, group_, sent, send_counts, received, receive_counts);
    return received;
  }

  bool fetch(call<backend::host>& round, const factors& table, const feature_base& histories,
             fetched_rows& rows) override {
    // Rows are only copied, so they keep their layout: the exchange treats each row's bytes as an array of floats.
    const std::int64_t floats = ceil_div(table.row_bytes(), std::int64_t{sizeof(float)});
    const std::int64_t count = rows.positions.size();
    id_exchange<memory::host> asked;
    std::uint64_t* ids = nullptr;
    id_runs runs = {};
    const bool any_positions = group_.on_any_rank(cpu, signature_, [&] {
      ids = round.scratch<std::uint64_t>(count);
      runs = round.scratch_runs(count);
      for (std::int64_t index = 0; index < count; ++index) {
        const std::int64_t id = histories.bags.ids[rows.positions.begin + index];
        ids[index] = static_cast<std::uint64_t>(histories.is_row(id) ? id : histories.rows);
      }
      round.primitives.group(ids, {static_cast<std::uint64_t>(histories.rows), true}, runs);
      const bag_arrays distinct = with_fixed_length({.ids = {runs.ids, *runs.count}, .offsets = {}}, 1);
      const shard_map map = map_of(histories.rows, floats);
      asked.count(round, group_.size(),
                  {{histories_of(distinct, histories.rows), {}, map, map.holders(), {0, distinct.count}}});
      return count > 0;
    });
    if (!any_positions) return false;

    const std::vector<lane_size> served_sizes = exchange_sizes(cpu, group_, asked.sizes());
    std::optional<value_exchange<float, backend::host, rank_group<Communicator>>> transfer;
    together([&] {
      asked.pack(round, group_, served_sizes);
      transfer.emplace(round, group_, asked, std::vector<valued_request>{{asked.counted(0)}});
    });
    asked.send(cpu, group_);
    for (const served_bags& served : transfer->served()) {
      for (std::int64_t index = 0; index < served.bags.count; ++index) {
        std::memcpy(static_cast<float*>(served.values.data) + index * floats, table.row(served.bags.ids[index]),
                    static_cast<std::size_t>(table.row_bytes()));
      }
    }
    rows.table = table;
    rows.table.data = transfer->return_rows();
    rows.table.rows = *runs.count;
    rows.table.stride = floats * std::int64_t{sizeof(float)} / table.element_bytes();
    rows.slots = ids;  // The ids are no longer needed, so their array is reused.
    for (std::int64_t run = 0; run < *runs.count; ++run) {
      const auto slot = static_cast<std::uint64_t>(transfer->returned_row_of(run));
      for (std::int64_t at = runs.starts[run]; at < runs.starts[run + 1]; ++at) ids[runs.positions[at]] = slot;
    }
    return true;
  }

  rank_group<Communicator> group_;
  signature signature_;
  rank_order_sum<double, memory::host> sum_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::als
