// Where a call runs: on one back end, alone or as one of several ranks.
#pragma once

#include <embedbag/als/factors.hpp>
#include <embedbag/backend/host/host.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/sharding/plan.hpp>
#include <embedbag/sharding/rank_group.hpp>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI::detail::als {

/// A user's item, as the item's owner stores it.
struct observed_pair {
  std::int64_t user;
  std::int64_t local_item;
  double confidence;  // not a float, which would leave padding to be sent
};

/// The rows behind some positions of a batch. That of position p is row slots[p - positions.begin] of `table`.
struct fetched_rows {
  factors table;
  range positions;
  const std::uint64_t* slots = nullptr;
};

/// The steps that all ranks take together. They are virtual, so that the solver is compiled once, and a program with
/// no communicator does not compile the exchange.
class collectives {
 public:
  virtual ~collectives() = default;

  /// Runs a step that involves no other rank. If it throws on any rank, all throw the same error.
  virtual void together(const std::function<void()>& step) = 0;
  virtual void require_same(std::initializer_list<named_setting> settings) = 0;
  /// The row count of the whole table. Throws unless each rank has its share.
  virtual std::int64_t total_rows(const factors& shard) = 0;
  virtual void sum(std::span<double> values) = 0;
  /// Sends each pair to its item's owner, and returns those that this rank received.
  virtual buffer<observed_pair> send_to_owners(const feature_base& by_user) = 0;
  /// One round: fetches the rows at `rows.positions` into the scratch of `round`, and serves the other ranks from
  /// `shard`. False if no rank gave any positions.
  virtual bool fetch(call<backend::host>& round, const factors& shard, const feature_base& histories,
                     fetched_rows& rows) = 0;
};

struct context {
  backend::host& cpu;
  collectives* ranks = nullptr;  // null if this process is alone
  table_shard shard = {};        // says which rows of each table this rank has, but not how many
  std::int64_t max_ids_per_round = 1;

  std::int64_t global_row(std::int64_t local_row) const { return shard.first_row + local_row * shard.row_step; }
  std::int64_t total_rows(const factors& table) const {
    return ranks != nullptr ? ranks->total_rows(table) : table.rows;
  }

  /// Whatever can fail on one rank alone, an allocation too, must run in such a step.
  template <class Step>
  void together(const Step& step) const {
    if (ranks != nullptr) return ranks->together(std::cref(step));
    step();
  }

  void require_same(std::initializer_list<named_setting> settings) const {
    if (ranks != nullptr) ranks->require_same(settings);
  }

  void sum_across_ranks(std::span<double> values) const {
    if (ranks != nullptr) ranks->sum(values);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::detail::als
