// Cuts work into tasks of like cost. No result depends on where the cuts fall.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/executor.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::detail {

inline std::int64_t task_count(const executor_ref& threads, std::int64_t work) {
  if (work < 2 * host_tuning::least_task_work) return 1;
  const std::int64_t concurrency = threads.concurrency();
  return concurrency <= 1 ? 1
                          : smaller(concurrency * host_tuning::tasks_per_thread, work / host_tuning::least_task_work);
}

/// The share of [0, total) of one of `tasks` tasks.
inline range even_share(std::int64_t total, std::int64_t task, std::int64_t tasks) {
  if (tasks == 1) return {0, total};
  const auto cut = [&](std::int64_t index) { return total / tasks * index + total % tasks * index / tasks; };
  return {cut(task), cut(task + 1)};
}

/// Calls function(range) on pieces of [0, count), whose items cost `item_work` each.
template <class Function>
void split_items(const executor_ref& threads, std::int64_t count, std::int64_t item_work, const Function& function) {
  if (count <= 0) return;
  const std::int64_t tasks = smaller(task_count(threads, count * item_work), count);
  threads.parallel_for(tasks, [&](std::int64_t task) { function(even_share(count, task, tasks)); });
}

/// The work in a feature's first `segments` segments. It is bounded even if the offsets are bad.
inline std::int64_t work_before(const feature_base& feature, std::int64_t segments, bool touches_rows) {
  const std::int64_t first = clamped(feature.bound(0), 0, feature.bags.ids.size);
  const std::int64_t ids = clamped(feature.bound(segments), first, feature.bags.ids.size) - first;
  return (ids + segments) * (host_tuning::item_overhead + (touches_rows ? feature.dim : 0));
}

/// The segments of a feature that fall in a share of the work, which is then counted from the next feature's start.
inline range take_share(const feature_base& feature, range& share, bool touches_rows) {
  const std::int64_t work = work_before(feature, feature.segments, touches_rows);
  const auto cut = [&](std::int64_t at) {
    if (at <= 0 || at >= work) return at <= 0 ? 0 : feature.segments;
    return partition_point(std::int64_t{0}, feature.segments,
                           [&](std::int64_t segment) { return work_before(feature, segment, touches_rows) < at; });
  };
  const range segments = {cut(share.begin), cut(share.end)};
  share = {share.begin - work, share.end - work};
  return segments;
}

/// Calls function(feature, range of segments) on pieces with like numbers of ids, in one parallel region.
template <class Features, class Function>
void split_segments(const executor_ref& threads, const Features& features, bool touches_rows,
                    const Function& function) {
  std::int64_t total = 0;
  for (std::int64_t index = 0; threads.concurrency() > 1 && index < features.size(); ++index) {
    const feature_base& feature = features[index];
    total += work_before(feature, feature.segments, touches_rows);
  }
  const auto visit = [&](const auto& segments_of) {
    for (std::int64_t index = 0; index < features.size(); ++index) {
      const auto& feature = features[index];
      if (const range segments = segments_of(feature); segments.size() > 0) function(feature, segments);
    }
  };
  const std::int64_t tasks = task_count(threads, total);
  if (tasks == 1) return visit([](const feature_base& feature) { return range{0, feature.segments}; });
  threads.parallel_for(tasks, [&](std::int64_t task) {
    range share = even_share(total, task, tasks);
    visit([&](const feature_base& feature) { return take_share(feature, share, touches_rows); });
  });
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
