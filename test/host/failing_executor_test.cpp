// An executor that throws, in each parallel region of a call in turn.
#include <embedbag/embedbag.hpp>

#include <cstdint>
#include <stdexcept>

#include "support/catch.hpp"
#include "support/dynamic.hpp"

namespace test {
namespace {

struct failing_executor {
  std::int64_t failing_region = -1;
  bool runs_some_first = false;
  std::int64_t regions = 0;

  int concurrency() const {
    if (regions == failing_region + 1 && runs_some_first) throw std::runtime_error("the pool has gone");
    return 4;
  }

  void parallel_for(std::int64_t count, const eb::task_ref& task) {
    const bool fails = regions++ == failing_region;
    for (std::int64_t index = count - 1; index >= 0; --index) {
      if (fails && (!runs_some_first || index < count / 2)) throw std::runtime_error("no thread could be started");
      task(index);
    }
  }
};

snapshot evict_and_update(failing_executor& threads) {
  constexpr std::int64_t size = 40'000;
  back_end be({.executor = threads});
  stacked_view table(size, 2, start_values, {.on_full = eb::when_full::evict_least_recent});
  keyed_adagrad adagrad(table, adagrad_settings);
  keys ids(size);
  f32_matrix out(size, 2);
  for (const std::int64_t first : {std::int64_t{0}, size - 100}) {
    for (std::int64_t i = 0; i < size; ++i) at(ids, i) = first + i;
    eb::lookup_or_insert<eb::pooling::mean>(be, table, eb::fixed_bags(ids, 1), out);
  }
  eb::backward_update<eb::pooling::mean>(be, adagrad, table, eb::fixed_bags(ids, 1), out);
  REQUIRE(adagrad.step() == 1);
  back_end reader;
  return snapshot_of(reader, table, adagrad);
}

}  // namespace

TEST_CASE("a call whose executor throws is finished on the calling thread") {
  failing_executor sound;
  const snapshot wanted = evict_and_update(sound);
  REQUIRE(sound.regions > 10);
  for (std::int64_t region = 0; region < sound.regions; ++region) {
    INFO("region " << region);
    failing_executor threads = {region, region % 2 == 0};
    REQUIRE(same(evict_and_update(threads), wanted));
  }
}

TEST_CASE("what a task of one's own throws is passed on") {
  failing_executor threads;
  CHECK_THROWS_AS(eb::executor_ref(threads).parallel_for(3, [](std::int64_t /*task*/) { throw std::range_error(""); }),
                  std::range_error);
}

}  // namespace test
