// The back end that runs on the processor.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/host/group.hpp>
#include <embedbag/backend/host/group_ids.hpp>
#include <embedbag/backend/host/pool.hpp>
#include <embedbag/backend/host/pool_sample.hpp>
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
  static constexpr bool groups_ids = true;
  static constexpr bool pools_samples = !detail::saves_code;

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
    detail::split_segments(executor_, features, /*touches_rows=*/true,
                           [&](const auto& feature, const detail::feature_share& share) {
                             detail::pool_share(isa_, feature, share, faults);
                           });
  }

  template <class Table, pooling_rule Pooling>
  bool pool_bag(const Table& table, const Pooling& rule, const detail::bag_arrays& bag,
                const detail::any_matrix& out) const {
    return detail::pool_bag(isa_, table, rule, bag, {bag.start(0), bag.start(1)}, out.data, out.kind);
  }

  template <class Table>
  bool pool_sample(const detail::sample_feature<Table>* features, std::uint64_t table_bytes,
                   const detail::bag_arrays& bags, const detail::any_matrix& out) const {
    if (table_bytes > detail::host_tuning::cached_table_bytes) detail::prefetch_sample(features, bags);
    return detail::run_kernel<bool>(isa_, detail::sample_kernel<Table>{isa_, features, bags, out});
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
                           [&]<class Feature>(const Feature& feature, const detail::feature_share& share) {
                             detail::segments_kernel<Function, Feature>{function, feature,
                                                                        share.segments}(simd::solo_team{});
                           });
  }

  template <class Features, class Function>
  void for_each_segment_row(const Features& features, const Function& function) {
    detail::split_segments(executor_, features, /*touches_rows=*/true,
                           [&]<class Feature>(const Feature& feature, const detail::feature_share& share) {
                             detail::run_kernel(
                                 isa_, detail::segments_kernel<Function, Feature>{function, feature, share.segments});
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

  template <class Features>
  void group_ids(const Features& features, const detail::id_tags& tags, detail::id_runs runs,
                 detail::fault_reporter faults) {
    detail::scratch_stack<memory::host>::frame frame(scratch_);
    auto** const listed = frame.take<const detail::feature_base*>(features.size());
    for (std::int64_t index = 0; index < features.size(); ++index) listed[index] = &features[index];
    detail::id_grouper(executor_, frame, listed, features.size(), tags, runs, faults).group();
  }

  template <class Gradients, class Targets, std::invocable Commit = detail::do_nothing>
  void reduce_runs(const Gradients& gradients, const Targets& targets, const Commit& commit = {}) {
    detail::scratch_stack<memory::host>::frame frame(scratch_);
    const detail::run_reducer reducer(executor_, isa_, frame, gradients, targets);
    commit();
    reducer.reduce();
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
