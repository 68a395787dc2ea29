// Splits work into tasks of similar cost. No result depends on where the splits fall.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/executor.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

EMBEDBAG_APART inline std::int64_t task_count(const executor_ref& threads, std::int64_t work) {
  if (work < 2 * host_tuning::least_task_work) return 1;
  const std::int64_t concurrency = threads.concurrency();
  return concurrency <= 1 ? 1
                          : smaller(concurrency * host_tuning::tasks_per_thread, work / host_tuning::least_task_work);
}

/// Returns share number `task` of [0, total), split evenly among `tasks` tasks.
inline range even_share(std::int64_t total, std::int64_t task, std::int64_t tasks) {
  if (tasks == 1) return {0, total};
  const auto cut = [&](std::int64_t index) { return total / tasks * index + total % tasks * index / tasks; };
  return {cut(task), cut(task + 1)};
}

EMBEDBAG_APART inline void split_items(const executor_ref& threads, std::int64_t count, std::int64_t item_work,
                                       const void* function, void (*call)(const void*, range)) {
  if (count <= 0) return;
  const std::int64_t tasks = smaller(task_count(threads, count * item_work), count);
  threads.parallel_for(tasks, [&](std::int64_t task) { call(function, even_share(count, task, tasks)); });
}

/// Calls function(range) on pieces of [0, count), whose items cost `item_work` each.
template <class Function>
void split_items(const executor_ref& threads, std::int64_t count, std::int64_t item_work, const Function& function) {
  split_items(threads, count, item_work, &function,
              [](const void* typed, range items) { (*static_cast<const Function*>(typed))(items); });
}

/// The work in a feature's first `segments` segments. It is bounded even if the offsets are bad.
EMBEDBAG_APART inline std::int64_t work_before(const feature_base& feature, std::int64_t segments, bool touches_rows) {
  const std::int64_t first = clamped(feature.bound(0), 0, feature.bags.ids.size);
  const std::int64_t ids = clamped(feature.bound(segments), first, feature.bags.ids.size) - first;
  return (ids + segments) * (host_tuning::item_overhead + (touches_rows ? feature.dim : 0));
}

/// A task's part of one feature.
struct feature_share {
  range segments;                     // the segments whose work starts in `work`
  range work = {};                    // counted from the feature's start
  std::int64_t work_of_a_thread = 0;  // per thread, over the whole call; zero if the call has one task
};

/// The segments of a feature that start in a share of the work.
EMBEDBAG_APART inline range segments_in(const feature_base& feature, range share, std::int64_t feature_work,
                                        bool touches_rows) {
  const auto cut = [&](std::int64_t at) {
    if (at <= 0 || at >= feature_work) return at <= 0 ? 0 : feature.segments;
    return partition_point(std::int64_t{0}, feature.segments,
                           [&](std::int64_t segment) { return work_before(feature, segment, touches_rows) < at; });
  };
  return {cut(share.begin), cut(share.end)};
}

/// Calls `function(feature, feature_share)` on pieces with similar numbers of ids, in one parallel region. A feature
/// with no segments also gets one call.
template <class Features, class Function>
void split_segments(const executor_ref& threads, const Features& features, bool touches_rows,
                    const Function& function) {
  const std::int64_t concurrency = threads.concurrency();
  std::int64_t total = 0;
  for (std::int64_t index = 0; concurrency > 1 && index < features.size(); ++index) {
    const feature_base& feature = features[index];
    total += work_before(feature, feature.segments, touches_rows);
  }
  const std::int64_t tasks = task_count(threads, total);
  threads.parallel_for(tasks, [&](std::int64_t task) EMBEDBAG_APART {
    range share = even_share(total, task, tasks);
    for (std::int64_t index = 0; index < features.size(); ++index) {
      const auto& feature = features[index];
      feature_share own = {{0, feature.segments}};
      if (tasks > 1) {
        const std::int64_t work = work_before(feature, feature.segments, touches_rows);
        own = {segments_in(feature, share, work, touches_rows), share, total / concurrency};
        share = {share.begin - work, share.end - work};
        if (feature.segments == 0 ? task > 0 : own.work.end <= 0 || own.work.begin >= work) continue;
      }
      function(feature, own);
    }
  });
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
