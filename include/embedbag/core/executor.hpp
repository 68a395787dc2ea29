// How the host back end borrows threads.
#pragma once

#include <embedbag/core/config.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

/// A borrowed callable that takes a task's number. The library's tasks never throw, and never wait for each other.
class task_ref {
 public:
  template <std::invocable<std::int64_t> Task>
    requires(!std::same_as<Task, task_ref>)
  EMBEDBAG_API task_ref(const Task& task)
      : task_(&task), call_([](const void* self, std::int64_t index) { (*static_cast<const Task*>(self))(index); }) {}

  EMBEDBAG_API void operator()(std::int64_t index) const { call_(task_, index); }

 private:
  const void* task_;
  void (*call_)(const void*, std::int64_t);
};

/// parallel_for(count, task) calls task(0) to task(count - 1), in any order on any threads, and returns when all
/// have. concurrency() says how many may run at once.
template <class Executor>
concept executor = requires(Executor& threads, std::int64_t count, const task_ref& task) {
  { threads.concurrency() } -> std::convertible_to<int>;
  threads.parallel_for(count, task);
};

/// A borrowed executor, which must outlive it. By default, the calling thread.
class executor_ref {
 public:
  executor_ref() = default;

  template <class Executor>
    requires(!std::same_as<std::remove_const_t<Executor>, executor_ref> && executor<Executor>)
  EMBEDBAG_API executor_ref(Executor& threads)
      : executor_(&threads),
        concurrency_([](const void* self) { return static_cast<int>(restore<Executor>(self).concurrency()); }),
        parallel_for_([](const void* self, std::int64_t count, const task_ref& task) {
          restore<Executor>(self).parallel_for(count, task);
        }) {}

  EMBEDBAG_API int concurrency() const { return executor_ != nullptr ? concurrency_(executor_) : 1; }

  template <std::invocable<std::int64_t> Task>
  EMBEDBAG_API void parallel_for(std::int64_t count, const Task& task) const {
    if (executor_ != nullptr && count > 1) {
      parallel_for_(executor_, count, task);
    } else {
      for (std::int64_t index = 0; index < count; ++index) task(index);
    }
  }

 private:
  template <class Executor>
  EMBEDBAG_API static Executor& restore(const void* erased) {
    return *static_cast<Executor*>(const_cast<void*>(erased));
  }

  const void* executor_ = nullptr;
  int (*concurrency_)(const void*) = nullptr;
  void (*parallel_for_)(const void*, std::int64_t, const task_ref&) = nullptr;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
