#include <embedbag/embedbag.hpp>

#include <cstdio>
#include <vector>

namespace eb = embedbag;

int main() {
  eb::backend::host cpu;
  eb::table<eb::layout::f32> items(1000, 16);  // 1,000 rows, 16 wide
  eb::initialize(cpu, items, eb::uniform{.low = -1, .high = 1, .seed = 7});
  eb::optimizer::sgd sgd(items, {.learning_rate = 0.5});

  const std::vector<int> ids{3, 14, 159, 26, 535};
  const std::vector<int> offsets{0, 3, 5};
  const eb::bags batch(ids, offsets);  // {3, 14, 159} and {26, 535}
  eb::matrix<float> out(batch.size(), items.dim());

  for (int step = 0; step < 5; ++step) {
    eb::lookup<eb::pooling::mean>(cpu, items, batch, out);
    std::printf("step %d: out(0, 0) = %f\n", step, out(0, 0));
    // With the loss |out|^2 / 2, the gradient of the output is the output itself.
    eb::backward_update<eb::pooling::mean>(cpu, sgd, items, batch, out);
  }
}
