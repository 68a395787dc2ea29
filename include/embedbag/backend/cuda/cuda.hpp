// The back end that runs on an NVIDIA GPU, or on whichever device system Thrust is set to.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/cuda/group.hpp>
#include <embedbag/backend/cuda/pool.hpp>
#include <embedbag/backend/cuda/reduce_runs.hpp>
#include <embedbag/backend/cuda/spaces.hpp>
#include <embedbag/backend/cuda/team.hpp>
#include <embedbag/backend/cuda/upload.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/trace.hpp>

#include <concepts>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::backend {

struct cuda_options {
  /// A cudaStream_t, which must outlive the back end. By default, the default stream.
  detail::gpu::stream stream = nullptr;
  /// For scratch memory.
  allocator_ref<memory::device> allocator = {};
  /// It sees the time that calls take to queue their work.
  recorder_ref recorder = {};
};

/// Queues calls on a stream of the current device, and does not wait for them. So a bad id or offset is reported by
/// synchronize(), and until then updates do nothing. It serves one call at a time.
class cuda {
 public:
  using space_type = memory::device;

  /// Waits for the device. Throws errc::device if there is none.
  cuda() : cuda(cuda_options{}) {}
  explicit cuda(const cuda_options& options)
      : stream_(options.stream), recorder_(options.recorder), log_(1, options.allocator), scratch_(options.allocator) {}

  cuda(cuda&&) = default;
  cuda& operator=(cuda&&) = delete;

  /// Waits for the stream, and drops any fault that has not been reported.
  ~cuda() {
    if (log_.data() != nullptr) detail::gpu::wait_unchecked(stream_);
  }

  detail::gpu::stream stream() const { return stream_; }
  recorder_ref recorder() const { return recorder_; }
  /// How many ids all calls so far have skipped under bad_id::skip. It waits for the stream.
  std::int64_t skipped_bad_ids() const { return static_cast<std::int64_t>(read_log().skipped_bad_ids); }
  /// The working memory that it has grown to.
  std::int64_t scratch_bytes() const { return scratch_.bytes(); }

  /// Waits for the stream. Throws the first fault of the calls since the last synchronize(), and forgets it.
  void synchronize() {
    const detail::fault_log log = read_log();
    calls_ = 0;
    if (log.precedence == 0) return;
    detail::gpu::queue_zero(stream_, &log_.data()->precedence, sizeof(log.precedence));
    wait();
    detail::fail(detail::describe(log.first));
  }

  // The rest is for the library: see backend.hpp.

  using profiler = detail::gpu::profiler;
  static constexpr bool is_synchronous = false;

  detail::fault_reporter begin_call() {
    const detail::fault_reporter faults = {log_.data(), calls_};
    calls_ = detail::larger(calls_ + 1, calls_);
    return faults;
  }

  static status take_fault() { return {}; }
  void wait() const { detail::gpu::wait(stream_); }
  detail::scratch_stack<memory::device>& scratch() { return scratch_; }
  detail::scratch_stack<memory::host>& host_scratch() { return host_scratch_; }

  /// A copy that lasts until a fault is reported, by when the name's owner may be gone.
  const char* keep_name(const char* name) {
    if (name == nullptr) return nullptr;
    const auto kept = names_.find(std::string_view(name));
    return (kept != names_.end() ? kept : names_.emplace(name).first)->c_str();
  }

  template <class T>
  void upload(T* to, const T* from, std::int64_t count) {
    detail::upload_as_arguments(stream_, to, from, count);
  }

  template <class Features>
  void pool(const Features& features, detail::fault_reporter faults) {
    detail::pool_features(stream_, features, faults, [&](const char* name) { return keep_name(name); });
  }

  template <class Features>
  void check_bags(const Features& features, detail::fault_reporter faults) {
    detail::gpu::launch(stream_, {features.size(), greatest(features, detail::bags_to_check), 0},
                        detail::bag_checkers<Features>{features, faults});
  }

  template <class Function>
  void for_each(std::int64_t count, const Function& function) {
    detail::gpu::for_each(stream_, count, function);
  }

  template <class Function>
  void for_each_row(std::int64_t count, std::int64_t dim, const Function& function) {
    detail::gpu::launch(stream_, detail::grid_shape{1, count, detail::warp_team<>::shift_for(dim)},
                        detail::row_teams<Function>{function, count});
  }

  template <class Features, class Function>
  void for_each_segment(const Features& features, const Function& function) {
    // Features may share an array of ids, so its size says little about one of them.
    std::int64_t ids = 0;
    std::int64_t segments = 1;
    for (std::int64_t index = 0; index < features.size(); ++index) {
      const detail::feature_base& feature = features.peek(index);
      ids += feature.shares_ids ? 0 : feature.bags.ids.size;
      segments += feature.segments;
    }
    launch_segments(features, function, detail::team_shift_for(ids / segments));
  }

  template <class Features, class Function>
  void for_each_segment_row(const Features& features, const Function& function) {
    launch_segments(features, function, detail::warp_team<>::shift_for(greatest(features, &detail::feature_base::dim)));
  }

  template <class ValueOf>
  void scan(std::int64_t count, const ValueOf& value_of, std::int64_t* sums) {
    detail::gpu::queue_zero(stream_, sums, sizeof(*sums));
    if (count > 0) detail::gpu::running_sums(stream_, scratch_, count, value_of, sums + 1);
  }

  template <std::same_as<std::uint64_t> Key>
  void group(Key* keys, detail::key_range limits, detail::id_runs runs) {
    detail::group_on_device(stream_, scratch_, keys, limits, runs);
  }

  template <class Gradients, class Targets, std::invocable Commit = detail::do_nothing>
  void reduce_runs(const Gradients& gradients, const Targets& targets, const Commit& commit = {}) {
    detail::reduce_runs_on_device(stream_, scratch_, gradients, targets, commit);
  }

 private:
  template <class Features, class Measure>
  static std::int64_t greatest(const Features& features, const Measure& measure) {
    std::int64_t found = 0;
    for (std::int64_t index = 0; index < features.size(); ++index) {
      found = detail::larger(found, std::invoke(measure, features.peek(index)));
    }
    return found;
  }

  template <class Features, class Function>
  void launch_segments(const Features& features, const Function& function, int team_shift) {
    detail::gpu::launch(
        stream_, detail::grid_shape{features.size(), greatest(features, &detail::feature_base::segments), team_shift},
        detail::segment_teams<Features, Function>{features, function});
  }

  detail::fault_log read_log() const {
    detail::fault_log log = {};
    detail::gpu::queue_copy(stream_, &log, log_.data(), sizeof(log));
    wait();
    return log;
  }

  detail::gpu::stream stream_;
  recorder_ref recorder_;
  buffer<detail::fault_log, memory::device> log_;
  detail::scratch_stack<memory::device> scratch_;
  detail::scratch_stack<memory::host> host_scratch_;
  std::set<std::string, std::less<>> names_;
  std::uint32_t calls_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::backend
