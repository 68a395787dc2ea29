// The back end that runs on an NVIDIA GPU, or on whichever device system Thrust is set to.
#pragma once

#include <embedbag/backend/cuda/primitives.hpp>
#include <embedbag/core/trace.hpp>

#include <cstdint>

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
/// synchronize(), and until then updates do nothing. It serves one call at a time. Its destructor waits for the
/// stream, and drops any fault that has not been reported.
class cuda {
 public:
  using space_type = memory::device;

  /// Waits for the device. Throws errc::device if there is none.
  EMBEDBAG_API cuda() : cuda(cuda_options{}) {}
  EMBEDBAG_API explicit cuda(const cuda_options& options)
      : recorder_(options.recorder), internals_(options.stream, options.allocator) {}

  EMBEDBAG_API detail::gpu::stream stream() const { return internals_.stream(); }
  EMBEDBAG_API recorder_ref recorder() const { return recorder_; }
  /// How many ids all calls so far have skipped under bad_id::skip. It waits for the stream.
  EMBEDBAG_API std::int64_t skipped_bad_ids() const {
    return static_cast<std::int64_t>(internals_.read_log().skipped_bad_ids);
  }
  /// The working memory that it has grown to.
  EMBEDBAG_API std::int64_t scratch_bytes() const { return internals_.scratch_bytes(); }

  /// Waits for the stream. Throws the first fault of the calls since the last synchronize(), and forgets it.
  EMBEDBAG_API void synchronize() { internals_.synchronize(); }

 private:
  friend detail::access;

  recorder_ref recorder_;
  detail::cuda_primitives internals_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::backend
