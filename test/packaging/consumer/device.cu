#include <embedbag/cuda.hpp>

#include <thrust/device_vector.h>

#include <cstdint>
#include <vector>

namespace eb = embedbag;

int main() {
  eb::backend::host cpu;
  eb::backend::cuda gpu;
  eb::table<eb::layout::f32> on_host(3, 1);
  on_host.row(1)[0] = 2;
  on_host.row(2)[0] = 5;
  const auto items = eb::copy_to(gpu, on_host);
  const thrust::device_vector<std::int32_t> ids = std::vector<std::int32_t>{1, 2};
  eb::matrix<float, eb::memory::device> out(1, 1);

  eb::lookup<eb::pooling::sum>(gpu, items, eb::fixed_bags(ids, 2), out);
  const auto pooled = eb::copy_to(cpu, out);
  return pooled(0, 0) == 7 ? 0 : 1;
}
