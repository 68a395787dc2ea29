// The least that a file can ask of the library.
#include <embedbag/embedbag.hpp>

#include <cstdint>
#include <vector>

namespace eb = embedbag;

int main() {
  eb::backend::host cpu;
  const eb::table<eb::layout::f32> items(10, 16);
  const std::vector<std::int64_t> ids{1, 2};
  eb::matrix<float> out(2, 16);
  eb::lookup<eb::pooling::sum>(cpu, items, eb::fixed_bags(ids, 1), out);
}
