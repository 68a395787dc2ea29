#include <embedbag/core/thread_pool.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <latch>
#include <optional>
#include <thread>
#include <vector>

#include <sys/wait.h>
#include <unistd.h>

#include "support/catch.hpp"
#include "support/failure.hpp"

namespace eb = embedbag;

namespace {

// The counts are plain ints, so that TSan sees it if a call returns before its tasks' writes are visible.
bool runs_each_task_once(eb::thread_pool& pool, int tasks) {
  std::vector<int> runs(static_cast<std::size_t>(tasks));
  pool.parallel_for(tasks, [&](std::int64_t task) { ++test::at(runs, task); });
  return std::ranges::count(runs, 1) == tasks;
}

}  // namespace

TEST_CASE("a pool runs each task once, for any number of tasks and threads", "[threads]") {
  for (const int threads : {1, 2, 5}) {
    eb::thread_pool pool(threads);
    CHECK(pool.concurrency() == threads);
    for (int tasks = 0; tasks < 200; ++tasks) REQUIRE(runs_each_task_once(pool, tasks));
  }
}

TEST_CASE("all of a pool's threads work at once", "[threads]") {
  eb::thread_pool pool(3);
  std::latch all_started(3);
  std::vector<std::thread::id> threads(3);
  pool.parallel_for(3, [&](std::int64_t task) {
    test::at(threads, task) = std::this_thread::get_id();
    all_started.arrive_and_wait();
  });
  CHECK(std::ranges::count(threads, std::this_thread::get_id()) == 1);
}

TEST_CASE("workers that have gone to sleep wake for the next call", "[threads]") {
  eb::thread_pool pool(3);
  for (int call = 0; call < 40; ++call) {
    std::this_thread::sleep_for(std::chrono::microseconds(100 * call));
    std::atomic<int> started = 0;
    pool.parallel_for(3, [&](std::int64_t task) {
      for (++started; started < 3;) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::milliseconds(task));
    });
    CHECK(started == 3);
  }
}

TEST_CASE("callers may share a pool, and tasks may call it", "[threads]") {
  eb::thread_pool pool(3);
  eb::thread_pool callers(4);
  std::vector<int> successes(8);
  callers.parallel_for(8, [&](std::int64_t caller) {
    for (int call = 0; call < 50; ++call) {
      test::at(successes, caller) += runs_each_task_once(pool, 9) && runs_each_task_once(callers, 3) ? 1 : 0;
    }
  });
  CHECK(successes == std::vector<int>(8, 50));
}

TEST_CASE("a pool needs a thread") {
  CHECK(test::refused(test::outcome_of([] { eb::thread_pool pool(0); }), eb::errc::bad_argument, {"threads is 0"}));
}

TEST_CASE("a child of fork() can use its parent's pool, and destroy it") {
  std::optional<eb::thread_pool> pool(3);
  REQUIRE(runs_each_task_once(*pool, 100));
  const pid_t child = ::fork();
  if (child == 0) {
    const bool ran = runs_each_task_once(*pool, 100);
    pool.reset();
    ::_exit(ran ? 0 : 1);
  }
  int ending = -1;
  REQUIRE(::waitpid(child, &ending, 0) == child);
  CHECK(ending == 0);
}
