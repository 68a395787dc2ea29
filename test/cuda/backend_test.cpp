// What is particular to backend::cuda, on any of Thrust's systems.
#include <embedbag/cuda.hpp>

#include <thrust/device_vector.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "cuda/trainer.hpp"
#include "support/catch.hpp"
#include "support/counting_resource.hpp"

namespace test {
namespace {

using eb::errc;
using eb::pooling::sum;
using numbers = std::vector<std::int64_t>;

TEST_CASE("views and batches come from Thrust's vectors and pointers, and from raw pointers", "[sanitize]") {
  back_end gpu;
  thrust::device_vector<float> values = std::vector<float>{0, 0, 1, 10, 2, 20};
  thrust::device_vector<float> results(2);
  const thrust::device_vector<int> ids = std::vector<int>{2, 1, 2};
  const thrust::device_vector<float> weights = std::vector<float>{1, 2, 4};
  const eb::table_view<const eb::layout::f32, space> table(values.data(), 3, 2);
  const eb::matrix_view<float, space> out(results.data(), 1, 2);

  eb::lookup<sum>(gpu, table, eb::fixed_bags(ids, 3, {.weights = weights}), out);
  CHECK(equal(download(gpu, out), {{12, 120}}));
  eb::lookup<sum>(gpu, table, eb::fixed_bags(eb::array_view(ids.data() + 1, 2), 2), out);
  CHECK(equal(download(gpu, out), {{3, 30}}));
  eb::lookup<sum>(gpu, table, eb::fixed_bags(eb::array_view<const int, space>(ids.data().get(), 1), 1), out);
  CHECK(equal(download(gpu, out), {{2, 20}}));
}

TEST_CASE("a table in pinned memory is read and updated where it is", "[sanitize]") {
  back_end gpu;
  eb::table<eb::layout::f32, eb::memory::pinned> table(3, 4);
  std::iota(table.data(), table.data() + 12, 0.0F);
  eb::optimizer::sgd sgd(table, {.learning_rate = 0.5});
  const auto ids = upload({2, 1});
  f32_matrix out(1, 4);

  eb::lookup<sum>(gpu, table, eb::fixed_bags(ids, 2), out);
  eb::backward_update<sum>(gpu, sgd, table, eb::fixed_bags(ids, 2), out);
  CHECK(equal(download(gpu, out), {{12, 14, 16, 18}}));
  CHECK(equal(as_row(table.row(0)), {{0, 1, 2, 3}}));
  CHECK(equal(as_row(table.row(2)), {{2, 2, 2, 2}}));
  CHECK(sgd.step() == 1);
}

TEST_CASE("the first fault is thrown once, by a later call or by synchronize(), and updates do nothing until then",
          "[sanitize]") {
  back_end gpu;
  f32_table table(4, 1);
  eb::optimizer::sgd sgd(table, {.learning_rate = 1});
  const auto d_out = upload<f32_matrix>({{1}});
  const auto good = upload({1, 2});
  const auto first_bad = upload({1, 1 << 30});
  const auto later_bad = upload({-7, 2});
  const auto update = [&](const auto& ids) {
    eb::backward_update<sum>(gpu, sgd, table, eb::fixed_bags(ids, 2), d_out);
  };

  update(good);
  f32_matrix out(1, 1);
  for (int call = 0; call < 600; ++call) eb::lookup<sum>(gpu, table, eb::fixed_bags(good, 2), out);
  update(first_bad);
  const auto later_calls = [&] {
    for (int call = 0; call < 600; ++call) update(call % 2 == 0 ? good : later_bad);
  };
  CHECK(refused(outcome_of(gpu, later_calls), errc::bad_id, {"ids[1] is 1073741824"}, 1));
  CHECK(equal(download(gpu, table), {{0}, {-1}, {-1}, {0}}));
  update(good);
  CHECK(equal(download(gpu, table), {{0}, {-2}, {-2}, {0}}));
  CHECK(sgd.step() == 2);

  // A program that never calls synchronize(). Reading the step count waits for the device, and reports nothing.
  update(later_bad);
  CHECK(sgd.step() == 2);
  CHECK(refused(eb::try_lookup<sum>(gpu, table, eb::fixed_bags(good, 2), out), errc::bad_id, {"ids[0] is -7"}));
  update(good);
  CHECK(sgd.step() == 3);
}

TEST_CASE("wild offsets touch nothing, and a fault keeps its name after the model is gone", "[sanitize]") {
  counting_resource<space> poisoned;
  back_end gpu({.allocator = poisoned});
  {
    small_trainer<back_end> training(gpu, 5);
    numbers offsets = download(gpu, training.offsets);
    at(offsets, 4 * training.samples + 2) = INT64_MAX;
    at(offsets, 4 * training.samples + 9) = INT64_MIN;
    training.offsets = upload(offsets);
    eb::backward_update(gpu, training.sgd, training.model, eb::bags<space>(training.ids, training.offsets),
                        training.out);
  }
  CHECK(refused(outcome_of(gpu, [] {}), errc::bad_offsets, {"\"feature 4\"", "offsets[162]"}));
}

TEST_CASE("more features than one launch holds give the host's bits", "[sanitize]") {
  back_end gpu;
  small_trainer<back_end> training(gpu, 130);
  training.step();
  training.step();
  CHECK((training.values() == trained_on_host(130, 2)));
}

TEST_CASE("runs of any length, starting anywhere, give the host's bits", "[sanitize]") {
  const std::int64_t dim = GENERATE(4, 7, 260);
  random draw(2);
  numbers lengths{1, 15, 16, 17, 31, 33, 64, 65, 255, 256, 257, 271, 272, 273, 511, 512, 513, 2600};
  for (int more = 0; more < 30; ++more) lengths.push_back(1 + draw.below(more % 2 == 0 ? 70 : 600));
  numbers ids;
  for (std::int64_t row = 0; row < count(lengths); ++row)
    ids.insert(ids.end(), static_cast<std::size_t>(at(lengths, row)), row);
  for (std::int64_t index = 1; index < count(ids); ++index) std::swap(at(ids, index), at(ids, draw.below(index)));

  counting_resource<space> poisoned;
  back_end gpu({.allocator = poisoned});
  f32_table table(count(lengths), dim);
  eb::optimizer::sgd sgd(table, {.learning_rate = 1});
  const auto placed = upload(ids);
  const grid gradients = draw.values(count(ids), dim);
  eb::backward_update<sum>(gpu, sgd, table, eb::fixed_bags(placed, 1), upload<f32_matrix>(gradients));

  grid wanted(count(lengths), dim);
  for (std::int64_t column = 0; column < dim; ++column) {
    std::vector<float> chunk(lengths.size());
    numbers seen(lengths.size());
    for (std::int64_t index = 0; index < count(ids); ++index) {
      const std::int64_t row = at(ids, index);
      at(chunk, row) += static_cast<float>(gradients(index, column));
      if (++at(seen, row) % 256 != 0 && at(seen, row) != at(lengths, row)) continue;
      wanted(row, column) = static_cast<float>(wanted(row, column)) - std::exchange(at(chunk, row), 0.0F);
    }
  }
  CHECK(equal(download(gpu, table), wanted));
}

TEST_CASE("keys of any width are grouped stably", "[sanitize]") {
  const std::uint64_t greatest = GENERATE(as<std::uint64_t>{}, 0, 0xfff, 0xffffffff, 0x100000000, UINT64_MAX);
  const bool drops = GENERATE(false, true);
  // With the most keys, a sort's blocks form groups, and in the device checker each block takes two tiles.
  const std::size_t size = GENERATE_COPY(as<std::size_t>{}, 0, 1, 33, greatest == 0xfff ? 160'000 : 9000);
  random draw(3);
  std::vector<std::uint64_t> keys(size);
  for (std::uint64_t& key : keys) key = greatest >> draw.below(64) & ~static_cast<std::uint64_t>(draw.below(4));
  std::vector<std::uint32_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0U);
  std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return keys[a] < keys[b]; });
  while (drops && !order.empty() && keys[order.back()] == greatest) order.pop_back();
  numbers run_rows;
  std::vector<std::uint32_t> starts;
  for (std::uint32_t index = 0; index < order.size(); ++index) {
    if (index > 0 && keys[order[index]] == keys[order[index - 1]]) continue;
    run_rows.push_back(static_cast<std::int64_t>(keys[order[index]]));
    starts.push_back(index);
  }
  starts.push_back(static_cast<std::uint32_t>(order.size()));

  back_end gpu;
  eb::detail::call work(gpu);
  const eb::detail::id_runs runs = work.scratch_runs(count(keys));
  auto placed = upload(keys);
  eb::detail::primitives_of(gpu).group(placed.data(), {greatest, drops}, runs);
  const auto holds = [&]<class T>(const T* found, const std::vector<T>& wanted) {
    return download(gpu, eb::array_view<const T, space>(found, count(wanted))) == wanted;
  };
  CHECK(holds(runs.count, numbers{count(run_rows)}));
  CHECK(holds(runs.ids, run_rows));
  CHECK(holds(runs.starts, starts));
  CHECK(holds(runs.positions, order));
}

TEST_CASE("running sums are right over many blocks", "[sanitize]") {
  const std::size_t size = GENERATE(as<std::size_t>{}, 0, 1, 1025, 90'001);
  random draw(4);
  const numbers lengths = draw.ids(static_cast<std::int64_t>(size), 1 << 30);
  numbers wanted(size + 1);
  std::partial_sum(lengths.begin(), lengths.end(), wanted.begin() + 1);
  back_end gpu;
  array<std::int64_t> offsets(count(wanted));
  const auto placed = upload(lengths);
  eb::offsets_from_lengths(gpu, placed, offsets);
  CHECK(download(gpu, offsets) == wanted);
}

TEST_CASE("scratch comes from the user's allocator, and a warm step takes no more") {
  counting_resource<space> memory;
  {
    back_end gpu({.allocator = memory});
    small_trainer<back_end> training(gpu, 7);
    const std::int64_t before = memory.allocations;
    eb::lookup(gpu, training.model, eb::bags(training.ids, training.offsets), training.out);
    CHECK(memory.allocations == before);
    training.step();
    const std::int64_t warm = memory.allocations;
    training.step();
    CHECK(warm > before);
    CHECK(memory.allocations == warm);
    CHECK(memory.live_bytes == static_cast<std::size_t>(gpu.scratch_bytes()) + sizeof(eb::detail::fault_log));
  }
  CHECK(memory.live_bytes == 0);
}

TEST_CASE("a step that runs out of memory changes nothing") {
  const std::vector<float> wanted = trained_on_host(4, 1);
  for (std::int64_t nth = 0;; ++nth) {
    counting_resource<space> memory;
    back_end gpu({.allocator = memory});
    small_trainer<back_end> training(gpu, 4);
    memory.failing = memory.allocations + nth;
    const eb::status outcome = outcome_of(gpu, [&] { training.step(); });
    if (outcome.ok()) {
      CHECK(nth > 5);
      break;
    }
    CHECK(refused(outcome, errc::out_of_memory));
    training.step();
    CHECK(training.sgd.step() == 1);
    CHECK((training.values() == wanted));
  }
}

}  // namespace
}  // namespace test
