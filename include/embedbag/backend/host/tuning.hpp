// The host back end's constants. None of them changes a result, except how quantised sums of long bags round.
#pragma once

#include <embedbag/core/config.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::detail::host_tuning {

// A lookup's blocks live on the stack.
#ifdef EMBEDBAG_FREESTANDING
inline constexpr int block_ids = 32;
inline constexpr int block_segments = 8;
inline constexpr int block_sum_bytes = 256;
inline constexpr int lookahead_ids = 0;
#else
inline constexpr int block_ids = 512;
inline constexpr int block_segments = 256;
inline constexpr int block_sum_bytes = 16 << 10;
inline constexpr int lookahead_ids = 48;
#endif

/// A tile of columns is folded for about this many ids before the next has its turn.
inline constexpr int turn_ids = 24;
/// Bags shorter than this have the first lines of a turn's rows prefetched in a burst, and the rest this far ahead.
inline constexpr int short_bag_ids = 4;
inline constexpr int short_bag_lookahead_ids = 20;
/// Wide rows are prefetched fewer ids ahead, or they would leave the first-level cache before their turn.
inline constexpr std::int64_t lookahead_bytes = 4 << 10;
/// A table this small stays in the caches, where prefetching only costs.
inline constexpr std::int64_t cached_table_bytes = 1 << 20;
/// The same for one of several tables, which push each other out.
inline constexpr std::int64_t cached_feature_bytes = 32 << 10;
/// An output this large would not stay in the caches, so it is written past them.
inline constexpr std::int64_t streamed_output_bytes = 4 << 20;

/// Work is counted in columns, and an id or a segment costs this many more.
inline constexpr std::int64_t item_overhead = 16;
/// Less than this is not worth handing to another thread.
inline constexpr std::int64_t least_task_work = 64 << 10;
/// More tasks than threads, so that one slow thread does not hold up the rest.
inline constexpr int tasks_per_thread = 4;

inline constexpr std::int64_t insertion_sort_ids = 32;
inline constexpr int most_digit_bits = 11;
inline constexpr std::int64_t least_sort_task_ids = 16 << 10;

/// Runs are summed, and then handed on, this many at a time, or as many as have this many columns.
inline constexpr std::int64_t block_runs = 32;
inline constexpr std::int64_t block_run_columns = 1024;
inline constexpr std::int64_t lookahead_contributions = 24;

}  // namespace embedbag::inline EMBEDBAG_ABI::detail::host_tuning
