// CUDA's runtime: memory, streams, errors and profiler ranges. A host compiler can build this.
#pragma once

#include <embedbag/core/memory.hpp>
#include <embedbag/core/status.hpp>

#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>

#include <concepts>
#include <cstddef>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::gpu {

using stream = cudaStream_t;

/// What a kernel's arguments may come to.
inline constexpr std::size_t argument_bytes = CUDART_VERSION >= 12010 ? 32'000 : 4'000;

inline void check(cudaError_t result, message_part action) {
  if (result == cudaSuccess) return;
  (void)cudaGetLastError();  // or the next launch would be blamed for it
  fail(result == cudaErrorMemoryAllocation ? errc::out_of_memory : errc::device,
       {"CUDA could not ", action, ": ", cudaGetErrorString(result), " (", cudaGetErrorName(result), ")"});
}

inline void wait(stream queue) { check(cudaStreamSynchronize(queue), "finish the stream's work"); }
inline void wait_unchecked(stream queue) noexcept { (void)cudaStreamSynchronize(queue); }

inline void queue_copy(stream queue, void* to, const void* from, std::size_t bytes) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue), "copy");
}

inline void queue_zero(stream queue, void* block, std::size_t bytes) {
  check(cudaMemsetAsync(block, 0, bytes, queue), "zero memory");
}

/// CUDA's own blocking calls are not ordered with non-blocking streams, so these wait for the whole device.
template <memory_space Space>
struct memory_calls {
  static constexpr bool is_pinned = std::same_as<Space, memory::pinned>;

  static void* allocate(std::size_t bytes) {
    void* block = nullptr;
    const cudaError_t result = is_pinned ? cudaMallocHost(&block, bytes) : cudaMalloc(&block, bytes);
    if (result == cudaSuccess) return block;
    const status action(errc::ok, {"allocate ", bytes, is_pinned ? " pinned bytes" : " bytes"});
    check(result, action.message());
    return nullptr;
  }

  static void deallocate(void* block, std::size_t /*bytes*/) noexcept {
    (void)(is_pinned ? cudaFreeHost(block) : cudaFree(block));
  }

  static void zero(void* block, std::size_t bytes) {
    wait_for_device();
    queue_zero(nullptr, block, bytes);
    wait(nullptr);
  }

  static void copy(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch, std::size_t bytes,
                   std::size_t count) {
    constexpr std::size_t greatest_pitch = 0x7fffffff;
    wait_for_device();
    if (count > 1 && larger(to_pitch, from_pitch) <= greatest_pitch) {
      check(cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, bytes, count, cudaMemcpyDefault, nullptr), "copy");
    } else {
      for (std::size_t i = 0; i < count; ++i) {
        queue_copy(nullptr, static_cast<char*>(to) + i * to_pitch, static_cast<const char*>(from) + i * from_pitch,
                   bytes);
      }
    }
    wait(nullptr);
  }

 private:
  static void wait_for_device() { check(cudaDeviceSynchronize(), "finish the device's work"); }
};

struct profiler {
  static void open_scope(std::string_view name) {
    char text[256] = {};
    name.copy(text, sizeof(text) - 1);
    nvtxRangePushA(text);
  }

  static void close_scope() { nvtxRangePop(); }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::gpu
