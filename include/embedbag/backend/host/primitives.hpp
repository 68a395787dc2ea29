// The host's primitives, which backend/backend.hpp describes.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/host/deliver_kernel.hpp>
#include <embedbag/backend/host/found_rows.hpp>
#include <embedbag/backend/host/pool_kernel.hpp>
#include <embedbag/backend/host/pool_sample.hpp>
#include <embedbag/backend/host/sum_kernel.hpp>
#include <embedbag/backend/host/tasks.hpp>
#include <embedbag/backend/tags.hpp>
#include <embedbag/core/executor.hpp>
#include <embedbag/simd/dispatch.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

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

/// Calls commit() once nothing is left to allocate.
template <std::floating_point T>
struct reduce_on_host {
  static void run(const executor_ref& threads, isa set, scratch_stack<memory::host>& scratch,
                  const any_gradients& gradients, const any_targets<T>& targets, step_ref commit);
};

template <class Function>
concept is_scalar_function = Function::is_scalar;

/// What no policy's kernels need is only declared here, and is in definitions.hpp.
class host_primitives {
 public:
  host_primitives(executor_ref threads, isa set, allocator_ref<memory::host> allocator)
      : executor_(threads), isa_(set), scratch_(allocator), found_(allocator) {}

  executor_ref threads() const { return executor_; }
  isa instruction_set() const { return isa_; }
  const fault_log& log() const { return log_; }
  std::int64_t scratch_bytes() const { return scratch_.bytes() + found_.bytes(); }

  static constexpr bool is_synchronous = true;
  static constexpr bool groups_ids = true;
  static constexpr bool pools_samples = !saves_code;

  fault_reporter begin_call() {
    log_.precedence = 0;
    return {&log_};
  }

  static void throw_earlier_fault() {}

  status take_fault() {
    if (log_.precedence == 0) return {};
    log_.precedence = 0;
    return describe(log_.first);
  }

  void wait() {}
  static void queue_copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
  static void copy_and_wait(void* to, const void* from, std::size_t bytes) { queue_copy(to, from, bytes); }
  scratch_stack<memory::host>& scratch() { return scratch_; }
  scratch_stack<memory::host>& host_scratch() { return scratch_; }
  found_rows& found() { return found_; }
  static const char* keep_name(const char* name) { return name; }

  using pooler = host_pooler;

  template <row_layout Layout, pooling_rule Pooling>
  static pooler pooler_for() {
    return host_pooler_for<Layout, Pooling>();
  }

  void pool(list_ref<any_feature> features, const pooler& kernels, fault_reporter faults);

  template <class Features>
  void check_bags(const Features& features, fault_reporter faults);

  template <class Features, class Function>
  void for_each_position(const Features& features, std::int64_t count, const Function& function,
                         fault_reporter faults) {
    check_bags(features, faults);
    if (!faults.any()) split_items(executor_, count, 2, [&](range positions) { function(features, positions, 1); });
  }

  template <class Function>
  void for_each(std::int64_t count, const Function& function, std::int64_t work_of_each = 2) {
    split_items(executor_, count, work_of_each, [&](range items) EMBEDBAG_FLAT {
      const Function own = function;
      for (std::int64_t index = items.begin; index < items.end; ++index) own(index);
    });
  }

  template <class Function>
  void for_each_row(std::int64_t count, std::int64_t dim, const Function& function) {
    split_items(executor_, count, dim + host_tuning::item_overhead, [&](range rows) {
      // A function that uses no packs is the same for every instruction set.
      if constexpr (is_scalar_function<Function>) {
        rows_kernel<Function>{function, rows}(simd::solo_team{});
      } else {
        run_kernel(isa_, rows_kernel<Function>{function, rows});
      }
    });
  }

  template <class Features, class Function>
  void for_each_segment(const Features& features, const Function& function) {
    split_segments(executor_, features, /*touches_rows=*/false,
                   [&]<class Feature>(const Feature& feature, const feature_share& share) {
                     segments_kernel<Function, Feature>{function, feature, share.segments}(simd::solo_team{});
                   });
  }

  template <class Features, class Function>
  void for_each_segment_row(const Features& features, const Function& function) {
    split_segments(executor_, features, /*touches_rows=*/true,
                   [&]<class Feature>(const Feature& feature, const feature_share& share) {
                     run_kernel(isa_, segments_kernel<Function, Feature>{function, feature, share.segments});
                   });
  }

  template <class ValueOf>
  void scan(std::int64_t count, const ValueOf& value_of, std::int64_t* sums) {
    std::int64_t sum = 0;
    for (std::int64_t index = 0; index < count; ++index) sums[index] = std::exchange(sum, sum + value_of(index));
    sums[count] = sum;
  }

  void group(std::uint64_t* ids, id_range limits, id_runs runs);
  void group_ids(shared_list<any_feature> features, const id_tags& tags, id_runs runs, fault_reporter faults);

  template <class Gradients>
  void prepare_sums(any_gradients& gradients) const {
    gradients.sum_kernels = entry<find_sum_kernels<Gradients>>()(isa_);
  }

  template <class Gradients, class Targets>
  void reduce_runs(const any_gradients& gradients, const Targets& targets, step_ref commit = {}) {
    using value = typename Gradients::value_type;
    entry<reduce_on_host<value>>()(executor_, isa_, scratch_, gradients, any_targets<value>::of(targets), commit);
  }

 private:
  executor_ref executor_;
  isa isa_;
  scratch_stack<memory::host> scratch_;
  found_rows found_;
  fault_log log_ = {};
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
