// The CUDA back end's primitives, which backend/backend.hpp describes.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/cuda/group.hpp>
#include <embedbag/backend/cuda/pool.hpp>
#include <embedbag/backend/cuda/reduce_runs.hpp>
#include <embedbag/backend/cuda/spaces.hpp>
#include <embedbag/backend/cuda/team.hpp>
#include <embedbag/backend/cuda/upload.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/moved.hpp>

#include <concepts>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

class cuda_primitives {
 public:
  cuda_primitives(gpu::stream queue, allocator_ref<memory::device> allocator)
      : stream_(queue), log_(1, allocator), scratch_(allocator) {}

  cuda_primitives(cuda_primitives&&) = default;
  cuda_primitives& operator=(cuda_primitives&&) = delete;

  ~cuda_primitives() {
    if (log_.data() != nullptr) gpu::wait_unchecked(stream_);
  }

  gpu::stream stream() const { return stream_; }
  std::int64_t scratch_bytes() const { return scratch_.bytes(); }

  fault_log read_log() const {
    fault_log log = {};
    gpu::queue_copy(stream_, &log, checked_log(), sizeof(log));
    wait();
    return log;
  }

  void synchronize() {
    const fault_log log = read_log();
    calls_ = 0;
    if (log.precedence == 0) return;
    gpu::queue_zero(stream_, &log_.data()->precedence, sizeof(log.precedence));
    wait();
    fail(describe(log.first));
  }

  using profiler = gpu::profiler;
  static constexpr bool is_synchronous = false;

  fault_reporter begin_call() {
    const fault_reporter faults = {checked_log(), calls_};
    calls_ = larger(calls_ + 1, calls_);
    return faults;
  }

  static status take_fault() { return {}; }
  void wait() const { gpu::wait(stream_); }
  scratch_stack<memory::device>& scratch() { return scratch_; }
  scratch_stack<memory::host>& host_scratch() { return host_scratch_; }

  /// A copy that lasts until a fault is reported, by when the name's owner may be gone.
  const char* keep_name(const char* name) {
    if (name == nullptr) return nullptr;
    const auto kept = names_.find(std::string_view(name));
    return (kept != names_.end() ? kept : names_.emplace(name).first)->c_str();
  }

  template <class T>
  void upload(T* to, const T* from, std::int64_t count) {
    upload_as_arguments(stream_, to, from, count);
  }

  template <class Features>
  void pool(const Features& features, fault_reporter faults) {
    pool_features(stream_, features, faults, [&](const char* name) { return keep_name(name); });
  }

  template <class Features>
  void check_bags(const Features& features, fault_reporter faults) {
    gpu::launch(stream_, {features.size(), greatest(features, bags_to_check), 0},
                bag_checkers<Features>{features, faults});
  }

  template <class Function>
  void for_each(std::int64_t count, const Function& function) {
    gpu::for_each(stream_, count, function);
  }

  template <class Function>
  void for_each_row(std::int64_t count, std::int64_t dim, const Function& function) {
    gpu::launch(stream_, grid_shape{1, count, warp_team<>::shift_for(dim)}, row_teams<Function>{function, count});
  }

  template <class Features, class Function>
  void for_each_segment(const Features& features, const Function& function) {
    // Features may share an array of ids, so its size says little about one of them.
    std::int64_t ids = 0;
    std::int64_t segments = 1;
    for (std::int64_t index = 0; index < features.size(); ++index) {
      const feature_base& feature = features.peek(index);
      ids += feature.shares_ids ? 0 : feature.bags.ids.size;
      segments += feature.segments;
    }
    launch_segments(features, function, team_shift_for(ids / segments));
  }

  template <class Features, class Function>
  void for_each_segment_row(const Features& features, const Function& function) {
    launch_segments(features, function, warp_team<>::shift_for(greatest(features, &feature_base::dim)));
  }

  template <class ValueOf>
  void scan(std::int64_t count, const ValueOf& value_of, std::int64_t* sums) {
    gpu::queue_zero(stream_, sums, sizeof(*sums));
    if (count > 0) gpu::running_sums(stream_, scratch_, count, value_of, sums + 1);
  }

  template <std::same_as<std::uint64_t> Id>
  void group(Id* ids, id_range limits, id_runs runs) {
    group_on_device(stream_, scratch_, ids, limits, runs);
  }

  template <class Gradients, class Targets, std::invocable Commit = do_nothing>
  void reduce_runs(const Gradients& gradients, const Targets& targets, const Commit& commit = {}) {
    reduce_runs_on_device(stream_, scratch_, gradients, targets, commit);
  }

 private:
  fault_log* checked_log() const {
    if (log_.size() == 0) fail(moved_from("the back end"));
    return const_cast<fault_log*>(log_.data());
  }

  template <class Features, class Measure>
  static std::int64_t greatest(const Features& features, const Measure& measure) {
    std::int64_t found = 0;
    for (std::int64_t index = 0; index < features.size(); ++index) {
      found = larger(found, std::invoke(measure, features.peek(index)));
    }
    return found;
  }

  template <class Features, class Function>
  void launch_segments(const Features& features, const Function& function, int team_shift) {
    gpu::launch(stream_, grid_shape{features.size(), greatest(features, &feature_base::segments), team_shift},
                segment_teams<Features, Function>{features, function});
  }

  gpu::stream stream_;
  buffer<fault_log, memory::device> log_;
  scratch_stack<memory::device> scratch_;
  scratch_stack<memory::host> host_scratch_;
  std::set<std::string, std::less<>> names_;
  std::uint32_t calls_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
