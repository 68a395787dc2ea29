// The CUDA back end's primitives, which backend/backend.hpp describes.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/cuda/graphs.hpp>
#include <embedbag/backend/cuda/group.hpp>
#include <embedbag/backend/cuda/pool_launcher.hpp>
#include <embedbag/backend/cuda/reduce_runs.hpp>
#include <embedbag/backend/cuda/scan.hpp>
#include <embedbag/backend/cuda/spaces.hpp>
#include <embedbag/backend/cuda/team.hpp>
#include <embedbag/backend/cuda/upload.hpp>
#include <embedbag/backend/cuda/watched_stream.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/moved.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

class cuda_primitives {
 public:
  cuda_primitives(gpu::stream queue, allocator_ref<memory::device> allocator)
      : stream_(queue), alarm_(1), log_(1, allocator), scratch_(allocator) {
    std::uint32_t* const alarm = alarm_.data();
    copy_elements<memory::device, memory::host>(&log_.data()->alarm, &alarm, 1);
  }

  cuda_primitives(cuda_primitives&&) = default;
  cuda_primitives& operator=(cuda_primitives&&) = delete;

  ~cuda_primitives() {
    if (log_.data() != nullptr) static_cast<void>(outcome_of([&] { wait(); }));
  }

  gpu::stream stream() const { return stream_.handle; }
  std::int64_t scratch_bytes() const { return scratch_.bytes(); }

  fault_log read_log() const {
    fault_log log = {};
    copy_and_wait(&log, checked_log(), sizeof(log));
    return log;
  }

  void synchronize() {
    const fault_log log = read_log();
    if (log.precedence == 0) return;
    gpu::queue_zero(stream(), log_.data(), offsetof(fault_log, skipped_bad_ids));
    wait();
    store_shared(*alarm_.data(), 0U);
    fail(describe(log.first));
  }

  void throw_earlier_fault() {
    if (alarm_.size() > 0 && load_shared(*alarm_.data()) != 0 && !is_capturing()) synchronize();
  }

  using profiler = gpu::profiler;
  static constexpr bool is_synchronous = false;

  fault_reporter begin_call() {
    fault_log* const log = checked_log();
    // A captured call has the same number in every replay, but must not overwrite an earlier replay's fault. So copy
    // the precedence over the log's call number: it matches no call, and is zero if the log is free.
    if (is_capturing()) queue_copy(&log->call, &log->precedence, sizeof(log->call));
    return {log, ++calls_};
  }

  bool is_capturing() const { return gpu::is_capturing(stream()); }

  template <std::same_as<graph_guard> Guard>
  void guard_graph(const Guard& guard, fault_site site, fault_reporter faults) {
    site.name = keep_name(site.name);
    for_each(1, refuse_if_stale<Guard>{flags_.of(guard), site, faults});
  }

  static status take_fault() { return {}; }
  void wait() const { stream_.wait(); }
  void watch(const std::shared_ptr<const transfer_check>& check) { stream_.watch(check); }
  void queue_copy(void* to, const void* from, std::size_t bytes) const { gpu::queue_copy(stream(), to, from, bytes); }

  void copy_and_wait(void* to, const void* from, std::size_t bytes) const {
    stream_.wait_for_transfers();
    queue_copy(to, from, bytes);
    wait();
  }

  scratch_stack<memory::device>& scratch() { return scratch_; }
  scratch_stack<memory::host>& host_scratch() { return host_scratch_; }

  /// Returns a copy of `name` that lives as long as the back end. Its owner may be gone when a fault is reported.
  const char* keep_name(const char* name) {
    if (name == nullptr) return nullptr;
    const auto kept = names_.find(std::string_view(name));
    return (kept != names_.end() ? kept : names_.emplace(name).first)->c_str();
  }

  template <class T>
  void upload(T* to, const T* from, std::int64_t count) {
    upload_as_arguments(stream(), to, from, count);
  }

  using pooler = void (*)(cuda_primitives&, list_ref<any_feature>, fault_reporter);

  template <row_layout Layout, pooling_rule Pooling>
  static pooler pooler_for() {
    return [](cuda_primitives& self, list_ref<any_feature> features, fault_reporter faults) {
      const auto keep_name = [&](const char* name) { return self.keep_name(name); };
      pool_launcher<Layout, Pooling, decltype(keep_name)>{self.stream(), features, faults, keep_name}();
    };
  }

  void pool(list_ref<any_feature> features, pooler launch, fault_reporter faults) { launch(*this, features, faults); }

  template <class Features>
  void check_bags(const Features& features, fault_reporter faults) {
    for_each_position(features, 0, no_positions{}, faults);
  }

  template <class Feature, class Function>
  void for_each_position(const shared_list<Feature>& features, std::int64_t count, const Function& function,
                         fault_reporter faults) {
    const std::int64_t threads = larger(greatest(features, bags_to_check), ceil_div(count, larger(features.size(), 1)));
    gpu::launch(stream(), {features.size(), threads, 0},
                position_threads<Feature, Function>{carried_list<Feature>(features), count, function, faults});
  }

  template <class Function>
  void for_each(std::int64_t count, const Function& function, std::int64_t /*work_of_each*/ = 0) {
    gpu::for_each(stream(), count, function);
  }

  template <class Function>
  void for_each_row(std::int64_t count, std::int64_t dim, const Function& function) {
    gpu::launch(stream(), grid_shape{1, count, warp_team<>::shift_for(dim)}, row_teams<Function>{function, count});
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
    scan_on_device(stream(), scratch_, count, value_of, sums);
  }

  template <std::same_as<std::uint64_t> Id>
  void group(Id* ids, id_range limits, id_runs runs) {
    group_on_device(stream(), scratch_, ids, limits, runs);
  }

  template <class Gradients>
  static void prepare_sums(any_gradients& /*gradients*/) {}

  template <class Gradients, class Targets, std::invocable Commit = do_nothing>
  void reduce_runs(const any_gradients& gradients, const Targets& targets, const Commit& commit = {}) {
    reduce_runs_on_device<Gradients>(stream(), scratch_, gradients, targets, commit);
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

  template <class Feature, class Function>
  void launch_segments(const shared_list<Feature>& features, const Function& function, int team_shift) {
    gpu::launch(stream(), grid_shape{features.size(), greatest(features, &feature_base::segments), team_shift},
                segment_teams<Feature, Function>{carried_list<Feature>(features), function});
  }

  mutable watched_stream stream_;
  staleness_flags flags_;
  buffer<std::uint32_t, memory::pinned> alarm_;
  buffer<fault_log, memory::device> log_;
  scratch_stack<memory::device> scratch_;
  scratch_stack<memory::host> host_scratch_;
  std::set<std::string, std::less<>> names_;
  std::uint64_t calls_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
