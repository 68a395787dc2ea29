// The host back end's constants. None of them changes a result.
#pragma once

#include <embedbag/core/config.hpp>

#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::host_tuning {

#ifdef EMBEDBAG_FREESTANDING
inline constexpr int block_segments = 8;
inline constexpr int staged_ids = 32;
inline constexpr int lookahead_ids = 0;
#else
/// A block's bounds, divisors and staged ids live on the stack.
inline constexpr int block_segments = 256;
inline constexpr int staged_ids = 2048;
/// How far ahead rows are prefetched.
inline constexpr int lookahead_ids = 48;
#endif

/// Wide rows are prefetched fewer ids ahead, so that at most this many bytes are in flight.
inline constexpr std::int64_t lookahead_bytes = 16 << 10;
inline constexpr std::size_t lookahead_results = 4;
/// A table this small stays in the caches, so prefetching would only add cost.
inline constexpr std::int64_t cached_table_bytes = 1 << 20;
/// The limit for one of several tables, which evict each other.
inline constexpr std::int64_t cached_feature_bytes = 32 << 10;
/// The limit for a lookup's results.
inline constexpr std::int64_t cached_result_bytes = 512 << 10;
/// One tile of columns is folded for about this many ids before the next tile takes over.
inline constexpr int turn_ids = 64;
/// In a one-sample lookup, a longer bag is worth its own kernel call.
inline constexpr int short_bag_ids = 16;

/// Work is measured in columns. Each id or segment adds this much overhead.
inline constexpr std::int64_t item_overhead = 16;
/// Less than this is not worth handing to another thread.
inline constexpr std::int64_t least_task_work = 64 << 10;
/// More tasks than threads, so that one slow thread does not hold up the rest.
inline constexpr int tasks_per_thread = 4;

inline constexpr std::int64_t insertion_sort_ids = 32;
inline constexpr int most_digit_bits = 11;
/// For a table of up to this many rows, one counter per row fits in the second-level cache.
inline constexpr std::int64_t most_counted_rows = 128 << 10;
inline constexpr std::int64_t least_sort_task_ids = 16 << 10;

/// Runs are summed and delivered in blocks of at most this many runs, and about this many columns in total.
inline constexpr std::int64_t block_runs = 32;
inline constexpr std::int64_t block_run_columns = 1024;
/// An update prefetches rows this many blocks ahead. Where few rows fit in `lookahead_bytes` the blocks shrink, so that
/// summing and delivering still take turns often enough to keep the memory busy.
inline constexpr std::int64_t lookahead_blocks = 3;
/// A run costs more than an id: its table row is far away in memory, while the ids' gradients are near.
inline constexpr std::int64_t run_cost_in_ids = 4;
inline constexpr std::int64_t lookahead_gradients = 16;
/// An update prefetches gradients, and rows with their state, above these sizes. They share the cache with the ids.
inline constexpr std::int64_t cached_gradient_bytes = 512 << 10;
inline constexpr std::int64_t cached_target_bytes = 256 << 10;

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::host_tuning
