// One pass of a stable radix sort, by a grid whose blocks wait for each other. A block counts the digits of its share
// of the items, learns from all the counts where its items of each digit go, and moves them there a tile at a time.
#pragma once

#include <embedbag/backend/cuda/scan.hpp>
#include <embedbag/core/atomic.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr int radix_bits = 8;
inline constexpr int radix = 1 << radix_bits;

/// The arrays through which blocks tell each other their counts. So that a block need not read those of all the others,
/// blocks form groups, and add their counts up by group.
struct grid_counts {
  std::uint32_t* by_block;
  std::uint32_t* by_group;  // zero at the start of the pass; unused if there is one group
  int group_blocks;

  EMBEDBAG_INLINE int groups(int blocks) const { return (blocks + group_blocks - 1) / group_blocks; }
};

class radix_pass {
 public:
  static constexpr int thread_items = cuda_tuning::sorted_in_flight;
  static constexpr int tile_items = thread_items * gpu::block_threads;

  struct block_memory {
    union {
      /// In order of their digits, so that neighbouring threads store to neighbouring addresses.
      std::uint64_t tile[tile_items];
      /// A count of the tile's items, and then the place in `tile` of the first.
      std::uint32_t by_warp[gpu::block_warps][radix];
    };
    std::uint32_t next[radix];     // where the block's next item with this digit goes
    std::uint32_t offsets[radix];  // from an item's place in `tile` to where it goes
    std::uint32_t warp_sums[gpu::block_warps];
  };

  /// The digit starts at bit `shift` of an item.
  EMBEDBAG_INLINE radix_pass(const gpu::thread_block& block, std::int64_t count, int shift)
      : block_(block),
        memory_(gpu::block_memory<block_memory>()),
        share_(share_of(count, block.index(), block.count())),
        shift_(shift) {}

  /// Sets items[index] to item_at(index) if `stores` is set. All blocks must have finished this before any moves.
  template <class ItemAt>
  EMBEDBAG_INLINE void count(const grid_counts& counts, const ItemAt& item_at, std::uint64_t* items,
                             bool stores) const {
    for_each_digit([&](int digit) { memory_.next[digit] = 0; });
    block_.sync();
    EMBEDBAG_NO_UNROLL
    for (std::int64_t first = share_.begin + block_.rank(); first < share_.end; first += tile_items) {
      std::uint64_t own[thread_items];
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < thread_items; ++slot) {
        if (const std::int64_t index = first + slot * gpu::block_threads; index < share_.end)
          own[slot] = item_at(index);
      }
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < thread_items; ++slot) {
        const std::int64_t index = first + slot * gpu::block_threads;
        if (index >= share_.end) break;
        if (stores) items[index] = own[slot];
        add_shared(memory_.next[digit_of(own[slot])], 1);
      }
    }
    block_.sync();
    for_each_digit([&](int digit) {
      counts.by_block[block_.index() * radix + digit] = memory_.next[digit];
      if (counts.group_blocks < block_.count())
        add_shared(counts.by_group[block_.index() / counts.group_blocks * radix + digit], memory_.next[digit]);
    });
  }

  EMBEDBAG_INLINE void move(const grid_counts& counts, const std::uint64_t* from, std::uint64_t* to) const {
    find_places(counts);
    EMBEDBAG_NO_UNROLL
    for (std::int64_t first = share_.begin; first < share_.end; first += tile_items) {
      if (first > share_.begin) block_.sync();
      move_tile(from + first, static_cast<int>(smaller(share_.end - first, tile_items)), to);
    }
  }

 private:
  EMBEDBAG_INLINE int digit_of(std::uint64_t item) const { return static_cast<int>(item >> shift_) & (radix - 1); }

  template <class Function>
  EMBEDBAG_INLINE void for_each_digit(const Function& function) const {
    static_assert(radix % gpu::block_threads == 0, "every thread must reach the barriers in the function");
    for (int turn = 0; turn < radix; turn += gpu::block_threads) function(turn + block_.rank());
  }

  /// Returns `total` plus the values of the block's earlier threads, and adds all their values to `total`.
  EMBEDBAG_INLINE std::uint32_t sum_before(std::uint32_t value, std::uint32_t& total) const {
    const std::uint32_t through = running_sum(block_.warp(), value);
    if (block_.warp().rank() == gpu::warp_threads - 1) memory_.warp_sums[block_.warp_index()] = through;
    block_.sync();
    std::uint32_t before = total + through - value;
    EMBEDBAG_UNROLL
    for (int warp = 0; warp < gpu::block_warps; ++warp) {
      if (warp < block_.warp_index()) before += memory_.warp_sums[warp];
      total += memory_.warp_sums[warp];
    }
    return before;
  }

  EMBEDBAG_INLINE void find_places(const grid_counts& counts) const {
    const int group = block_.index() / counts.group_blocks;
    const int first_block = group * counts.group_blocks;
    std::uint32_t total = 0;
    for_each_digit([&](int digit) {
      std::uint32_t all = 0;
      std::uint32_t earlier = 0;
      const auto add = [&](const std::uint32_t* by_row, int rows, int own_row, bool counts_own) {
        constexpr int slots = cuda_tuning::counts_in_flight;
        EMBEDBAG_NO_UNROLL
        for (int first = 0; first < rows; first += slots) {
          std::uint32_t found[slots];
          EMBEDBAG_UNROLL
          for (int slot = 0; slot < slots; ++slot)
            found[slot] = first + slot < rows ? by_row[(first + slot) * radix + digit] : 0;
          EMBEDBAG_UNROLL
          for (int slot = 0; slot < slots; ++slot) {
            all += counts_own ? found[slot] : 0;
            earlier += first + slot < own_row ? found[slot] : 0;
          }
        }
      };
      const bool is_grouped = counts.group_blocks < block_.count();
      const int own_row = block_.index() - first_block;
      add(counts.by_block + first_block * radix, is_grouped ? own_row : block_.count(), own_row, !is_grouped);
      if (is_grouped) add(counts.by_group, counts.groups(block_.count()), group, true);
      memory_.next[digit] = sum_before(all, total) + earlier;
    });
  }

  /// The threads of a warp whose items have this thread's digit.
  EMBEDBAG_INLINE static std::uint32_t peers_of(const gpu::thread_group& warp, int digit, bool has_item) {
    std::uint32_t peers = warp.ballot(has_item);
    EMBEDBAG_UNROLL
    for (int bit = 0; bit < radix_bits; ++bit) {
      const bool is_set = (digit >> bit & 1) != 0;
      peers &= warp.ballot(is_set) ^ (is_set ? 0 : ~0U);
    }
    return peers;
  }

  /// Each warp takes consecutive items, a row of one for each thread at a time, so equal digits keep their order.
  EMBEDBAG_INLINE void move_tile(const std::uint64_t* from, int size, std::uint64_t* to) const {
    const gpu::thread_group warp = block_.warp();
    std::uint32_t* const own_counts = memory_.by_warp[block_.warp_index()];
    const int rows = (size + gpu::block_threads - 1) / gpu::block_threads;
    const int first = block_.warp_index() * rows * gpu::warp_threads + warp.rank();
    const auto has_item = [&](int row) { return row < rows && first + row * gpu::warp_threads < size; };
    std::uint64_t items[thread_items];
    std::uint32_t places[thread_items];
    EMBEDBAG_UNROLL
    for (int row = 0; row < thread_items; ++row) items[row] = has_item(row) ? from[first + row * gpu::warp_threads] : 0;
    for (int turn = 0; turn < radix; turn += gpu::warp_threads) own_counts[turn + warp.rank()] = 0;
    EMBEDBAG_UNROLL
    for (int row = 0; row < thread_items; ++row) {
      if (row >= rows || first - warp.rank() + row * gpu::warp_threads >= size) break;
      const int digit = digit_of(items[row]);
      const std::uint32_t peers = peers_of(warp, digit, has_item(row));
      warp.sync();
      places[row] = own_counts[digit] + gpu::count_bits(peers & ((1U << warp.rank()) - 1));
      warp.sync();
      if (peers >> warp.rank() == 1) own_counts[digit] = places[row] + 1;
    }
    block_.sync();

    std::uint32_t total = 0;
    for_each_digit([&](int digit) {
      std::uint32_t before_warp[gpu::block_warps];
      std::uint32_t all = 0;
      EMBEDBAG_UNROLL
      for (int other = 0; other < gpu::block_warps; ++other) {
        before_warp[other] = all;
        all += memory_.by_warp[other][digit];
      }
      const std::uint32_t start = sum_before(all, total);
      EMBEDBAG_UNROLL
      for (int other = 0; other < gpu::block_warps; ++other) memory_.by_warp[other][digit] = start + before_warp[other];
      memory_.offsets[digit] = memory_.next[digit] - start;
      memory_.next[digit] += all;
    });
    block_.sync();
    EMBEDBAG_UNROLL
    for (int row = 0; row < thread_items; ++row) {
      if (has_item(row)) places[row] += own_counts[digit_of(items[row])];
    }
    block_.sync();
    EMBEDBAG_UNROLL
    for (int row = 0; row < thread_items; ++row) {
      if (has_item(row)) memory_.tile[places[row]] = items[row];
    }
    block_.sync();
    for (int place = block_.rank(); place < size; place += gpu::block_threads) {
      const std::uint64_t item = memory_.tile[place];
      to[memory_.offsets[digit_of(item)] + static_cast<std::uint32_t>(place)] = item;
    }
  }

  const gpu::thread_block& block_;
  block_memory& memory_;
  range share_;
  int shift_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
