// A thread pool for programs that have no executor of their own.
#pragma once

#include <embedbag/core/entry.hpp>
#include <embedbag/core/executor.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

class workers {
 public:
  virtual ~workers() = default;
  virtual int concurrency() const = 0;
  virtual void parallel_for(std::int64_t count, const task_ref& task) noexcept = 0;
};

struct start_workers {
  /// Without a count, there is a thread for each hardware thread.
  static workers* run(const int* threads);
};

}  // namespace EMBEDBAG_DETAIL

/// Runs tasks on the calling thread and `threads - 1` workers. Any number of threads may share a pool: a caller that
/// finds it busy runs all its tasks itself. Tasks must not throw. In a child process after fork(), the calling thread
/// runs every task.
class thread_pool {
 public:
  /// Uses one thread for each hardware thread.
  EMBEDBAG_API thread_pool() : workers_(detail::entry<detail::start_workers>()(nullptr)) {}

  /// Throws errc::bad_argument unless `threads` is at least 1.
  EMBEDBAG_API explicit thread_pool(int threads) : workers_(detail::entry<detail::start_workers>()(&threads)) {}

  thread_pool(const thread_pool&) = delete;
  thread_pool& operator=(const thread_pool&) = delete;

  EMBEDBAG_API int concurrency() const { return workers_->concurrency(); }
  EMBEDBAG_API void parallel_for(std::int64_t count, const task_ref& task) noexcept {
    workers_->parallel_for(count, task);
  }

 private:
  detail::owned<detail::workers> workers_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
