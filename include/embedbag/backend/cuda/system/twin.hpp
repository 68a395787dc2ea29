// The interface of runtime.hpp and launch.hpp, for Thrust's CPU systems. Each warp and each block has one thread.
#pragma once

#include <embedbag/backend/cuda/grid.hpp>
#include <embedbag/core/memory.hpp>

#include <embedbag/simd/team.hpp>

#include <thrust/execution_policy.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::gpu {

using stream = std::nullptr_t;

inline constexpr std::size_t argument_bytes = 4'000;

inline void wait(stream /*queue*/) {}
inline bool is_busy(stream /*queue*/) { return false; }
inline bool is_capturing(stream /*queue*/) { return false; }
struct allocating_beside_capture {};

inline void queue_copy(stream /*queue*/, void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}
inline void queue_zero(stream /*queue*/, void* block, std::size_t bytes) { std::memset(block, 0, bytes); }

template <memory_space Space>
using memory_calls = space_traits<memory::host>;

struct profiler {
  static void open_scope(std::string_view /*name*/) {}
  static void close_scope() {}
};

inline constexpr int warp_shift = 0;
inline constexpr int warp_threads = 1;
inline constexpr int block_warps = 1;
inline constexpr int block_threads = 1;

inline void prefetch(std::uintptr_t /*address*/) {}
inline void issue_loads() {}
inline std::uint32_t count_bits(std::uint32_t word) { return static_cast<std::uint32_t>(__builtin_popcount(word)); }

template <class T>
T& block_memory() {
  thread_local T memory;
  return memory;
}

template <class T>
T& warp_memory() {
  return block_memory<T>();
}

struct thread_group : simd::solo_team {
  static void sync() {}
  static std::uint32_t ballot(bool vote) { return vote ? 1 : 0; }
  template <class T>
  EMBEDBAG_INLINE static T broadcast(const T& value, int /*from*/) {
    return value;
  }

  EMBEDBAG_INLINE static thread_group split(int /*shift*/) { return {}; }
};

struct thread_block {
  static int rank() { return 0; }
  static int index() { return 0; }
  static int count() { return 1; }
  static int warp_index() { return 0; }
  static thread_group warp() { return {}; }
  static void sync() {}
  static void sync_grid() {}
};

inline int most_blocks_together() { return 1; }

template <class Kernel>
void launch_together(stream /*queue*/, int /*blocks*/, const Kernel& kernel) {
  kernel(thread_block{});
}

/// A type-erased task, so that Thrust's loop is compiled once and not for every kernel.
struct erased_task {
  void (*run)(const void*, std::int64_t);
  const void* context;

  void operator()(std::int64_t index) const { run(context, index); }
};

/// Calls kernel(threads, share) on every team.
template <class Kernel>
void launch(stream /*queue*/, grid_shape shape, const Kernel& kernel) {
  constexpr std::int64_t most_teams = 61;
  constexpr std::int64_t least_parallel_items = 2048;
  const std::int64_t teams = smaller(shape.items, most_teams);
  const auto run_team = [&](std::int64_t team) {
    kernel(thread_group{}, grid_share{team / teams, team % teams, teams});
  };
  const erased_task task = {
      [](const void* context, std::int64_t team) { (*static_cast<decltype(run_team)*>(context))(team); }, &run_team};
  const thrust::counting_iterator<std::int64_t> first(0);
  if (shape.parts * shape.items < least_parallel_items) {
    thrust::for_each_n(thrust::seq, first, shape.parts * teams, task);
  } else {
    thrust::for_each_n(thrust::device, first, shape.parts * teams, task);
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::gpu
