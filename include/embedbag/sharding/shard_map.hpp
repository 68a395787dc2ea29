// The rules for each kind of sharding: which placements are valid, and where each row is stored.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/fault.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/model/schema.hpp>
#include <embedbag/sharding/plan.hpp>

#include <bit>
#include <cstdint>
#include <iterator>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline status check_placement(const table_placement& placed, bool dynamic, int ranks) {
  const auto unused = [&](const char* member) {
    return status(errc::bad_argument, {member, " is set, but means nothing to ", name_of(placed.kind), " sharding"});
  };
  if (placed.kind > sharding::key) return {errc::bad_argument, {"kind is ", static_cast<int>(placed.kind)}};
  if (placed.kind != sharding::whole && dynamic != (placed.kind == sharding::key)) {
    return {errc::bad_argument,
            {"a ", dynamic ? "dynamic" : "static", " table cannot have ", name_of(placed.kind), " sharding"}};
  }
  if (placed.rank != 0 && placed.kind != sharding::whole) return unused("rank");
  if (placed.rotation != 0 && placed.kind != sharding::row_mod) return unused("rotation");
  if (placed.same_batch && placed.kind != sharding::columns) return unused("same_batch");
  if (placed.split_output && !placed.same_batch) return {errc::bad_argument, {"split_output needs same_batch"}};
  if (placed.rank < 0 || placed.rank >= ranks) {
    return {errc::bad_argument, {"rank is ", placed.rank, ", but there are ", ranks, " ranks"}};
  }
  if (placed.rotation < 0) return {errc::bad_argument, {"rotation is ", placed.rotation, ", but must be at least 0"}};
  return {};
}

/// A checked placement of a table of known shape, which kernels can read. The rules of all kinds are here.
class shard_map {
 public:
  /// An id's location: which of the row_parts() has it, and its row in that part.
  struct address {
    int part;
    std::int64_t row;
  };

  sharding kind;
  bool same_batch;
  bool split_output;

  shard_map(const table_placement& placed, std::int64_t rows, std::int64_t dim, int ranks)
      : kind(placed.kind),
        same_batch(placed.same_batch),
        split_output(placed.split_output),
        ranks_(ranks),
        owner_(placed.rank),
        rotation_(placed.rotation % ranks),
        rows_(rows),
        dim_(dim),
        divisor_(kind == sharding::row_blocks ? larger(ceil_div(rows, ranks), 1) : ranks) {
    const auto divisor = static_cast<std::uint64_t>(divisor_);
    if (std::has_single_bit(divisor)) shift_ = std::countr_zero(divisor);
  }

  /// Whether different rows have different owners. If so, part p belongs to rank p.
  EMBEDBAG_INLINE bool spreads_rows() const {
    return kind == sharding::row_mod || kind == sharding::row_blocks || kind == sharding::key;
  }
  EMBEDBAG_INLINE int row_parts() const { return spreads_rows() ? ranks_ : 1; }

  /// The ranks that hold any part of the table.
  range holders() const { return kind == sharding::whole ? range{owner_, owner_ + 1} : range{0, ranks_}; }

  bool same_shards_as(const shard_map& other) const {
    return kind == other.kind && ranks_ == other.ranks_ && owner_ == other.owner_ && rotation_ == other.rotation_;
  }

  /// The id must be in the table.
  EMBEDBAG_INLINE address locate(std::int64_t id) const {
    if (kind == sharding::row_mod) {
      const std::int64_t row = quotient(id);
      const int part = static_cast<int>(id - row * divisor_) + rotation_;
      return {part < ranks_ ? part : part - ranks_, row};
    }
    if (kind == sharding::row_blocks) {
      const std::int64_t part = quotient(id);
      return {static_cast<int>(part), id - part * divisor_};
    }
    return {kind == sharding::key ? rank_of_key(id) : 0, id};
  }

  /// Calls function(locator), where the locator is equivalent to locate(). For row_mod on a power-of-two number of
  /// ranks, which is the commonest case, it is just a mask and a shift.
  template <class Function>
  EMBEDBAG_INLINE void with_locator(const Function& function) const {
    if (kind != sharding::row_mod || shift_ < 0)
      return function([this](std::int64_t id) EMBEDBAG_LAMBDA { return locate(id); });
    function([rotation = rotation_, mask = ranks_ - 1, shift = shift_](std::int64_t id)
                 EMBEDBAG_LAMBDA { return address{static_cast<int>(id + rotation) & mask, id >> shift}; });
  }

  table_shard shard(int rank) const {
    if (kind == sharding::row_mod) {
      const std::int64_t first = (rank + ranks_ - rotation_) % ranks_;
      return {ceil_div(larger(rows_ - first, 0), ranks_), dim_, first, ranks_};
    }
    if (kind == sharding::row_blocks) return {clamped(rows_ - rank * divisor_, 0, divisor_), dim_, rank * divisor_};
    if (kind == sharding::columns) {
      return {.rows = rows_, .dim = first_column(rank + 1) - first_column(rank), .first_column = first_column(rank)};
    }
    if (kind == sharding::key) return {ceil_div(rows_, ranks_), dim_};
    return {kind != sharding::whole || rank == owner_ ? rows_ : 0, dim_};
  }

 private:
  EMBEDBAG_INLINE std::int64_t quotient(std::int64_t id) const {
    if (shift_ >= 0) return id >> shift_;
    // Adding 0.5 keeps the product too far from an integer for rounding to change the quotient.
    constexpr std::int64_t exact_below = std::int64_t{1} << 49;
    return id < exact_below ? static_cast<std::int64_t>((static_cast<double>(id) + 0.5) * reciprocal_) : id / divisor_;
  }

  // Saved checkpoints depend on this hash. It scrambles twice, so that one rank's keys are not correlated under the
  // hash of that rank's own index.
  EMBEDBAG_INLINE int rank_of_key(std::int64_t key) const {
    const std::uint64_t hash = scramble(scramble(static_cast<std::uint64_t>(key))) >> 32U;
    return static_cast<int>(hash * static_cast<std::uint64_t>(ranks_) >> 32U);
  }

  std::int64_t first_column(int rank) const { return dim_ / ranks_ * rank + smaller(dim_ % ranks_, rank); }

  int ranks_;
  int owner_;
  int rotation_;
  int shift_ = -1;
  std::int64_t rows_;
  std::int64_t dim_;
  std::int64_t divisor_;
  double reciprocal_ = 1 / static_cast<double>(divisor_);
};

/// The plan's placements, in the order of the schema's tables.
inline std::vector<const table_placement*> placements_of(const schema& described, const sharding_plan& plan) {
  std::vector<const table_placement*> placements(static_cast<std::size_t>(checked_table_count(described)));
  for (const table_placement& placed : plan.tables) {
    if (std::exchange(placements[static_cast<std::size_t>(described.table_index(placed.table))], &placed) != nullptr) {
      fail(errc::bad_argument, {"the plan places table \"", placed.table, "\" more than once"});
    }
  }
  for (std::size_t table = 0; table < placements.size(); ++table) {
    if (placements[table] == nullptr) placements[table] = &plan[described.tables()[table].name];  // which throws
  }
  return placements;
}

/// Returns a map for each table of a schema. Throws errc::bad_argument unless the plan has exactly one valid placement
/// for each.
inline std::vector<shard_map> map_shards(const schema& described, const sharding_plan& plan, int ranks) {
  const std::vector<const table_placement*> placements = placements_of(described, plan);
  std::vector<shard_map> maps;
  for (const table_spec& spec : described.tables()) {
    const table_placement& placed = *placements[maps.size()];
    require(located(table_site(described, std::ssize(maps)), check_placement(placed, spec.dynamic.has_value(), ranks)));
    maps.emplace_back(placed, spec.rows, spec.dim, ranks);
  }
  return maps;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
