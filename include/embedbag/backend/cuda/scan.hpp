// Running sums over a whole grid, in one launch.
#pragma once

#include <embedbag/backend/cuda/spaces.hpp>
#include <embedbag/backend/cuda/tuning.hpp>
#include <embedbag/backend/scratch.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The sum of the values of this thread and of those before it in its warp.
template <std::integral Sum>
EMBEDBAG_INLINE Sum running_sum(const gpu::thread_group& warp, Sum value) {
  EMBEDBAG_UNROLL
  for (int gap = 1; gap < gpu::warp_threads; gap *= 2) {
    const Sum earlier = warp.broadcast(value, larger(warp.rank() - gap, 0));
    if (warp.rank() >= gap) value += earlier;
  }
  return value;
}

/// The items that worker `own` takes when `count` are divided in order among `workers`, in whole multiples of a warp.
EMBEDBAG_INLINE range share_of(std::int64_t count, std::int64_t own, std::int64_t workers) {
  const std::int64_t each = ceil_div(count, workers * gpu::warp_threads) * gpu::warp_threads;
  return {smaller(own * each, count), smaller((own + 1) * each, count)};
}

/// The blocks for a kernel whose blocks wait for each other, and that has `count` items.
inline int blocks_together_for(std::int64_t count) {
  return static_cast<int>(clamped(ceil_div(count, cuda_tuning::least_block_items), 1, gpu::most_blocks_together()));
}

/// Calls write(index, the sum of the earlier values, value_of(index)) for every index. All the grid's threads must call
/// this. `warp_sums` has room for each of its warps.
template <std::integral Sum, class ValueOf, class Write>
EMBEDBAG_INLINE void scan_in_grid(const gpu::thread_block& block, std::int64_t count, Sum* warp_sums,
                                  const ValueOf& value_of, const Write& write) {
  constexpr int slots = cuda_tuning::scanned_in_flight;
  const gpu::thread_group warp = block.warp();
  const int own = block.index() * gpu::block_warps + block.warp_index();
  const range share = share_of(count, own, block.count() * gpu::block_warps);
  const auto for_each_value = [&](const auto& use) {
    EMBEDBAG_NO_UNROLL
    for (std::int64_t first = share.begin; first < share.end; first += slots * gpu::warp_threads) {
      const auto index_of = [&](int slot) { return first + slot * gpu::warp_threads + warp.rank(); };
      Sum values[slots];
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < slots; ++slot) values[slot] = value_of(smaller(index_of(slot), share.end - 1));
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < slots; ++slot) use(index_of(slot), index_of(slot) < share.end ? values[slot] : 0);
    }
  };

  Sum sum = 0;
  for_each_value([&](std::int64_t /*index*/, Sum value) { sum += value; });
  sum = warp.combine(sum, simd::plus{});
  if (warp.rank() == 0) warp_sums[own] = sum;
  block.sync_grid();

  Sum before = 0;
  for (int other = warp.rank(); other < own; other += gpu::warp_threads) before += warp_sums[other];
  before = warp.combine(before, simd::plus{});
  for_each_value([&](std::int64_t index, Sum value) {
    if (index - warp.rank() >= share.end) return;
    const Sum through = running_sum(warp, value);
    if (index < share.end) write(index, before + through - value, value);
    before += warp.broadcast(through, gpu::warp_threads - 1);
  });
}

template <class ValueOf>
struct scan_values {
  ValueOf value_of;
  std::int64_t count;
  std::int64_t* warp_sums;
  std::int64_t* sums;

  EMBEDBAG_INLINE void operator()(const gpu::thread_block& block) const {
    if (block.index() == 0 && block.rank() == 0) sums[0] = 0;
    scan_in_grid(block, count, warp_sums, value_of, [&](std::int64_t index, std::int64_t before, std::int64_t value) {
      sums[index + 1] = before + value;
    });
  }
};

template <class ValueOf>
void scan_on_device(gpu::stream queue, scratch_stack<memory::device>& scratch, std::int64_t count,
                    const ValueOf& value_of, std::int64_t* sums) {
  const int blocks = blocks_together_for(count);
  scratch_stack<memory::device>::frame frame(scratch);
  gpu::launch_together(
      queue, blocks,
      scan_values<ValueOf>{value_of, count, frame.take<std::int64_t>(std::int64_t{blocks} * gpu::block_warps), sums});
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
