// The back end that runs on an NVIDIA GPU, or on whichever device system Thrust is set to.
#pragma once

#include <embedbag/backend/cuda/primitives.hpp>
#include <embedbag/core/trace.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::backend {

struct cuda_options {
  /// A cudaStream_t, which must outlive the back end. By default, the default stream.
  detail::gpu::stream stream = nullptr;
  /// The allocator of scratch memory.
  allocator_ref<memory::device> allocator = {};
  /// Receives trace scopes. They measure the time that calls take to queue their work, not to run it.
  recorder_ref recorder = {};
};

/// Queues calls on a stream of the current device, and returns without waiting for them. A bad id, offset or gradient
/// is therefore thrown later: by synchronize(), or by the first lookup, backward pass or update that starts after the
/// device has found it. Until then, updates do nothing. The back end serves one call at a time. Its destructor waits
/// for the stream, and discards any unreported fault.
class cuda {
 public:
  using space_type = memory::device;

  /// Waits for the device. Throws errc::device if there is none.
  EMBEDBAG_API cuda() : cuda(cuda_options{}) {}
  EMBEDBAG_API explicit cuda(const cuda_options& options)
      : recorder_(options.recorder), internals_(options.stream, options.allocator) {}

  EMBEDBAG_API detail::gpu::stream stream() const { return internals_.stream(); }
  EMBEDBAG_API recorder_ref recorder() const { return recorder_; }
  /// The number of ids that all calls so far have skipped under bad_id::skip. Waits for the stream.
  EMBEDBAG_API std::int64_t skipped_bad_ids() const {
    return static_cast<std::int64_t>(internals_.read_log().skipped_bad_ids);
  }
  /// The bytes of scratch memory that the back end has allocated so far.
  EMBEDBAG_API std::int64_t scratch_bytes() const { return internals_.scratch_bytes(); }

  /// Waits for the stream. Throws the first fault of the calls since the last synchronize(), and clears it.
  EMBEDBAG_API void synchronize() { internals_.synchronize(); }

 private:
  friend detail::access;

  recorder_ref recorder_;
  detail::cuda_primitives internals_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::backend
