// The CUDA back end's tuning constants. They affect speed, but never results.
#pragma once

#include <embedbag/core/config.hpp>

#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::cuda_tuning {

/// The most blocks for one part of a launch. Threads loop over the remaining items.
inline constexpr std::int64_t most_blocks = 4096;

/// Larger argument structs launch more slowly, so kernels have a second form for arguments that fit this size.
inline constexpr std::size_t small_argument_bytes = 4'000;

/// The rows that a lookup thread loads before it uses the first.
inline constexpr int rows_in_flight = 4;
inline constexpr int unaligned_rows_in_flight = 2;
/// A lookup with at most this many threads leaves the GPU partly idle, so each thread keeps more rows in flight.
inline constexpr int most_deep_threads = 65'536;
inline constexpr int deep_rows_in_flight = 16;
/// A larger lookup takes wide packs of the features whose bags have at least this many ids on average. Wide packs are
/// cheaper to read and dearer to store.
inline constexpr int least_wide_bag_ids = 4;
/// When bags have about one id, a thread takes this many at once.
inline constexpr int single_ids_in_flight = 4;

/// The loads in flight for the gradients of a short run and of a long one, and for the sums of its chunks.
inline constexpr int short_run_gradients_in_flight = 4;
inline constexpr int long_run_gradients_in_flight = 16;
inline constexpr int chunk_sums_in_flight = 8;

/// The blocks on each multiprocessor when blocks wait for each other. So many must fit on every supported GPU.
inline constexpr int resident_blocks_together = 2;
/// Such a kernel gets a block for this many items, until the GPU is full.
inline constexpr int least_block_items = 1024;
/// A sort's tile has this many items for each thread.
inline constexpr int sorted_in_flight = 8;
/// A sort with more blocks than the first number adds up their counts in groups of the second.
inline constexpr int most_ungrouped_blocks = 64;
inline constexpr int group_blocks = 16;
inline constexpr int counts_in_flight = 16;
inline constexpr int scanned_in_flight = 4;

/// In a small batch, up to 8 warps share the long runs that start near each other, until there are this many warps.
inline constexpr int least_summing_warps = 4096;
/// The warps of an update take several runs each once there are this many of them.
inline constexpr int least_updating_warps = 4096;
/// An update prefetches the row that a team will take this many turns later.
inline constexpr int prefetched_turns = 4;

/// Each thread of an update prefetches this much of a row, and of its state.
inline constexpr int prefetched_bytes = 32;

/// Limits the scratch for rows wider than a warp, since each warp needs one row of it.
inline constexpr std::int64_t most_warps_on_wide_rows = 8192;

/// Longer runs are summed before the update. Wide rows raise this threshold, to bound the scratch per id.
inline constexpr std::int64_t least_long_run_ids = 16;
inline constexpr std::int64_t summed_values_per_id = 8;

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::cuda_tuning
