// Prints the median milliseconds of a lookup of 4,096 bags of 20 in a million rows of 64.
#include <embedbag/embedbag.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <random>
#include <vector>

namespace eb = embedbag;

int main() {
  eb::backend::host cpu;
  eb::table<eb::layout::f32> items(1'000'000, 64);
  eb::initialize(cpu, items, eb::uniform{.low = -1, .high = 1});
  eb::matrix<float> out(4096, items.dim());
  std::vector<std::int64_t> ids(std::size_t{4096} * 20);
  std::mt19937_64 random(1);
  std::uniform_int_distribution<std::int64_t> any_row(0, items.rows() - 1);

  std::vector<double> times(101);
  for (double& time : times) {
    std::ranges::generate(ids, [&] { return any_row(random); });
    const auto start = std::chrono::steady_clock::now();
    eb::lookup<eb::pooling::sum>(cpu, items, eb::fixed_bags(ids, 20), out);
    time = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(times);
  std::printf("%.2f ms\n", times[times.size() / 2]);
}
