// Faults that a GPU would punish and the OpenMP twin would not. The checker must see each, in either order of lanes.
#include <embedbag/cuda.hpp>

#include <cstdint>
#include <string>
#include <vector>

#include "cuda/streams.hpp"
#include "device_checker/checker.hpp"
#include "support/back_end.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

namespace gpu = eb::detail::gpu;

/// The reports of a launch, one to a line.
template <class Launch>
std::string reports_of(const Launch& launch) {
  REQUIRE(checker::take_reports() == std::vector<std::string>{});  // or an earlier test's would be lost
  launch();
  gpu::wait(nullptr);
  std::string all;
  for (const std::string& report : checker::take_reports()) all += report + "\n";
  return all;
}

/// Runs kernel(its warp, the warp's number) on some warps.
template <class Kernel>
std::string reports_of(std::int64_t warps, const Kernel& kernel) {
  return reports_of([&] {
    gpu::launch(nullptr, {1, warps, gpu::warp_shift}, [=](gpu::thread_group warp, eb::detail::grid_share share) {
      if (share.first < warps) kernel(warp, share.first);
    });
  });
}

template <class Body>
struct with_one_word : Body {
  static constexpr std::size_t block_bytes = sizeof(int);
};

/// Runs kernel(its block) on blocks that can wait for each other, and that have one word of memory each.
template <class Kernel>
std::string reports_of_blocks(int blocks, const Kernel& kernel) {
  return reports_of([&] { gpu::launch_together(nullptr, blocks, with_one_word<Kernel>{kernel}); });
}

int add(int left, int right) { return left + right; }

TEST_CASE("lanes may share memory across a barrier, and not without one") {
  array<int> values(64);
  const auto rotate = [&](bool meets) {
    return reports_of(1, [meets, data = values.data()](gpu::thread_group warp, std::int64_t) {
      data[warp.rank()] = warp.rank();
      if (meets) warp.combine(0, add);
      data[32 + warp.rank()] = data[(warp.rank() + 1) % 32];
    });
  };
  CHECK(rotate(true).empty());
  CHECK_THAT(rotate(false), Catch::Matchers::ContainsSubstring("a race"));
}

TEST_CASE("a shuffle is no barrier") {
  array<int> values(2);
  const auto pass_on = [data = values.data()](gpu::thread_group warp, std::int64_t) {
    if (warp.rank() == 0) data[0] = 1;
    warp.broadcast(0, 0);
    if (warp.rank() == 1) data[1] = data[0];
  };
  CHECK_THAT(reports_of(1, pass_on), Catch::Matchers::ContainsSubstring("a race"));
}

TEST_CASE("warps may share a counter only by atomics") {
  array<std::uint64_t> counter(1);
  const auto count_warps = [&](bool atomically) {
    return reports_of(20, [atomically, data = counter.data()](gpu::thread_group warp, std::int64_t) {
      if (warp.rank() != 0) return;
      if (atomically) {
        eb::detail::add_shared(*data, 1);
      } else {
        ++*data;
      }
    });
  };
  CHECK(count_warps(true).empty());
  CHECK_THAT(count_warps(false), Catch::Matchers::ContainsSubstring("a race"));
}

TEST_CASE("warps may share a block's memory across its barrier, and not without one") {
  array<int> values(2);
  const auto pass_on = [&](bool meets) {
    return reports_of_blocks(2, [meets, data = values.data()](const gpu::thread_block& block) {
      if (block.rank() == 0) gpu::block_memory<int>() = 1;
      if (meets) gpu::thread_block::sync();
      if (block.rank() == 40) data[block.index()] = gpu::block_memory<int>();
    });
  };
  CHECK(pass_on(true).empty());
  CHECK_THAT(pass_on(false), Catch::Matchers::ContainsSubstring("a race"));
  const auto take_more = [](const gpu::thread_block& block) {
    if (block.rank() == 0) gpu::block_memory<std::int64_t>() = 1;
  };
  CHECK_THAT(reports_of_blocks(1, take_more), Catch::Matchers::ContainsSubstring("past a block's memory"));
}

TEST_CASE("blocks may share memory across the grid's barrier, and not across their own") {
  array<int> values(2);
  const auto pass_on = [&](bool meets) {
    return reports_of_blocks(2, [meets, data = values.data()](const gpu::thread_block& block) {
      if (block.index() == 0 && block.rank() == 0) data[0] = 1;
      gpu::thread_block::sync();
      if (meets) block.sync_grid();
      if (block.index() == 1 && block.rank() == 0) data[1] = data[0];
    });
  };
  CHECK(pass_on(true).empty());
  CHECK_THAT(pass_on(false), Catch::Matchers::ContainsSubstring("a race"));
  const auto leave_early = [](const gpu::thread_block& block) {
    if (block.index() == 0) block.sync_grid();
  };
  CHECK_THAT(reports_of_blocks(2, leave_early), Catch::Matchers::ContainsSubstring("not all lanes reach"));
}

TEST_CASE("bad shuffles are seen") {
  const auto leave_early = [](gpu::thread_group warp, std::int64_t) {
    if (warp.rank() != 5) warp.combine(1, add);
  };
  CHECK_THAT(reports_of(1, leave_early), Catch::Matchers::ContainsSubstring("not all lanes reach"));
  const auto reach_too_far = [](gpu::thread_group warp, std::int64_t) {
    if (warp.rank() < 4) __shfl_xor_sync(0xfU, 1, 4);
  };
  CHECK_THAT(reports_of(1, reach_too_far), Catch::Matchers::ContainsSubstring("outside its mask"));
}

TEST_CASE("a kernel may touch only what was allocated for the device") {
  const auto write_to = [](void* address) {
    return reports_of(1, [address](gpu::thread_group warp, std::int64_t) {
      if (warp.rank() == 0) *static_cast<int*>(address) = 1;
    });
  };
  array<int> device(3);
  eb::buffer<int, eb::memory::pinned> pinned(1);
  std::vector<int> heap(1);
  int local = 0;
  int* const freed = array<int>(1).data();
  CHECK(write_to(device.data() + 2).empty());
  CHECK(write_to(pinned.data()).empty());
  CHECK_THAT(write_to(heap.data()), Catch::Matchers::ContainsSubstring("touches host memory"));
  CHECK_THAT(write_to(&local), Catch::Matchers::ContainsSubstring("touches host memory"));
  CHECK_THAT(write_to(device.data() + 3), Catch::Matchers::ContainsSubstring("outside any allocation"));
  CHECK_THAT(write_to(freed), Catch::Matchers::ContainsSubstring("outside any allocation"));
  CHECK_THAT(write_to(reinterpret_cast<char*>(device.data()) + 2), Catch::Matchers::ContainsSubstring("misaligned"));
}

TEST_CASE("the host may not touch device memory") {
  array<int> device(1);
  *static_cast<volatile int*>(device.data()) = 1;
  CHECK_THAT(checker::take_reports().at(0), Catch::Matchers::ContainsSubstring("the host touches device memory"));
}

TEST_CASE("a result that was not waited for has not come") {
  eb::buffer<int, eb::memory::pinned> result(1);
  gpu::for_each(nullptr, 1, [data = result.data()](std::int64_t) { *data = 7; });
  CHECK(*result.data() == 0);
  gpu::wait(nullptr);
  CHECK(*result.data() == 7);
}

TEST_CASE("a graph repeats the arguments that it captured") {
  const owned_stream stream;
  array<int> values(1);
  const captured_calls graph(
      stream.handle, [&] { gpu::for_each(stream.handle, 1, [data = values.data()](std::int64_t) { *data = 1; }); });
  values = array<int>(2);
  graph.replay();
  gpu::wait(stream.handle);
  CHECK_THAT(checker::take_reports().at(0), Catch::Matchers::ContainsSubstring("outside any allocation"));
}

}  // namespace
}  // namespace test
