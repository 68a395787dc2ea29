// The file whose compile time the benchmark reports.
#include <embedbag/embedbag.hpp>

#include <array>
#include <cstdint>

int main() {
  embedbag::backend::host cpu;
  const embedbag::table<embedbag::layout::f32> items(10, 64);
  const std::array<std::int64_t, 4> ids{1, 3, 3, 4};
  embedbag::matrix<float> out(2, 64);
  embedbag::lookup<embedbag::pooling::sum>(cpu, items, embedbag::fixed_bags(ids, 2), out);
}
