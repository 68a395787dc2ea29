// What the checker's own files share. They are not instrumented, so they may touch any memory.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string_view>

#include "device_checker/checker.hpp"
#include "device_checker/kernel_language.hpp"

namespace checker {

inline constexpr unsigned warp_lanes = 32;
/// The least that any supported GPU has of each.
inline constexpr std::size_t most_block_bytes = 48 << 10;
inline constexpr std::size_t multiprocessor_bytes = 64 << 10;
inline constexpr unsigned multiprocessor_threads = 1024;
/// Enough for a sort to put its blocks in groups.
inline constexpr unsigned multiprocessors = 34;

/// Every call of the runtime holds it, so one kernel runs at a time.
std::mutex& big_lock();

/// `where` is the return address of a hook, or null.
void report(std::string_view problem, const void* where = nullptr);

// memory.cpp

enum class space : std::uint8_t { pageable, device, pinned };
enum class access : std::uint8_t { read, write, atomic_read, atomic_write };

space space_of(const void* address);
void* allocate(space where, std::size_t bytes);
bool release(space where, void* block);
/// Reports a range that is in the heap but not inside one allocation.
bool is_allocated(const void* start, std::size_t bytes, const void* where = nullptr);
void note_access(const void* address, std::size_t bytes, access kind, const void* where);
/// For a block that starts, or goes on after a grid's barrier.
void spoil_block_memory(std::size_t bytes);
void copy_unchecked(void* to, const void* from, std::size_t bytes);
void fill_unchecked(void* to, int value, std::size_t bytes);

// warps.cpp

/// Names a stretch of one thread's work between two barriers. Later stretches have greater ones.
using stamp = std::uint32_t;

struct running_kernel {
  const char* name;
  const void* arguments;
  std::size_t argument_bytes;
  launch_shape shape;
};

/// Null on the host.
const running_kernel* current_kernel();
bool is_on_own_stack(const void* address);
stamp current_stamp();
/// Whether work with this stamp may be running at the same time as the current thread.
bool is_concurrent(stamp other);
/// Between these, the current thread's accesses count as atomic.
void note_lock(bool is_held);
bool holds_lock();
void run_grid(const running_kernel& kernel, void (*run)(const void*));

// streams.cpp

/// Does what it can, and says whether it has finished.
using operation = std::function<bool()>;

/// These need the lock.
cudaError_t failed(cudaError_t error);
cudaError_t enqueue(cudaStream_t queue, operation work);
cudaError_t wait_for_stream(cudaStream_t queue);
cudaError_t wait_for_device();
/// For the calls that a capture forbids, since a graph would not repeat them.
cudaError_t refuse_during_capture();

}  // namespace checker
