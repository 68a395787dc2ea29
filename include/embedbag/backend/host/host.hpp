// The back end that runs on the processor.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/host/group.hpp>
#include <embedbag/backend/host/pool.hpp>
#include <embedbag/backend/host/reduce_runs.hpp>
#include <embedbag/backend/host/tasks.hpp>
#include <embedbag/core/executor.hpp>
#include <embedbag/core/trace.hpp>
#include <embedbag/simd/dispatch.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

template <class Function>
struct rows_kernel {
  Function function;
  range rows;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) function(team, row);
  }
};

template <class Function, class Feature>
struct segments_kernel {
  Function function;
  Feature feature;
  range segments;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    for (std::int64_t segment = segments.begin; segment < segments.end; ++segment) function(team, feature, segment);
  }
};

/// True only if check_bag() would pass for every bag. It has no branch for each.
inline bool bags_are_plainly_sound(const feature_base& feature) {
  const bag_arrays& bags = feature.bags;
  if (bags.fixed || bags.first + bags.count >= bags.offsets.size || feature.form == segment_form::per_id_from_first) {
    return false;
  }
  return visit_indices(bags.offsets, [&](const auto* all) {
    const auto offset = [first = all + bags.first](std::int64_t bag) { return static_cast<std::uint64_t>(first[bag]); };
    const auto longest = static_cast<std::uint64_t>(feature.max_length);
    std::uint64_t signs = offset(0) | (static_cast<std::uint64_t>(bags.ids.size) - offset(bags.count));
    for (std::int64_t bag = 0; bag < bags.count; ++bag) {
      const std::uint64_t length = offset(bag + 1) - offset(bag);
      signs |= offset(bag + 1) | length | (longest - length);
    }
    return signs >> 63U == 0;
  });
}

inline void check_all_bags(const feature_base& shared, fault_reporter faults) {
  const feature_base feature = shared;  // so that its members stay in registers
  if (!feature.bags_need_checking() || bags_are_plainly_sound(shared)) return;
  for (std::int64_t bag = 0; bag < larger(feature.bags.count, 1); ++bag) feature.check_bag(bag, faults);
}

}  // namespace detail

namespace backend {

struct host_options {
  /// By default, the calling thread.
  executor_ref executor = {};
  /// The widest instruction set that may be used.
  isa max_isa = isa::avx512;
  /// For scratch memory.
  allocator_ref<memory::host> allocator = {};
  recorder_ref recorder = {};
};

/// Runs calls on the processor, and has finished each when it returns. It costs nothing to make, and serves one call
/// at a time: threads that share a table each have their own.
class host {
 public:
  using space_type = memory::host;

  host() : host(host_options{}) {}
  explicit host(const host_options& options)
      : executor_(options.executor),
        recorder_(options.recorder),
        isa_(best_isa(options.max_isa)),
        scratch_(options.allocator) {}

  /// The instruction set in use.
  embedbag::isa isa() const { return isa_; }
  executor_ref executor() const { return executor_; }
  recorder_ref recorder() const { return recorder_; }
  /// How many ids all calls so far have skipped under bad_id::skip.
  std::int64_t skipped_bad_ids() const { return static_cast<std::int64_t>(log_.skipped_bad_ids); }
  /// The working memory that it has grown to.
  std::int64_t scratch_bytes() const { return scratch_.bytes(); }
  /// Does nothing, so that one text can serve both back ends.
  void synchronize() {}

  // The rest is for the library: see backend.hpp.

  static constexpr bool is_synchronous = true;

  detail::fault_reporter begin_call() {
    log_.precedence = 0;
    return {&log_};
  }

  status take_fault() {
    if (log_.precedence == 0) return {};
    log_.precedence = 0;
    return detail::describe(log_.first);
  }

  void wait() {}
  detail::scratch_stack<memory::host>& scratch() { return scratch_; }
  detail::scratch_stack<memory::host>& host_scratch() { return scratch_; }
  static const char* keep_name(const char* name) { return name; }

  template <class Features>
  void pool(const Features& features, detail::fault_reporter faults) {
    // The stager checks the bags that it cuts at. The others must be known to be sound beforehand.
    for (std::int64_t index = 0; index < features.size(); ++index) {
      const detail::feature_base& feature = features[index];
      if (feature.form != detail::segment_form::per_bag || feature.segments == 0)
        detail::check_all_bags(feature, faults);
    }
    if (faults.any()) return check_bags(features, faults);
    detail::split_segments(
        executor_, features, /*touches_rows=*/true,
        [&](const auto& feature, detail::range segments) { detail::pool_segments(isa_, feature, segments, faults); });
  }

  template <class Features>
  void check_bags(const Features& features, detail::fault_reporter faults) {
    for (std::int64_t index = 0; index < features.size(); ++index) detail::check_all_bags(features[index], faults);
  }

  template <class Function>
  void for_each(std::int64_t count, const Function& function) {
    detail::split_items(executor_, count, 2, [&](detail::range items) {
      const Function own = function;
      for (std::int64_t index = items.begin; index < items.end; ++index) own(index);
    });
  }

  template <class Function>
  void for_each_row(std::int64_t count, std::int64_t dim, const Function& function) {
    detail::split_items(executor_, count, dim + detail::host_tuning::item_overhead, [&](detail::range rows) {
      detail::run_kernel(isa_, detail::rows_kernel<Function>{function, rows});
    });
  }

  template <class Features, class Function>
  void for_each_segment(const Features& features, const Function& function) {
    detail::split_segments(executor_, features, /*touches_rows=*/false,
                           [&]<class Feature>(const Feature& feature, detail::range segments) {
                             detail::segments_kernel<Function, Feature>{function, feature, segments}(simd::solo_team{});
                           });
  }

  template <class Features, class Function>
  void for_each_segment_row(const Features& features, const Function& function) {
    detail::split_segments(
        executor_, features, /*touches_rows=*/true, [&]<class Feature>(const Feature& feature, detail::range segments) {
          detail::run_kernel(isa_, detail::segments_kernel<Function, Feature>{function, feature, segments});
        });
  }

  template <class ValueOf>
  void scan(std::int64_t count, const ValueOf& value_of, std::int64_t* sums) {
    std::int64_t sum = 0;
    for (std::int64_t index = 0; index < count; ++index) sums[index] = std::exchange(sum, sum + value_of(index));
    sums[count] = sum;
  }

  void group(std::uint64_t* keys, detail::key_range limits, detail::id_runs runs) {
    detail::group_keys(executor_, scratch_, keys, limits, runs);
  }

  template <class Gradients, class Targets, std::invocable Commit = detail::do_nothing>
  void reduce_runs(const Gradients& gradients, const Targets& targets, const Commit& commit = {}) {
    detail::reduce_all_runs(executor_, isa_, scratch_, gradients, targets, commit);
  }

 private:
  executor_ref executor_;
  recorder_ref recorder_;
  embedbag::isa isa_;
  detail::scratch_stack<memory::host> scratch_;
  detail::fault_log log_ = {};
};

}  // namespace backend
}  // namespace embedbag::inline EMBEDBAG_ABI
