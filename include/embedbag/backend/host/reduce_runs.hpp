// The backward pass: divides runs among threads, sums a few at a time, and passes the sums to their target. Summing and
// updating are separate kernels, so that an optimizer is not compiled for each gradient width and type.
#pragma once

#include <embedbag/backend/host/deliver_kernel.hpp>
#include <embedbag/backend/host/run_summer.hpp>
#include <embedbag/backend/host/tasks.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/backend/scratch.hpp>
#include <embedbag/simd/dispatch.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <std::floating_point T>
class run_reducer {
 public:
  /// Takes all the scratch that reduce() needs.
  run_reducer(const executor_ref& threads, isa set, scratch_stack<memory::host>::frame& frame,
              const any_gradients& gradients, const any_targets<T>& targets)
      : threads_(threads),
        set_(set),
        gradients_(gradients),
        runs_(gradients.runs),
        targets_(targets),
        concurrency_(larger(threads.concurrency(), 1)) {
    std::int64_t widest = 0;
    for (std::int64_t table = 0; table < targets.size(); ++table) widest = larger(widest, targets[table].dim);
    tasks_ = task_count(threads, runs_.capacity * (widest + host_tuning::item_overhead));
    buffer_size_ = run_summer<T>::buffer_size(widest);
    buffers_ = frame.take<T>(tasks_ * buffer_size_);
  }

  void reduce() const {
    if (tasks_ == 1) return reduce_alone({0, *runs_.count}, buffers_);
    threads_.parallel_for(tasks_, [&](std::int64_t task) {
      range runs = runs_of_task(task);
      if (ends_with_hot_run(runs)) --runs.end;
      reduce_alone(runs, buffers_ + task * buffer_size_);
    });
    for (std::int64_t task = 0; task < tasks_; ++task) {
      const range runs = runs_of_task(task);
      if (!ends_with_hot_run(runs)) continue;
      const std::int64_t run = runs.end - 1;
      const stacked_table& target = targets_[table_of_row(targets_, runs_.ids[run])];
      const run_summer<T> sums(set_, gradients_, target.dim);
      targets_.take(set_, target,
                    {runs_.ids, {run, run + 1}, sums.sum_long_run(run, threads_, tasks_, buffers_, buffer_size_)});
    }
  }

 private:
  /// A run costs more than an id: its table row is far away in memory, while the ids' gradients are near.
  std::int64_t cost_before(std::int64_t run) const { return runs_.starts[run] + host_tuning::run_cost_in_ids * run; }

  range runs_of_task(std::int64_t task) const {
    const range share = even_share(cost_before(*runs_.count), task, tasks_);
    const auto cut = [&](std::int64_t cost) {
      return partition_point(std::int64_t{0}, *runs_.count, [&](std::int64_t run) { return cost_before(run) < cost; });
    };
    return {cut(share.begin), cut(share.end)};
  }

  /// A hot run would keep one thread busy after the others had finished, so all threads share its chunks.
  bool ends_with_hot_run(range runs) const {
    if (runs.size() == 0) return false;
    const std::int64_t length = runs_.span(runs.end - 1).size();
    return length > host_tuning::block_runs * run_chunk_ids && length > cost_before(*runs_.count) / concurrency_;
  }

  void reduce_alone(range runs, T* buffer) const {
    while (runs.size() > 0) {
      const stacked_table& target = targets_[table_of_row(targets_, runs_.ids[runs.begin])];
      const std::int64_t end = targets_.size() == 1
                                   ? runs.end
                                   : smaller(runs_.first_run_from(target.first_stacked_row + target.rows), runs.end);
      reduce_table(target, {runs.begin, end}, buffer);
      runs.begin = end;
    }
  }

  void reduce_table(const stacked_table& target, range runs, T* buffer) const {
    const run_summer<T> sums(set_, gradients_, target.dim);
    delivery<T> job = {runs_.ids, {}, buffer, sums.stride()};
    const std::int64_t lookahead = start_prefetching(job.later, target, runs);
    const std::int64_t block_runs =
        lookahead > 0 ? larger<std::int64_t>(lookahead / host_tuning::lookahead_blocks, 4) : runs.size();
    for (; runs.size() > 0; runs.begin = job.block.end) {
      const range block = {runs.begin, smaller(runs.begin + block_runs, runs.end)};
      if (lookahead > 0) job.later.ids = runs_.ids + smaller(runs.begin + lookahead, runs.end - block.size());
      job.block = sums.sum_block(block, buffer, job.later);
      job.sums = job.block.size() > 0 ? buffer : sums.sum_long_run(job.block.end++, {}, 1, buffer, 0);
      targets_.take(set_, target, job);
    }
  }

  /// Returns how many runs ahead to prefetch, or zero if the table stays in the cache.
  std::int64_t start_prefetching(later_rows& later, const stacked_table& table, range runs) const {
    const touched_rows touched = targets_.touched(table);
    const std::int64_t bytes = touched.values.bytes + touched.state.bytes;
    if (touched.values.bytes == 0 || table.rows * bytes <= host_tuning::cached_target_bytes) return 0;
    const auto by_stacked_row = [&](strided_rows rows) {
      rows.start -= static_cast<std::uintptr_t>(table.first_stacked_row) * rows.pitch;
      return row_prefetcher(rows);
    };
    later.values = by_stacked_row(touched.values);
    // With no state, asking for one fixed line costs less than a test would.
    later.state =
        touched.state.bytes > 0 ? by_stacked_row(touched.state) : row_prefetcher(strided_rows::of(this, 0, 0));
    const std::int64_t lookahead =
        clamped(host_tuning::lookahead_bytes / bytes, 2, host_tuning::lookahead_blocks * host_tuning::block_runs);
    for (std::int64_t run = runs.begin; run < smaller(runs.begin + lookahead, runs.end); ++run) {
      later.values.whole(runs_.ids[run]);
      later.state.whole(runs_.ids[run]);
    }
    return lookahead;
  }

  const executor_ref& threads_;
  isa set_;
  const any_gradients& gradients_;  // a commit may yet lift their clip
  id_runs runs_;
  any_targets<T> targets_;
  std::int64_t concurrency_;  // read once, since an executor's concurrency may change during the call
  std::int64_t tasks_;
  std::int64_t buffer_size_;
  T* buffers_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
