// Runs work on PyTorch's threads, without Python's lock.
#pragma once

#include <concepts>
#include <cstddef>
#include <exception>
#include <functional>
#include <numeric>
#include <vector>

#include "tensors.hpp"

namespace embedbag_torch {

/// PyTorch's OpenMP threads spin between its operators, so those of another pool would find the cores taken. The
/// package imports torch first, so this module finds its OpenMP library loaded, and shares them.
struct openmp_threads {
  int count = 1;

  int concurrency() const { return count; }

  void parallel_for(int64_t tasks, const eb::task_ref& task) const {
#pragma omp parallel for num_threads(count) schedule(dynamic)
    for (int64_t index = 0; index < tasks; ++index) task(index);
  }
};

/// The calling thread's, which keeps its scratch memory from call to call.
inline back_end& back_end_with(int thread_count) {
  thread_local openmp_threads threads;
  thread_local back_end cpu({.executor = threads});
  threads.count = thread_count;
  return cpu;
}

template <std::invocable<back_end&> Work>
auto without_python(const Work& work) {
  static const nb::handle thread_count = nb::object(nb::module_::import_("torch").attr("get_num_threads")).release();
  back_end& cpu = back_end_with(nb::cast<int>(thread_count()));
  const nb::gil_scoped_release released;
  return work(cpu);
}

/// Calls run(back end, job) for each job. Small jobs run side by side, since the threads would mostly wait for each
/// other within one. Any other has all the threads.
inline void run_jobs(back_end& cpu, const std::vector<int64_t>& costs,
                     const std::function<void(back_end&, std::size_t)>& run) {
  const auto threads = static_cast<int>(cpu.executor().concurrency());
  const int64_t share = std::reduce(costs.begin(), costs.end()) / threads;
  constexpr int64_t least_share = 1 << 15;  // Less would not repay waking a thread.
  std::vector<std::size_t> small;
  for (std::size_t job = 0; job < costs.size(); ++job) {
    threads > 1 && share >= least_share && 3 * costs[job] <= share ? small.push_back(job) : run(cpu, job);
  }
  if (small.empty()) return;
  std::vector<std::exception_ptr> errors(small.size());
#pragma omp parallel for num_threads(threads) schedule(dynamic)
  for (std::size_t index = 0; index < small.size(); ++index) {
    try {
      run(back_end_with(1), small[index]);
    } catch (...) {
      errors[index] = std::current_exception();
    }
  }
  back_end_with(threads);
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace embedbag_torch
