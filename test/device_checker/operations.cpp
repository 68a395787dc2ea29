// What can be asked of a device: memory, copies and launches.
#include <algorithm>
#include <vector>

#include "device_checker/machine.hpp"

using namespace checker;  // NOLINT(google-build-using-namespace)

namespace {

/// For work that ends as soon as it has its turn.
cudaError_t enqueue_step(cudaStream_t queue, const std::function<void()>& step) {
  return enqueue(queue, [step] {
    step();
    return true;
  });
}

cudaError_t allocate_in(space where, void** block, std::size_t bytes) {
  const std::scoped_lock lock(big_lock());
  ++counts().allocations;
  if (const cudaError_t result = refuse_during_capture(); result != cudaSuccess) return result;
  *block = allocate(where, bytes);
  return *block != nullptr ? cudaSuccess : failed(cudaErrorMemoryAllocation);
}

cudaError_t free_in(space where, void* block) {
  const std::scoped_lock lock(big_lock());
  if (const cudaError_t result = wait_for_device(); result != cudaSuccess) return result;
  if (release(where, block)) return cudaSuccess;
  report("a block is freed that was not allocated");
  return failed(cudaErrorInvalidValue);
}

void copy_rows(char* to, std::size_t to_pitch, const char* from, std::size_t from_pitch, std::size_t bytes,
               std::size_t count) {
  for (; count > 0; --count, to += to_pitch, from += from_pitch) {
    if (std::less<>()(to, from + bytes) && std::less<>()(from, to + bytes)) report("a copy overlaps itself");
    if (is_allocated(to, bytes) && is_allocated(from, bytes)) copy_unchecked(to, from, bytes);
  }
}

}  // namespace

cudaError_t cudaMalloc(void** block, std::size_t bytes) { return allocate_in(space::device, block, bytes); }
cudaError_t cudaMallocHost(void** block, std::size_t bytes) { return allocate_in(space::pinned, block, bytes); }
cudaError_t cudaFree(void* block) { return free_in(space::device, block); }
cudaError_t cudaFreeHost(void* block) { return free_in(space::pinned, block); }

cudaError_t cudaMemsetAsync(void* block, int value, std::size_t bytes, cudaStream_t queue) {
  const std::scoped_lock lock(big_lock());
  if (space_of(block) == space::pageable) return failed(cudaErrorInvalidValue);
  return enqueue_step(queue, [=] {
    if (is_allocated(block, bytes)) fill_unchecked(block, value, bytes);
  });
}

/// A copy to or from ordinary host memory may wait for the stream, so here it does.
cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t bytes, std::size_t count, cudaMemcpyKind /*kind*/, cudaStream_t queue) {
  const std::scoped_lock lock(big_lock());
  if (bytes > std::min(to_pitch, from_pitch)) return failed(cudaErrorInvalidValue);
  const auto copy = [=] {
    copy_rows(static_cast<char*>(to), to_pitch, static_cast<const char*>(from), from_pitch, bytes, count);
  };
  if (space_of(to) != space::pageable && space_of(from) != space::pageable) return enqueue_step(queue, copy);
  const cudaError_t result = wait_for_stream(queue);
  if (result == cudaSuccess) copy();
  return result;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t queue) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, queue);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t queue, void (*function)(void*), void* argument) {
  const std::scoped_lock lock(big_lock());
  return enqueue_step(queue, [=] { function(argument); });
}

cudaError_t cudaGetDevice(int* number) {
  *number = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/, int /*device*/) {
  *value = multiprocessors;
  return cudaSuccess;
}

cudaError_t checker::launch_copy(cudaStream_t queue, const launch_shape& shape, const char* name, const void* arguments,
                                 std::size_t bytes, void (*run)(const void*)) {
  const std::scoped_lock lock(big_lock());
  const auto [grid, block, block_bytes, is_cooperative] = shape;
  const unsigned resident = is_cooperative ? (grid.x * grid.y + multiprocessors - 1) / multiprocessors : 1;
  if (grid.x == 0 || grid.y == 0 || grid.y > 65'535 || block.x == 0 || block_bytes > most_block_bytes ||
      resident * block.x > multiprocessor_threads || resident * block_bytes > multiprocessor_bytes)
    return failed(cudaErrorInvalidConfiguration);
  ++counts().launches;
  counts().argument_bytes = static_cast<std::int64_t>(bytes);
  std::vector<std::max_align_t> frozen(bytes / sizeof(std::max_align_t) + 1);
  copy_unchecked(frozen.data(), arguments, bytes);
  return enqueue_step(queue, [=] { run_grid({name, frozen.data(), bytes, shape}, run); });
}
