// An update takes its keys' rows from the lookup before it. Whatever comes between, the result is that of a search.
#include <embedbag/embedbag.hpp>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>
#include <vector>

#include "support/catch.hpp"

namespace test {
namespace {

namespace eb = embedbag;
using keys = std::vector<std::int64_t>;
using sum = eb::pooling::sum;

keys keys_from(std::int64_t first, std::size_t size = 600) {
  keys made(size);
  std::iota(made.begin(), made.end(), first);
  return made;
}

struct trainer {
  eb::backend::host cpu;
  eb::dynamic_table<eb::layout::f32> table{
      1000, 20, eb::uniform{.seed = 1}, {.on_full = eb::when_full::evict_least_recent, .calls_in_flight = 1}};
  eb::optimizer::adagrad<> adagrad{table, {.learning_rate = 0.5, .initial_accumulator = 2}};

  std::vector<float> read(const keys& batch, bool inserts = false) {
    std::vector<float> values(batch.size() * 20);
    const eb::matrix_view<float> out(values.data(), std::ssize(batch), 20);
    if (inserts) {
      eb::lookup_or_insert<sum>(cpu, table, eb::fixed_bags(batch, 1), out);
    } else {
      eb::lookup<sum>(cpu, table, eb::fixed_bags(batch, 1), out);
    }
    return values;
  }

  void update(eb::backend::host& used, const keys& batch) {
    eb::matrix<float> d_out(std::ssize(batch), 20);
    std::iota(d_out.data(), d_out.data() + batch.size() * 20, 1.0F);
    eb::backward_update<sum>(used, adagrad, table, eb::fixed_bags(batch, 1), d_out);
  }
};

}  // namespace

TEST_CASE("an update after a lookup gives the bits of one on a new back end, whatever has changed since") {
  const std::vector<std::function<void(trainer&, keys&)>> changes = {
      [](trainer& /*on*/, keys& /*batch*/) {},
      [](trainer& /*on*/, keys& batch) { std::swap(batch[1], batch[2]); },
      [](trainer& /*on*/, keys& batch) { batch[3] = -7; },
      [](trainer& on, keys& /*batch*/) { on.read(keys_from(5000, 900), true); },
      [](trainer& on, keys& /*batch*/) { on.adagrad.reset(); },
      [](trainer& on, keys& /*batch*/) { const eb::backend::host taker = std::move(on.cpu); },
      [](trainer& on, keys& /*batch*/) {
        eb::erase_keys(on.cpu, on.table, keys_from(0, 300));
        on.read(keys_from(100, 50), true);
      },
      [](trainer& on, keys& /*batch*/) {
        eb::erase_keys(on.cpu, on.table, keys_from(0, 550));
        eb::shrink_to_fit(on.cpu, on.table, on.adagrad);
      }};
  const auto change = GENERATE_COPY(range(std::size_t{0}, changes.size()));
  const auto train = [&](bool has_hints) {
    trainer on;
    for (int step = 0; step < 3; ++step) {
      keys batch = keys_from(0);
      on.read(batch, true);
      if (step == 2) changes[change](on, batch);
      eb::backend::host other;
      on.update(has_hints ? on.cpu : other, batch);
    }
    return on.read(keys_from(0, 6000));
  };
  CHECK(train(true) == train(false));
}

TEST_CASE("a back end keeps the rows of every batch of a step, once it has seen one such step") {
  eb::detail::found_rows found(eb::allocator_ref<eb::memory::host>{});
  const auto size_of = [](std::uint64_t name) { return static_cast<std::int64_t>(10 + name * 37 % 90); };
  const auto batches_found = [&] {
    for (std::uint64_t name = 0; name < 30; ++name)
      std::fill_n(found.add(name, size_of(name)), size_of(name), static_cast<std::int32_t>(name));
    int count = 0;
    for (std::uint64_t name = 30; name-- > 0;) {
      const std::int32_t* const rows = found.find(name, size_of(name));
      if (rows == nullptr) continue;
      CHECK(std::count(rows, rows + size_of(name), static_cast<std::int32_t>(name)) == size_of(name));
      ++count;
    }
    return count;
  };
  CHECK(batches_found() < 30);
  const std::int64_t bytes = found.bytes();
  for (int step = 0; step < 20; ++step) CHECK(batches_found() == 30);
  CHECK(found.bytes() == bytes);
  CHECK(found.find(31, size_of(31)) == nullptr);

  for (std::uint64_t name = 100; name < 350; ++name) found.add(name, 100);
  CHECK(found.find(100, 100) == nullptr);
  CHECK(found.bytes() < 2 * bytes);
}

}  // namespace test
