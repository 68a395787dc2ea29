// The code that runs only on a GPU: kernel launches, warp shuffles, barriers and a block's own memory.
#pragma once

#include <embedbag/backend/cuda/grid.hpp>
#include <embedbag/backend/cuda/system/runtime.hpp>
#include <embedbag/backend/cuda/tuning.hpp>
#include <embedbag/core/arithmetic.hpp>

#ifdef __CUDACC__
#include <cooperative_groups.h>

/// As many bytes as the launch asked for.
extern "C" __shared__ unsigned long long embedbag_block_memory[];
#endif

#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::gpu {

inline constexpr int warp_shift = 5;
inline constexpr int warp_threads = 1 << warp_shift;
inline constexpr int block_warps = 8;
inline constexpr int block_threads = block_warps * warp_threads;

/// Fetches the sector at `address` into the second-level cache.
EMBEDBAG_INLINE void prefetch([[maybe_unused]] std::uintptr_t address) {
#if defined(__CUDA_ARCH__) && defined(__NVCC__)
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

/// Issues the loads before this call ahead of the work after it, since ptxas moves no load past a barrier. It would
/// otherwise save registers by putting off each row's loads until the previous row has been used.
EMBEDBAG_INLINE void issue_loads() {
#if defined(__CUDA_ARCH__) && defined(__NVCC__)
  __syncwarp(__activemask());
#endif
}

EMBEDBAG_INLINE std::uint32_t count_bits(std::uint32_t word) {
#ifdef __CUDA_ARCH__
  return static_cast<std::uint32_t>(__popc(word));
#else
  return static_cast<std::uint32_t>(__builtin_popcount(word));
#endif
}

/// The memory that a block's threads share: the `block_bytes` that its kernel declares. It starts uninitialised.
template <class T>
EMBEDBAG_INLINE T& block_memory() {
#ifdef __CUDA_ARCH__
  return *static_cast<T*>(__builtin_assume_aligned(embedbag_block_memory, 16));
#else
  __builtin_trap();
#endif
}

/// This warp's part of a block's memory that holds one T for each warp.
template <class T>
EMBEDBAG_INLINE T& warp_memory() {
#ifdef __CUDA_ARCH__
  return (&block_memory<T>())[threadIdx.x / warp_threads];
#else
  __builtin_trap();
#endif
}

/// 2^shift neighbouring threads of a warp. All of them must make the calls that follow split() together.
class thread_group {
 public:
  EMBEDBAG_INLINE thread_group(unsigned thread, int shift)
      : rank_(static_cast<int>(thread) & ((1 << shift) - 1)),
        size_(1 << shift),
        mask_(0xffffffffU >> (32 - size_) << (thread % 32 - static_cast<unsigned>(rank_))) {}

  EMBEDBAG_INLINE int rank() const { return rank_; }
  EMBEDBAG_INLINE int size() const { return size_; }

  /// Splits a whole warp into groups of `2^shift` threads, and returns this thread's group.
  EMBEDBAG_INLINE thread_group split(int shift) const { return {static_cast<unsigned>(rank_), shift}; }

  /// What any of them has written before, all can read afterwards.
  EMBEDBAG_INLINE void sync() const {
#ifdef __CUDA_ARCH__
    __syncwarp(mask_);
#endif
  }

  /// Has a bit set for each thread of a whole warp whose vote is true.
  EMBEDBAG_INLINE std::uint32_t ballot([[maybe_unused]] bool vote) const {
#ifdef __CUDA_ARCH__
    return __ballot_sync(mask_, vote);
#else
    return 0;
#endif
  }

  template <class T, class Operation>
  EMBEDBAG_INLINE T combine(T value, [[maybe_unused]] Operation operation) const {
    sync();  // a shuffle alone orders no memory access
#ifdef __CUDA_ARCH__
    for (int gap = size_ / 2; gap > 0; gap /= 2) value = operation(value, __shfl_xor_sync(mask_, value, gap));
#endif
    return value;
  }

  /// Returns the `value` of thread `from`.
  template <class T>
  EMBEDBAG_INLINE T broadcast(const T& value, [[maybe_unused]] int from) const {
    struct words {
      std::uint32_t items[sizeof(T) / 4];
    } moved = bits_as<words>(value);
#ifdef __CUDA_ARCH__
    EMBEDBAG_UNROLL
    for (std::uint32_t& word : moved.items) word = __shfl_sync(mask_, word, from, size_);
#endif
    return bits_as<T>(moved);
  }

 private:
  int rank_;
  int size_;
  unsigned mask_;
};

/// A thread's place in a grid whose blocks all run at once, and so can wait for each other.
class thread_block {
 public:
  EMBEDBAG_INLINE thread_block(unsigned thread, unsigned index, unsigned count)
      : rank_(static_cast<int>(thread)), index_(static_cast<int>(index)), count_(static_cast<int>(count)) {}

  EMBEDBAG_INLINE int rank() const { return rank_; }
  EMBEDBAG_INLINE int index() const { return index_; }
  EMBEDBAG_INLINE int count() const { return count_; }
  EMBEDBAG_INLINE int warp_index() const { return rank_ >> warp_shift; }
  EMBEDBAG_INLINE thread_group warp() const { return {static_cast<unsigned>(rank_), warp_shift}; }

  EMBEDBAG_INLINE static void sync() {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }

  /// The block's memory does not outlast this.
  EMBEDBAG_INLINE void sync_grid() const {
#ifdef __CUDA_ARCH__
    if (count_ > 1) return cooperative_groups::this_grid().sync();
#endif
    sync();
  }

 private:
  int rank_;
  int index_;
  int count_;
};

/// How many blocks launch_together() can run on the current device.
inline int most_blocks_together() {
  int device = 0;
  int multiprocessors = 0;
  check(cudaGetDevice(&device), "find the current device");
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device), "describe the device");
  return multiprocessors * cuda_tuning::resident_blocks_together;
}

#ifdef __CUDACC__

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ == 750
inline constexpr int most_resident_blocks = 1024 / block_threads;
#else
inline constexpr int most_resident_blocks = 1536 / block_threads;
#endif

/// How many blocks must fit on a multiprocessor at once, which sets a kernel's register budget. Without one, ptxas
/// saves registers even by spilling, or by delaying loads.
template <class Kernel>
inline constexpr int resident_blocks = 0;

template <class Kernel>
  requires(Kernel::resident_blocks > 0)
inline constexpr int resident_blocks<Kernel> = smaller(Kernel::resident_blocks, most_resident_blocks);

template <class Kernel>
inline constexpr std::size_t block_bytes = 0;

template <class Kernel>
  requires(Kernel::block_bytes > 0)
inline constexpr std::size_t block_bytes<Kernel> = Kernel::block_bytes;

template <class Kernel>
__global__ void __launch_bounds__(block_threads, resident_blocks<Kernel>)
    run_teams(const Kernel __grid_constant__ kernel, int team_shift, std::int64_t first_part) {
  const unsigned thread = blockIdx.x * block_threads + threadIdx.x;
  if constexpr (requires { Kernel::takes_whole_warps; }) team_shift = warp_shift;
  kernel(thread_group(thread, team_shift),
         grid_share{first_part + blockIdx.y, thread >> team_shift, gridDim.x * block_threads >> team_shift});
}

/// Calls kernel(threads, share) on every team.
template <class Kernel>
void launch(stream queue, grid_shape shape, const Kernel& kernel) {
  constexpr std::int64_t most_parts = 65'535;
  const std::int64_t blocks =
      smaller(ceil_div(shape.items, block_threads >> shape.team_shift), cuda_tuning::most_blocks);
  for (std::int64_t part = 0; blocks > 0 && part < shape.parts; part += most_parts) {
    const dim3 grid(static_cast<unsigned>(blocks), static_cast<unsigned>(smaller(shape.parts - part, most_parts)));
    const cudaLaunchConfig_t config = {grid, block_threads, block_bytes<Kernel>, queue, nullptr, 0};
    check(cudaLaunchKernelEx(&config, run_teams<Kernel>, kernel, shape.team_shift, part), "launch a kernel");
  }
}

template <class Kernel>
__global__ void __launch_bounds__(block_threads, cuda_tuning::resident_blocks_together)
    run_blocks(const Kernel __grid_constant__ kernel) {
  kernel(thread_block(threadIdx.x, blockIdx.x, gridDim.x));
}

/// Calls kernel(block) on every thread of `blocks` blocks.
template <class Kernel>
void launch_together(stream queue, int blocks, const Kernel& kernel) {
  cudaLaunchAttribute together = {};
  together.id = cudaLaunchAttributeCooperative;
  together.val.cooperative = blocks > 1 ? 1 : 0;
  const cudaLaunchConfig_t config = {
      static_cast<unsigned>(blocks), block_threads, block_bytes<Kernel>, queue, &together, 1};
  check(cudaLaunchKernelEx(&config, run_blocks<Kernel>, kernel), "launch a kernel");
}

#else

// A file built by a host compiler can hold a back end and its memory, but cannot launch kernels.
template <class Kernel>
void launch(stream /*queue*/, grid_shape /*shape*/, const Kernel& /*kernel*/) {
  static_assert(never<Kernel>, "this call runs on the GPU, so its file must be compiled by nvcc");
}

template <class Kernel>
void launch_together(stream queue, int /*blocks*/, const Kernel& kernel) {
  launch(queue, {}, kernel);
}

#endif

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::gpu
