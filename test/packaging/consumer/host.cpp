#include <embedbag/embedbag.hpp>

#include <array>
#include <cstdint>

namespace eb = embedbag;

int main() {
  eb::thread_pool pool(2);
  eb::backend::host cpu({.executor = pool});
  eb::table<eb::layout::f32> items(3, 1);
  items.row(1)[0] = 2;
  items.row(2)[0] = 5;
  const std::array<std::int32_t, 2> ids{1, 2};
  eb::matrix<float> out(1, 1);

  eb::lookup<eb::pooling::sum>(cpu, items, eb::fixed_bags(ids, 2), out);
  return out(0, 0) == 7 ? 0 : 1;
}
