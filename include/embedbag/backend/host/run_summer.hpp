// Sums a block of runs, or the chunks of one long run, into a buffer that stays in the first-level cache.
#pragma once

#include <embedbag/backend/host/sum_kernel.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/backend/runs.hpp>
#include <embedbag/core/executor.hpp>
#include <embedbag/simd/dispatch.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Adds `count` rows of `dim` values, in order, to `total`.
template <std::floating_point T>
struct add_chunks_kernel {
  const T* chunks;
  std::int64_t count;
  std::int64_t dim;
  std::int64_t stride;
  T* total;
  bool starts_total;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    team.template for_columns<T>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      auto sum = at.load(starts_total ? chunks : total);
      for (std::int64_t chunk = starts_total ? 1 : 0; chunk < count; ++chunk)
        sum = sum + at.load(chunks + chunk * stride);
      at.store(total, sum);
    });
  }
};

template <std::floating_point T>
struct adjust_kernel {
  gradient_adjustment<T> adjust;
  id_runs runs;
  range block;
  std::int64_t dim;
  std::int64_t stride;
  T* sums;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    for (std::int64_t run = block.begin; run < block.end; ++run) {
      T* const sum = sums + (run - block.begin) * stride;
      const std::int64_t length = runs.span(run).size();
      team.template for_columns<T>(dim, [&](auto at) EMBEDBAG_LAMBDA { at.store(sum, adjust(at.load(sum), length)); });
    }
  }
};

/// Sums runs of `dim` columns into a task's buffer, a row for each.
template <std::floating_point T>
class run_summer {
 public:
  /// Each row starts a cache line.
  static std::int64_t stride_for(std::int64_t dim) { return (larger(dim, 1) + 15) & -16; }
  /// The buffer size, in values, that a task needs for rows of up to `dim` columns: one block, plus a long run's total.
  static std::int64_t buffer_size(std::int64_t dim) {
    return larger(stride_for(dim), host_tuning::block_run_columns) + stride_for(dim);
  }

  run_summer(isa set, const any_gradients& gradients, std::int64_t dim)
      : set_(set),
        gradients_(gradients),
        dim_(dim),
        stride_(stride_for(dim)),
        block_runs_(clamped(host_tuning::block_run_columns / stride_, 1, host_tuning::block_runs)),
        prefetching_end_(gradients.row_bytes <= host_tuning::cached_gradient_bytes
                             ? 0
                             : gradients.runs.starts[*gradients.runs.count] - 2 * host_tuning::lookahead_gradients) {}

  std::int64_t stride() const { return stride_; }

  /// Sums as many of `runs` as fit in a block, stopping before any run of several chunks. Returns the runs summed.
  range sum_block(range runs, T* sums, const later_rows& later) const {
    const std::uint32_t* const starts = gradients_.runs.starts;
    range block = {runs.begin, smaller(runs.begin + block_runs_, runs.end)};
    if (starts[block.end] - starts[block.begin] > run_chunk_ids) {
      std::int64_t end = block.begin;
      while (end < block.end && starts[end + 1] - starts[end] <= run_chunk_ids) ++end;
      block.end = end;
    }
    sum(starts + block.begin, block.size(), sums, later);
    adjust(block, sums);
    return block;
  }

  /// Sums a run's chunks on `tasks` tasks, whose buffers are `pitch` values apart. Returns a pointer to the total.
  T* sum_long_run(std::int64_t run, const executor_ref& threads, std::int64_t tasks, T* buffers,
                  std::int64_t pitch) const {
    const range ids = gradients_.runs.span(run);
    const std::int64_t task_ids = block_runs_ * run_chunk_ids;
    T* const total = buffers + block_runs_ * stride_;
    for (std::int64_t first = ids.begin; first < ids.end; first += tasks * task_ids) {
      const std::int64_t busy = smaller(tasks, ceil_div(ids.end - first, task_ids));
      const auto chunks_of = [&](std::int64_t task) {
        return ceil_div(smaller(ids.end - first - task * task_ids, task_ids), run_chunk_ids);
      };
      threads.parallel_for(busy, [&](std::int64_t task) {
        std::uint32_t bounds[host_tuning::block_runs + 1];
        for (std::int64_t chunk = 0; chunk <= chunks_of(task); ++chunk) {
          bounds[chunk] = static_cast<std::uint32_t>(smaller(first + task * task_ids + chunk * run_chunk_ids, ids.end));
        }
        sum(bounds, chunks_of(task), buffers + task * pitch);
      });
      for (std::int64_t task = 0; task < busy; ++task) {
        run_kernel(set_, add_chunks_kernel<T>{buffers + task * pitch, chunks_of(task), dim_, stride_, total,
                                              first == ids.begin && task == 0});
      }
    }
    adjust({run, run + 1}, total);
    return total;
  }

 private:
  void sum(const std::uint32_t* bounds, std::int64_t count, T* sums, const later_rows& later = {}) const {
    sum_job<T> job = {&gradients_, bounds, count, {}, sums, stride_, prefetching_end_, &later};
    const auto& kernels = *static_cast<const sum_kernels<T>*>(gradients_.sum_kernels);
    while (job.columns.end < dim_) {
      const tile_span part = kernels.tile_at(job.columns.end, dim_, 1);
      job.columns = part.columns;
      kernels.by_packs[part.packs](job);
    }
  }

  void adjust(range block, T* sums) const {
    const auto adjustment = gradient_adjustment<T>::of(gradients_);
    if (!adjustment.any()) return;
    run_kernel(set_, adjust_kernel<T>{adjustment, gradients_.runs, block, dim_, stride_, sums});
  }

  isa set_;
  const any_gradients& gradients_;
  std::int64_t dim_;
  std::int64_t stride_;
  std::int64_t block_runs_;
  std::int64_t prefetching_end_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
