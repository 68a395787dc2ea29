// A tree over a table's rows, which lets eviction and expiry find their rows without a full scan. Each node holds lower
// bounds on the usage of the rows under it. Using a key only raises its usage, so the bounds stay valid without an
// update for each lookup.
#pragma once

#include <embedbag/core/growing_array.hpp>
#include <embedbag/engine/keys/index.hpp>
#include <embedbag/engine/keys/lists.hpp>
#include <embedbag/model/dynamic_options.hpp>

#include <array>
#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A row's position in eviction order. The default value ranks above every row.
struct eviction_rank {
  std::int64_t usage = INT64_MAX;
  std::int64_t key = 0;

  EMBEDBAG_INLINE bool operator<(const eviction_rank& other) const {
    return usage < other.usage || (usage == other.usage && key < other.key);
  }
};

/// The default value is the bounds of an empty set of rows.
struct usage_bounds {
  eviction_rank rank = {};
  std::int64_t last_used = INT64_MAX;
};

/// A node has 2^4 children.
inline constexpr int usage_fanout_shift = 4;

/// One level of the tree. The lowest is the rows themselves.
struct usage_level {
  const key_record* records;
  when_full policy;
  const usage_bounds* nodes;  // null for the rows
  std::int64_t count;

  EMBEDBAG_INLINE usage_bounds operator[](std::int64_t item) const {
    if (item >= count) return {};
    if (nodes != nullptr) return nodes[item];
    return records[item].live() ? bounds_of(records[item], policy == when_full::evict_least_frequent) : usage_bounds{};
  }

  EMBEDBAG_INLINE void prefetch_under(std::int64_t node) const {
    constexpr std::size_t bytes = sizeof(key_record) << usage_fanout_shift;
    if (nodes == nullptr) prefetch_lines<bytes>(records, static_cast<std::size_t>(node) * bytes);
  }

  /// The lowest bounds among a node's children, which are in this level.
  EMBEDBAG_INLINE usage_bounds lowest_under(std::int64_t node) const {
    const range children = {node << usage_fanout_shift, smaller((node + 1) << usage_fanout_shift, count)};
    if (nodes != nullptr) return lowest_of(children, [&](std::int64_t child) EMBEDBAG_LAMBDA { return nodes[child]; });
    const auto lowest_row = [&](bool by_uses) EMBEDBAG_LAMBDA {
      return lowest_of(children, [&](std::int64_t row) EMBEDBAG_LAMBDA {
        return records[row].live() ? bounds_of(records[row], by_uses) : usage_bounds{};
      });
    };
    return policy == when_full::evict_least_frequent ? lowest_row(true) : lowest_row(false);
  }

 private:
  EMBEDBAG_INLINE static usage_bounds bounds_of(key_record record, bool by_uses) {
    return {{(by_uses ? record.uses() << key_record::time_bits : 0) | record.last_used(), record.key},
            record.last_used()};
  }

  /// It makes two passes, since comparing whole ranks would take branches that cannot be predicted.
  template <class BoundsOf>
  EMBEDBAG_INLINE static usage_bounds lowest_of(range items, const BoundsOf& bounds) {
    usage_bounds lowest;
    for (std::int64_t item = items.begin; item < items.end; ++item) {
      lowest.rank.usage = smaller(lowest.rank.usage, bounds(item).rank.usage);
      lowest.last_used = smaller(lowest.last_used, bounds(item).last_used);
    }
    std::uint64_t key = ~std::uint64_t{0};
    for (std::int64_t item = items.begin; item < items.end; ++item) {
      const eviction_rank rank = bounds(item).rank;
      key = smaller(key, sortable(rank.key) | -static_cast<std::uint64_t>(rank.usage != lowest.rank.usage));
    }
    if (items.size() > 0) lowest.rank.key = static_cast<std::int64_t>(sortable(static_cast<std::int64_t>(key)));
    return lowest;
  }
};

/// Recomputes the nodes above `items` from the bounds of their children.
struct refresh_node {
  usage_level below;
  usage_bounds* nodes;
  item_list items;
  int shift;  // from an item to its node

  EMBEDBAG_INLINE void operator()(std::int64_t place) const {
    const std::int64_t node = std::int64_t{items[place]} >> shift;
    if (place > 0 && std::int64_t{items[place - 1]} >> shift == node) return;
    below.prefetch_under(std::int64_t{items[smaller(place + index_lookahead, items.size - 1)]} >> shift);
    const usage_bounds lowest = below.lowest_under(node);
    // Threads that race here all write the same values.
    store(nodes[node].rank.usage, lowest.rank.usage);
    store(nodes[node].rank.key, lowest.rank.key);
    store(nodes[node].last_used, lowest.last_used);
  }

 private:
  EMBEDBAG_INLINE static void store(std::int64_t& word, std::int64_t value) {
    store_shared(reinterpret_cast<std::uint64_t&>(word), static_cast<std::uint64_t>(value));
  }
};

/// Level 0 is the rows themselves. The tree does not own them, so its member functions take them as an argument.
class usage_tree {
 public:
  explicit usage_tree(const any_allocator& allocator) {
    for (auto& nodes : levels_) nodes = growing_array<usage_bounds>(allocator);
  }

  /// The level of the root.
  static int height(std::int64_t rows) {
    return static_cast<int>(larger<std::int64_t>(ceil_div(bit_width(rows - 1), usage_fanout_shift), 1));
  }

  usage_level level(const usage_level& rows, int number) const {
    return number == 0 ? rows : usage_level{nullptr, rows.policy, nodes_of(number), count_of(rows.count, number)};
  }

  std::int64_t bytes() const {
    std::int64_t total = 0;
    for (const auto& nodes : levels_) total += nodes.bytes();
    return total;
  }

  template <back_end Backend>
  void reserve(Backend& backend, std::int64_t rows) {
    for (int number = 1; number <= height(rows); ++number) {
      levels_[static_cast<std::size_t>(number - 1)].reserve(backend, count_of(rows, number), /*parts=*/8);
    }
  }

  /// Recomputes the ancestors of `items`, which are all in one level. If the items are nodes, it recomputes them too.
  template <back_end Backend>
  EMBEDBAG_APART void refresh(Backend& backend, const usage_level& rows, item_list items, int items_level = 0) {
    for (int number = larger(items_level, 1); items.size > 0 && number <= height(rows.count); ++number) {
      // A node is recomputed once for adjacent items. Rows are in any order, so many of them would repeat the work.
      const std::int64_t count = count_of(rows.count, number);
      if (items.size >= (items_level == 0 ? count : count << usage_fanout_shift)) {
        items = {nullptr, count};
        items_level = number;
      }
      primitives_of(backend).for_each(items.size, refresh_node{level(rows, number - 1), nodes_of(number), items,
                                                               (number - items_level) * usage_fanout_shift});
    }
  }

  /// Refreshes half as many rows as a call has used, in round-robin order. Otherwise the first eviction after a long
  /// run of lookups would find every bound stale.
  template <back_end Backend>
  void keep_up(Backend& backend, const usage_level& rows, std::int64_t used) {
    if (rows.count == 1) return;
    const item_list blocks = {nullptr, count_of(rows.count, 1)};
    if (next_block_ >= blocks.size) next_block_ = 0;
    const item_list due = blocks.part(next_block_, ceil_div(used, 2 << usage_fanout_shift));
    refresh(backend, rows, due, 1);
    next_block_ += due.size;
  }

  void copy_from(const usage_tree& other) {
    for (std::size_t number = 0; number < levels_.size(); ++number) levels_[number].copy_from(other.levels_[number]);
  }

 private:
  static std::int64_t count_of(std::int64_t rows, int number) {
    return ceil_div(rows, std::int64_t{1} << number * usage_fanout_shift);
  }
  usage_bounds* nodes_of(int number) const { return levels_[static_cast<std::size_t>(number - 1)].data(); }

  std::array<growing_array<usage_bounds>, 32 / usage_fanout_shift> levels_;
  std::int64_t next_block_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
