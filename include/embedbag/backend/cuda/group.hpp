// Groups positions by id in one launch: a radix sort over the bits that the ids use, and then a scan for the runs.
#pragma once

#include <embedbag/backend/cuda/radix_pass.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/backend/scratch.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// An item of the sort has half of an id above its position. Wider ids are sorted by one half and then by the other.
template <std::same_as<std::uint64_t> Id>
struct group_by_id {
  static constexpr std::size_t block_bytes = sizeof(radix_pass::block_memory);
  static constexpr int half_passes = 32 / radix_bits;

  const Id* ids;
  id_range limits;
  id_runs runs;
  int passes;
  std::uint64_t* items;
  std::uint64_t* spare_items;
  grid_counts counts;  // `by_group` has room for every pass
  std::uint32_t* warp_sums;

  EMBEDBAG_INLINE void operator()(const gpu::thread_block& block) const {
    const std::uint64_t* const sorted = sort(block);
    const auto id_at = [&](std::int64_t index) {
      return passes > half_passes ? id_of(sorted[index]) : sorted[index] >> 32U;
    };
    const auto is_kept = [&](std::int64_t index) { return !limits.drops_greatest || id_at(index) != limits.greatest; };
    const auto end_runs = [&](std::uint32_t count, std::int64_t index) {
      *runs.count = count;
      runs.starts[count] = static_cast<std::uint32_t>(index);
    };
    if (runs.capacity == 0 && block.rank() == 0) end_runs(0, 0);
    scan_in_grid(
        block, runs.capacity, warp_sums,
        [&](std::int64_t index) {
          return (id_at(index) != id_at(larger(index - 1, 0)) ? 1U : 0U) | (index == 0 ? 1U : 0U);
        },
        [&](std::int64_t index, std::uint32_t runs_before, std::uint32_t starts_run) {
          runs.positions[index] = static_cast<std::uint32_t>(sorted[index]);
          if (!is_kept(index)) {
            if (starts_run != 0) end_runs(runs_before, index);
            return;
          }
          if (starts_run != 0) {
            runs.ids[runs_before] = static_cast<std::int64_t>(id_at(index));
            runs.starts[runs_before] = static_cast<std::uint32_t>(index);
          }
          if (index + 1 == runs.capacity) end_runs(runs_before + starts_run, runs.capacity);
        });
  }

 private:
  /// Clamps the id to its range, since after a fault it may never have been written.
  EMBEDBAG_INLINE std::uint64_t id_of(std::uint64_t item) const {
    return smaller(ids[static_cast<std::uint32_t>(item)], limits.greatest);
  }

  EMBEDBAG_INLINE const std::uint64_t* sort(const gpu::thread_block& block) const {
    const int group_counts = counts.groups(block.count()) * radix;
    if (group_counts > radix) {
      for (int index = block.index() * gpu::block_threads + block.rank(); index < passes * group_counts;
           index += block.count() * gpu::block_threads)
        counts.by_group[index] = 0;
      block.sync_grid();
    }
    std::uint64_t* from = items;
    std::uint64_t* to = spare_items;
    EMBEDBAG_NO_UNROLL
    for (int number = 0; number < passes; ++number) {
      const radix_pass pass(block, runs.capacity, 32 + number % half_passes * radix_bits);
      const grid_counts own = {counts.by_block, counts.by_group + number * group_counts, counts.group_blocks};
      if (number == 0) {
        pass.count(
            own,
            [&](std::int64_t index) {
              return id_of(static_cast<std::uint64_t>(index)) << 32U | static_cast<std::uint32_t>(index);
            },
            from, true);
      } else if (number == half_passes) {
        pass.count(
            own,
            [&](std::int64_t index) {
              return id_of(from[index]) >> 32U << 32U | static_cast<std::uint32_t>(from[index]);
            },
            from, true);
      } else {
        pass.count(own, [&](std::int64_t index) { return from[index]; }, from, false);
      }
      block.sync_grid();
      pass.move(own, from, to);
      block.sync_grid();
      std::uint64_t* const emptied = from;
      from = to;
      to = emptied;
    }
    return from;
  }
};

/// A template, so that files that never sort do not compile the sort.
template <std::same_as<std::uint64_t> Id>
void group_on_device(gpu::stream queue, scratch_stack<memory::device>& scratch, const Id* ids, id_range limits,
                     id_runs runs) {
  const int blocks = blocks_together_for(runs.capacity);
  const auto passes = static_cast<int>(ceil_div(bit_width(limits.greatest | 1U), radix_bits));
  scratch_stack<memory::device>::frame frame(scratch);
  grid_counts counts = {frame.take<std::uint32_t>(std::int64_t{blocks} * radix), nullptr,
                        blocks <= cuda_tuning::most_ungrouped_blocks ? blocks : cuda_tuning::group_blocks};
  // Room for the widest ids, so that a step that follows a table's growth needs no more scratch, and can be captured.
  counts.by_group = frame.take<std::uint32_t>(std::int64_t{64 / radix_bits} * counts.groups(blocks) * radix);
  gpu::launch_together(queue, blocks,
                       group_by_id<Id>{ids, limits, runs, passes, frame.take<std::uint64_t>(runs.capacity),
                                       frame.take<std::uint64_t>(runs.capacity), counts,
                                       frame.take<std::uint32_t>(std::int64_t{blocks} * gpu::block_warps)});
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
