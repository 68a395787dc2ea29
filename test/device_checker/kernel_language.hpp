// What nvcc gives a kernel, for a host compiler.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <typeinfo>

struct dim3 {
  unsigned x;
  unsigned y;

  dim3(unsigned across, unsigned down = 1) : x(across), y(down) {}
};

namespace checker {

struct thread_place {
  dim3 thread = 0;
  dim3 block = 0;
  dim3 grid = 0;
};

thread_place place();

enum class meeting : std::uint8_t { shuffle, ballot, barrier, block_barrier, grid_barrier };

struct launch_shape {
  dim3 grid;
  dim3 block;
  std::size_t block_bytes = 0;
  bool is_cooperative = false;
};

/// Returns once every lane of `mask`, or every thread of the block or the grid, has made the same call. A shuffle
/// returns the value that lane `source` brought, and a ballot a bit for each lane's.
std::uint64_t meet(meeting kind, unsigned mask, std::uint64_t value, unsigned source);

/// Queues run(a copy of the arguments) for every thread of the grid.
cudaError_t launch_copy(cudaStream_t queue, const launch_shape& shape, const char* name, const void* arguments,
                        std::size_t bytes, void (*run)(const void*));

template <class Body>
cudaError_t launch(cudaStream_t queue, const launch_shape& shape, const char* name, const Body& body) {
  static_assert(std::is_trivially_copyable_v<Body> && sizeof(Body) <= 32'764,
                "a kernel's arguments are bytes, and have a limit");
  return launch_copy(queue, shape, name, &body, sizeof(Body),
                     [](const void* copy) { (*static_cast<const Body*>(copy))(); });
}

inline unsigned lane() { return place().thread.x % 32; }

template <class T>
T shuffle(unsigned mask, T value, unsigned source) {
  std::uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  bits = meet(meeting::shuffle, mask, bits, source);
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

}  // namespace checker

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier)

#define __global__
#define __shared__
#define __launch_bounds__(...)
#define __grid_constant__ &  // NOLINT(bugprone-macro-parentheses)
#define threadIdx (checker::place().thread)
#define blockIdx (checker::place().block)
#define gridDim (checker::place().grid)

inline void __syncwarp(unsigned mask) { checker::meet(checker::meeting::barrier, mask, 0, checker::lane()); }

inline void __syncthreads() { checker::meet(checker::meeting::block_barrier, ~0U, 0, checker::lane()); }
inline int __popc(unsigned word) { return __builtin_popcount(word); }

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return static_cast<unsigned>(checker::meet(checker::meeting::ballot, mask, vote ? 1 : 0, checker::lane()));
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width) {
  const auto within = static_cast<unsigned>(width - 1);
  return checker::shuffle(mask, value, (checker::lane() & ~within) | (static_cast<unsigned>(source) & within));
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int gap) {
  return checker::shuffle(mask, value, checker::lane() ^ static_cast<unsigned>(gap));
}

inline constexpr int cudaLaunchAttributeCooperative = 2;

struct cudaLaunchAttribute {
  int id;
  struct {
    int cooperative;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attributes;
  unsigned attribute_count;
};

template <class First, class... Rest>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(const First&, Rest...),
                               const First& first, Rest... rest) {
  const bool is_cooperative = config->attribute_count > 0 && config->attributes->val.cooperative != 0;
  return checker::launch(config->stream, {config->grid, config->block, config->shared_bytes, is_cooperative},
                         typeid(First).name(), [kernel, first, rest...] { kernel(first, rest...); });
}

// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
