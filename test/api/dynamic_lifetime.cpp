// Expiry, evicted entries, counted repeats and shrinking. Builds with: c++ -std=c++20 -Iinclude dynamic_lifetime.cpp
#include <embedbag/embedbag.hpp>

#include <array>

#include "expect.hpp"

namespace eb = embedbag;

int main() {
  eb::backend::host cpu;
  eb::dynamic_table<eb::layout::f32> table(2, 1, {}, {.count_repeats = true, .keep_evicted = true});
  eb::optimizer::adagrad adagrad(table, {.initial_accumulator = 4});
  const std::array twice{7, 7};
  const std::array once{8};
  eb::assign_rows(cpu, table, twice, eb::matrix<float>(2, 1));
  eb::assign_rows(cpu, table, once, eb::matrix<float>(1, 1));

  EXPECT(eb::expire_keys(cpu, table, table.clock()) == 1 && table.evicted_count() == 1);
  const auto gone = eb::take_evicted(cpu, table, adagrad);
  EXPECT(gone.keys.data()[0] == 7 && gone.uses.data()[0] == 2 && gone.state(0, 0) == 4);
  EXPECT(eb::take_evicted(cpu, table).keys.size() == 0);

  eb::shrink_to_fit(cpu, table);
  eb::shrink_to_fit(cpu, table, adagrad);
  EXPECT(table.size() == 1 && eb::allocator_ref<>().is_default());
}
