// The threads of a thread_pool.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/core/thread_pool.hpp>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#ifndef _WIN32
#include <unistd.h>
#endif

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Lets threads sleep until a number changes. std::atomic::wait() would do, but libstdc++ 12's can miss a wake-up.
class change_signal {
 public:
  /// Spins before it sleeps: the phases of one call are microseconds apart, which is less than a thread takes to wake.
  void await_change(const std::atomic<int>& value, int old) {
    constexpr int spins = 1000;
    for (int spin = 0; spin < spins; ++spin, std::this_thread::yield()) {
      if (value != old) return;
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, [&] { return value != old; });
    --sleepers_;
  }

  bool has_sleepers() const { return sleepers_ > 0; }

  /// Call it after the change.
  void wake_all() {
    const std::scoped_lock lock(mutex_);
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<int> sleepers_ = 0;
};

class worker_threads final : public workers {
 public:
  explicit worker_threads(int threads) : worker_threads(no_workers{}) {
    if (threads < 1) fail(errc::bad_argument, {"threads is ", threads, ", but must be at least 1"});
    for (int i = 1; i < threads; ++i) workers_.emplace_back([this] { work(); });
  }

  ~worker_threads() override {
    stopping_ = true;
    announce();
    if (has_its_workers()) {
      for (std::thread& worker : workers_) worker.join();
      return;
    }
    // After fork(), destroying these would abort, or wait for threads that only the parent has.
    for (std::thread& worker : workers_) ::new (&worker) std::thread;
    ::new (&announced_) change_signal;
    ::new (&helped_) change_signal;
  }

  int concurrency() const override { return static_cast<int>(workers_.size()) + 1; }

  void parallel_for(std::int64_t count, const task_ref& task) noexcept override {
    job requested{task, count};
    if (busy_.exchange(1) != 0) {
      requested.run();
      return;
    }
    job_ = &requested;
    announce();
    requested.run();
    // A late worker finds no job, so the caller waits only for the workers that took a task.
    job_ = nullptr;
    for (int helping = helpers_; helping != 0 && has_its_workers(); helping = helpers_)
      helped_.await_change(helpers_, helping);
    busy_ = 0;
  }

 private:
  struct job {
    task_ref task;
    std::int64_t count;
    std::atomic<std::int64_t> next = 0;

    void run() {
      for (std::int64_t index = next++; index < count; index = next++) task(index);
    }
  };

  // Delegating to this constructor makes the destructor join the started workers if starting another one throws.
  struct no_workers {};
  explicit worker_threads(no_workers /*tag*/) {}

  void announce() {
    ++announcements_;
    if (announced_.has_sleepers() && has_its_workers()) announced_.wake_all();
  }

  void work() {
    for (int seen = announcements_; !stopping_; seen = announcements_) {
      ++helpers_;
      if (job* current = job_) current->run();
      if (--helpers_ == 0 && helped_.has_sleepers()) helped_.wake_all();
      announced_.await_change(announcements_, seen);
    }
  }

#ifdef _WIN32
  static bool has_its_workers() { return true; }  // There is no fork().
#else
  bool has_its_workers() const { return ::getpid() == process_; }

  ::pid_t process_ = ::getpid();
#endif
  std::vector<std::thread> workers_;
  change_signal announced_;
  change_signal helped_;
  std::atomic<job*> job_ = nullptr;
  std::atomic<int> announcements_ = 0;
  std::atomic<int> helpers_ = 0;
  std::atomic<int> busy_ = 0;  // To exchange a bool, GCC 12 would need libatomic on RISC-V.
  std::atomic<bool> stopping_ = false;
};

inline workers* start_workers::run(const int* threads) {
  return new worker_threads(threads != nullptr ? *threads
                                               : larger(static_cast<int>(std::thread::hardware_concurrency()), 1));
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
