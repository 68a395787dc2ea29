// Built by the host compiler, this owns the back end and the memory that mixed.cu's kernels use.
#include "mixed.hpp"

#include <cstdint>
#include <vector>

int main() {
  constexpr int skipped = 77;
  eb::backend::host cpu;
  eb::table<eb::layout::f32> on_host(3, 1);
  on_host.row(1)[0] = 2;
  on_host.row(2)[0] = 5;
  const std::vector<std::int32_t> ids{1, 2};
  eb::matrix<float> here(1, 1);
  eb::matrix<float> there(1, 1);
  eb::lookup<eb::pooling::sum>(cpu, on_host, eb::fixed_bags(ids, 2), here);
  pool(cpu, on_host, eb::fixed_bags(ids, 2), there);
  if (here(0, 0) != 7 || there(0, 0) != 7) return 1;

  if (int devices = 0; cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return skipped;
  eb::backend::cuda gpu;
  const auto items = eb::copy_to(gpu, on_host);
  const auto placed = eb::copy_to(gpu, ids);
  eb::matrix<float, eb::memory::device> out(1, 1);
  pool(gpu, items, eb::fixed_bags(placed, 2), out);
  gpu.synchronize();
  there = eb::copy_to(cpu, out);
  return there(0, 0) == 7 ? 0 : 1;
}
