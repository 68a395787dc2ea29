// What calls ask of memory and threads. This file replaces operator new for its whole program, to count.
#include <embedbag/embedbag.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <vector>

#include "host/heap.hpp"
#include "support/catch.hpp"
#include "support/counting_resource.hpp"
#include "support/scene.hpp"

namespace {

__attribute__((noinline)) void* counted(std::size_t bytes, std::align_val_t alignment = std::align_val_t{16}) {
  if (test::heap::allocations++ == test::heap::failing) return nullptr;
  ++test::heap::live_blocks;
  void* block = nullptr;
  return posix_memalign(&block, std::max(static_cast<std::size_t>(alignment), sizeof(void*)),
                        bytes + (bytes == 0 ? 1 : 0)) == 0
             ? block
             : nullptr;
}

__attribute__((noinline)) void release(void* block) {
  if (block != nullptr) --test::heap::live_blocks;
  std::free(block);
}

void* or_throw(void* block) { return block != nullptr ? block : throw std::bad_alloc(); }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t bytes) { return or_throw(counted(bytes)); }
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept { return counted(bytes); }
void* operator new(std::size_t bytes, std::align_val_t alignment) { return or_throw(counted(bytes, alignment)); }
void* operator new(std::size_t bytes, std::align_val_t alignment, const std::nothrow_t&) noexcept {
  return counted(bytes, alignment);
}
void operator delete(void* block) noexcept { release(block); }
void operator delete(void* block, std::size_t) noexcept { release(block); }
void operator delete(void* block, std::align_val_t) noexcept { release(block); }
void operator delete(void* block, std::size_t, std::align_val_t) noexcept { release(block); }
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace test {
namespace {

template <class Call>
std::int64_t allocations_of(const Call& call) {
  const std::int64_t before = heap::allocations;
  call();
  return heap::allocations - before;
}

struct counting_executor {
  int regions = 0;
  std::int64_t tasks = 0;

  int concurrency() const { return 4; }
  void parallel_for(std::int64_t task_count, const eb::task_ref& task) {
    ++regions;
    for (std::int64_t index = 0; index < task_count; ++index, ++tasks) task(index);
  }
};

// Features that share one table, with a batch of bags of four ids for them.
struct workload {
  f32_collection model;
  eb::optimizer::adagrad<> optimizer;
  std::vector<std::int64_t> ids;
  f32_matrix out;
  f32_matrix d_out;

  workload(std::int64_t rows, std::int64_t dim, std::int64_t samples, std::int64_t feature_count = 2,
           eb::pooling::any last = eb::pooling::max{})
      : model({{"items", rows, dim, eb::normal{}}}, features(feature_count, last)),
        optimizer(model, {}),
        ids(random(1).ids(4 * samples * feature_count, rows)),
        out(samples, dim * feature_count),
        d_out(upload<f32_matrix>(grid(samples, dim * feature_count, 1))) {}

  static std::vector<eb::feature_spec> features(std::int64_t feature_count, eb::pooling::any last) {
    std::vector<eb::feature_spec> all;
    while (count(all) < feature_count)
      all.push_back({text("a name too long for a small string, ", all.size()), "items"});
    all.back().pooling = last;
    return all;
  }

  eb::bags<> bags() const { return eb::fixed_bags(ids, 4); }
  void lookup(back_end& be) { eb::lookup(be, model, bags(), out); }
  void train(back_end& be) { eb::backward_update(be, optimizer, model, bags(), d_out, {.refuse_non_finite = true}); }
};

long peak_kilobytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

}  // namespace

TEST_CASE("neither a new back end nor its first lookup allocates, even to refuse") {
  workload work(100, 16, 2000);
  eb::thread_pool threads(2);
  f32_matrix out(4000, 16);
  eb::status refusal;
  const auto serve = [&] {
    back_end be({.executor = threads});
    work.lookup(be);
    eb::lookup<eb::pooling::max>(be, work.model.table(0), work.bags(), out);
    work.ids[5] = -1;
    refusal = eb::try_lookup(be, work.model, work.bags(), work.out);
  };
  CHECK(allocations_of(serve) == 0);
  CHECK(refusal.code() == eb::errc::bad_id);
}

TEST_CASE("warm calls stop allocating, whatever the ids") {
  workload work(50'000, 8, 500);
  back_end be;
  std::vector<eb::indexed_slices<float>> gradients(1);
  eb::sorted_batch sorted;
  const auto step = [&] {
    work.train(be);
    eb::sort_batch(be, work.model, work.bags(), sorted);
    eb::backward(be, work.model, work.bags(), work.d_out, gradients, {.sorted = &sorted});
    eb::update(be, work.optimizer, work.model, gradients);
  };
  CHECK(allocations_of(step) > 0);
  random draw(2);
  for (const std::int64_t rows : {50'000, 1, 700, 50'000, 50'000}) {
    work.ids = draw.ids(count(work.ids), rows);
    CHECK(allocations_of(step) == 0);
  }
}

TEST_CASE("scratch grows with the ids, and not with the width or the rows") {
  const auto scratch_for = [](std::int64_t rows, std::int64_t dim) {
    counting_resource memory;
    back_end be({.allocator = memory});
    workload(rows, dim, 5000, 2, eb::pooling::mean{}).train(be);
    return static_cast<double>(memory.peak_bytes) / 40'000;
  };
  const double bytes_per_id = scratch_for(100, 1);
  CHECK(bytes_per_id < 64);
  CHECK(scratch_for(100, 256) < bytes_per_id + 1);
  CHECK(scratch_for(1'000'000, 1) < bytes_per_id + 1);
}

TEST_CASE("an update whose n-th allocation fails changes nothing and leaks nothing, and the next one works") {
  counting_executor threads;
  workload calm(300, 8, 5000);
  back_end plain;
  calm.train(plain);
  const auto gradients = eb::backward(plain, calm.model, calm.bags(), calm.d_out);

  for (const bool fused : {true, false}) {
    std::int64_t failing = 0;
    for (bool failed = true; failed; ++failing) {
      INFO("allocation " << failing);
      workload work(300, 8, 5000);
      counting_resource memory{.failing = failing};
      {
        back_end be({.executor = threads, .allocator = memory});
        const auto update = [&] { fused ? work.train(be) : eb::update(be, work.optimizer, work.model, gradients); };
        const eb::status outcome = outcome_of(update);
        failed = memory.allocations > failing;
        if (failed) {
          REQUIRE(refused(outcome, eb::errc::out_of_memory));
          REQUIRE(all_near(be, work.model, {grid(300, 8)}, 0));
          REQUIRE((work.optimizer.step() == 0 && equal(download(be, work.optimizer.state()), grid(300, 8))));
          update();
        }
        REQUIRE(work.optimizer.step() == 1);
        if (fused) REQUIRE(all_near(be, work.model, {download(be, calm.model.table(0))}, 0));
      }
      REQUIRE(memory.live_bytes == 0);
    }
    CHECK(failing > 5);
  }
}

TEST_CASE("a collection's lookup is one parallel region, and no call has more for more features") {
  const auto regions_for = [](std::int64_t feature_count) {
    workload work(1000, 16, 26'000 / feature_count, feature_count);
    counting_executor threads;
    back_end be({.executor = threads});
    work.lookup(be);
    CHECK((threads.regions == 1 && threads.tasks >= 4));
    work.train(be);
    return threads.regions;
  };
  CHECK(regions_for(26) <= regions_for(2));

  counting_executor threads;
  back_end be({.executor = threads});
  workload small(1000, 16, 1, 26);
  small.lookup(be);
  small.train(be);
  CHECK(threads.regions == 0);
}

TEST_CASE("ten minutes of training leave memory flat and the table finite", "[.soak]") {
  workload work(200'000, 16, 4096, 4);
  eb::thread_pool threads(2);
  back_end be({.executor = threads});
  eb::initialize(be, work.model);
  random draw(3);
  const auto step = [&] {
    const std::int64_t rows = draw.one_of({10, 5000, 200'000});
    for (std::int64_t& id : work.ids) id = draw.below(rows);
    work.lookup(be);
    std::swap(work.out, work.d_out);
    work.train(be);
  };
  step();
  const long kilobytes = peak_kilobytes();
  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(10);
  CHECK(allocations_of([&] {
          while (std::chrono::steady_clock::now() < end) step();
        }) == 0);
  CHECK(peak_kilobytes() < kilobytes + 1024);
  CHECK(
      std::ranges::all_of(download(be, work.model.table(0)).values, [](double value) { return std::isfinite(value); }));
  WARN(work.optimizer.step() << " steps");
}

}  // namespace test
