// A greedy choice of where tables go.
#pragma once

#include <embedbag/model/schema.hpp>
#include <embedbag/rule/rule.hpp>
#include <embedbag/sharding/shard_map.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// Describes the ranks and the workload to plan_shards(). Only `memory` is required.
struct planner_options {
  /// The bytes that each rank has for tables and optimizer state. Its size is the number of ranks.
  std::vector<std::int64_t> memory = {};
  /// The mean number of ids in a bag, for each feature. If it is empty, every mean is taken to be 1.
  std::vector<double> bag_lengths = {};
  /// The bytes for each table value, including its optimizer state: 4 for f32 with SGD, and 12 with Adam.
  double bytes_per_value = 4;
  /// Extra bytes for each row, such as 4 for row-wise Adagrad.
  double bytes_per_row = 0;
  /// A table of at most this many bytes is replicated, if there is room.
  std::int64_t replicate_up_to = std::int64_t{1} << 20;
};

namespace EMBEDBAG_DETAIL {

class greedy_planner {
 public:
  greedy_planner(const schema& described, const planner_options& options)
      : described_(described),
        options_(options),
        free_(options.memory.begin(), options.memory.end()),
        loads_(free_.size()),
        work_(described.tables().size()) {
    check();
    for (std::size_t feature = 0; feature < described.features().size(); ++feature) {
      const std::int64_t table = described.table_of(static_cast<std::int64_t>(feature));
      const double length = options.bag_lengths.empty() ? 1 : options.bag_lengths[feature];
      work_[static_cast<std::size_t>(table)] += length * static_cast<double>(described.table(table).dim);
    }
    fair_load_ = std::accumulate(work_.begin(), work_.end(), 0.0) / static_cast<double>(ranks());
  }

  /// Places the largest table first. Unless `thrifty` is set, it uses extra memory to reduce traffic.
  status place_all(bool thrifty, sharding_plan& plan) {
    std::vector<std::size_t> order(work_.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(),
              [&](std::size_t a, std::size_t b) { return bytes(a) != bytes(b) ? bytes(a) > bytes(b) : a < b; });
    plan.tables.resize(order.size());
    for (const std::size_t table : order) {
      const std::optional<table_placement> chosen = choose(table, thrifty);
      if (!chosen) {
        return {errc::too_large,
                {"table \"", spec(table).name, "\" does not fit: it needs ", static_cast<std::int64_t>(bytes(table)),
                 " bytes, and after the larger tables the ", ranks(), " ranks have from ",
                 static_cast<std::int64_t>(*std::min_element(free_.begin(), free_.end())), " to ",
                 static_cast<std::int64_t>(*std::max_element(free_.begin(), free_.end())), " each"}};
      }
      take(table, plan.tables[table] = *chosen);
    }
    return {};
  }

 private:
  int ranks() const { return static_cast<int>(free_.size()); }
  const table_spec& spec(std::size_t table) const { return described_.tables()[table]; }

  void check() const {
    if (free_.empty()) fail(errc::bad_argument, {"memory is empty, but must have a size for each rank"});
    for (const double bytes : free_) require_at_least_zero("a rank's memory", bytes);
    if (!options_.bag_lengths.empty() && options_.bag_lengths.size() != described_.features().size()) {
      fail(errc::bad_shape, {"bag_lengths has ", options_.bag_lengths.size(), " values, but there are ",
                             described_.feature_count(), " features"});
    }
    for (const double length : options_.bag_lengths) require_at_least_zero("a bag length", length);
    require_above_zero("bytes_per_value", options_.bytes_per_value);
    require_at_least_zero("bytes_per_row", options_.bytes_per_row);
  }

  double bytes_of(std::size_t table, const table_shard& shard) const {
    const double index_bytes = spec(table).dynamic ? 32 : 0;
    return static_cast<double>(shard.rows) *
           (static_cast<double>(shard.dim) * options_.bytes_per_value + options_.bytes_per_row + index_bytes);
  }
  double bytes(std::size_t table) const { return bytes_of(table, {spec(table).rows, spec(table).dim}); }
  double bytes_on(std::size_t rank, std::size_t table, const table_placement& placed) const {
    return bytes_of(table, shard_map(placed, spec(table).rows, spec(table).dim, ranks()).shard(static_cast<int>(rank)));
  }

  bool fits(std::size_t table, const table_placement& placed) const {
    for (std::size_t rank = 0; rank < free_.size(); ++rank) {
      if (bytes_on(rank, table, placed) > free_[rank]) return false;
    }
    return true;
  }

  /// The least busy rank that has room for the whole table.
  std::optional<std::size_t> best_owner(std::size_t table) const {
    std::optional<std::size_t> best;
    for (std::size_t rank = 0; rank < free_.size(); ++rank) {
      if (free_[rank] >= bytes(table) && (!best || loads_[rank] < loads_[*best])) best = rank;
    }
    return best;
  }

  std::optional<table_placement> choose(std::size_t table, bool thrifty) const {
    const std::string& name = spec(table).name;
    const table_placement everywhere = {.table = name, .kind = sharding::replicated};
    const bool small = bytes(table) <= static_cast<double>(options_.replicate_up_to);
    if (!thrifty && small && !spec(table).dynamic && fits(table, everywhere)) return everywhere;

    // An unsplit table costs one partial result for each bag, however many ranks there are.
    const std::optional<std::size_t> owner = best_owner(table);
    const table_placement whole = {.table = name, .kind = sharding::whole, .rank = static_cast<int>(owner.value_or(0))};
    if (!thrifty && owner && loads_[*owner] + work_[table] <= fair_load_ * (1 + 1e-9)) return whole;
    table_placement by_row = {.table = name, .kind = sharding::key};
    if (!spec(table).dynamic) by_row = {.table = name, .rotation = static_cast<int>(table % free_.size())};
    if (fits(table, by_row)) return by_row;
    return owner ? std::optional(whole) : std::nullopt;
  }

  void take(std::size_t table, const table_placement& placed) {
    for (std::size_t rank = 0; rank < free_.size(); ++rank) {
      free_[rank] -= bytes_on(rank, table, placed);
      if (placed.kind != sharding::whole) loads_[rank] += work_[table] / ranks();
    }
    if (placed.kind == sharding::whole) loads_[static_cast<std::size_t>(placed.rank)] += work_[table];
  }

  const schema& described_;
  const planner_options& options_;
  std::vector<double> free_;
  std::vector<double> loads_;
  std::vector<double> work_;  // of each table: the values read for one sample
  double fair_load_ = 0;
};

}  // namespace EMBEDBAG_DETAIL

/// Chooses a plan greedily. It replicates small tables, keeps a table whole if its rank stays within an even share of
/// the work, and shards the rest by row or by key. A dynamic table is assumed to be full. If that plan does not fit in
/// memory, it shards every table that it can. If that does not fit either, it throws errc::too_large, naming a table.
/// It is not a collective, and the same arguments always give the same plan.
[[nodiscard]] EMBEDBAG_API inline sharding_plan plan_shards(const schema& described, const planner_options& options) {
  sharding_plan plan;
  if (!detail::greedy_planner(described, options).place_all(/*thrifty=*/false, plan).ok()) {
    detail::require(detail::greedy_planner(described, options).place_all(/*thrifty=*/true, plan));
  }
  return plan;
}

}  // namespace embedbag::inline EMBEDBAG_ABI
