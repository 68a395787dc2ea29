// The options and members of the CUDA back end. Builds with: nvcc -std=c++20 -Iinclude cuda_options.cu
// Or, with no GPU:
//   c++ -std=c++20 -x c++ -fopenmp -DTHRUST_DEVICE_SYSTEM=THRUST_DEVICE_SYSTEM_OMP -Iinclude cuda_options.cu
#include <embedbag/cuda.hpp>
#include <embedbag/trace.hpp>

#include <string>

#include "expect.hpp"

namespace eb = embedbag;

int main() {
  eb::trace_recorder recorder;
  eb::backend::cuda gpu(eb::backend::cuda_options{.stream = nullptr, .allocator = {}, .recorder = recorder});
  const eb::table<eb::layout::f32, eb::memory::pinned> no_rows(0, 2);
  const eb::buffer<int, eb::memory::device> zeros(3);
  eb::matrix<float, eb::memory::device> out(1, 2);
  eb::lookup<eb::pooling::sum>(gpu, no_rows, eb::fixed_bags(zeros, 3, {.on_bad_id = eb::bad_id::skip}), out);
  gpu.synchronize();
  EXPECT(gpu.stream() == nullptr && gpu.skipped_bad_ids() == 3 && gpu.scratch_bytes() == 0);
  EXPECT(recorder.summary().find("lookup") != std::string::npos);
}
