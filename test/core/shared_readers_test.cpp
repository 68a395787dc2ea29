#include <embedbag/embedbag.hpp>

#include <cstdint>
#include <utility>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace test {

TEST_CASE("threads may read one collection at once, each with its own back end", "[threads]") {
  eb::collection<eb::layout::f32> model({{"items", 100, 16, eb::normal{}}},
                                        {{"all", "items"}, {"best", "items", eb::pooling::max{}}});
  const std::vector<std::int64_t> ids = random(1).ids(8000, 100);
  const auto look_up = [&](back_end& be) {
    f32_matrix out(1000, 32);
    eb::lookup(be, std::as_const(model), eb::fixed_bags(ids, 4), out);
    return download(be, out);
  };
  back_end be;
  eb::initialize(be, model);
  eb::thread_pool readers(4);
  eb::thread_pool shared(2);
  std::vector<grid> results(4);
  readers.parallel_for(4, [&](std::int64_t reader) {
    back_end own({.executor = shared});
    for (int call = 0; call < 5; ++call) at(results, reader) = look_up(own);
  });
  for (const grid& result : results) CHECK(equal(result, look_up(be)));
}

TEST_CASE("a dynamic table may be copied while lookups count their misses", "[threads]") {
  const eb::dynamic_table<eb::layout::f32> table(10, 2);
  const std::vector<std::int64_t> absent = {5};
  eb::thread_pool(2).parallel_for(2, [&](std::int64_t reader) {
    back_end own;
    f32_matrix out(1, 2);
    for (int call = 0; call < 2000; ++call) {
      if (reader == 0) eb::lookup<eb::pooling::sum>(own, table, eb::fixed_bags(absent, 1), out);
      if (reader == 1) (void)eb::copy_to(own, table);
    }
  });
  back_end be;
  CHECK(eb::copy_to(be, table).counters().misses == 2000);
}

}  // namespace test
