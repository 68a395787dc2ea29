// The file that holds the kernels. Builds with: c++ -std=c++20 -Iinclude -DEMBEDBAG_SEPARATE_KERNELS kernels.cpp
#include <embedbag/embedbag.hpp>
#include <embedbag/kernels.hpp>

#include <array>

#include "expect.hpp"

namespace eb = embedbag;

int main() {
  eb::backend::host cpu;
  eb::table<eb::layout::f32> items(3, 20);
  eb::initialize(cpu, items, eb::uniform{2, 2});
  eb::optimizer::sgd sgd(items, {.learning_rate = 0.25});
  const std::array ids{0, 1, 1, 2};
  const auto batch = eb::fixed_bags(ids, 2);
  eb::matrix<float> out(2, 20);

  eb::lookup<eb::pooling::sum>(cpu, items, batch, out);
  EXPECT(out(1, 19) == 4);
  eb::backward_update<eb::pooling::sum>(cpu, sgd, items, batch, out);
  EXPECT(items.row(0)[19] == 1 && items.row(1)[19] == 0);
}
