// The communicator over NCCL 2.7 or later, for backend::cuda.
#pragma once

#include <embedbag/backend/cuda/spaces.hpp>
#include <embedbag/backend/cuda/watched_stream.hpp>
#include <embedbag/core/array_view.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/moved.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/sharding/communicator.hpp>

#include <nccl.h>

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

struct nccl_options {
  /// How long a back end may wait for a stream that has transfers on it. NCCL does not notice every peer that has died.
  std::chrono::duration<double> timeout = std::chrono::minutes(10);
};

/// Borrows a blocking ncclComm_t, which must outlive it, and queues transfers on the back end's stream. The
/// ncclComm_t's device must be the current device. It serves one call at a time, and throws errc::transport if NCCL
/// rejects a transfer. If a queued transfer fails later or times out, the back end's next wait aborts the ncclComm_t,
/// and throws errc::transport.
class nccl_communicator {
 public:
  /// Throws errc::bad_argument if `comm` is null, or the timeout is not above zero.
  explicit nccl_communicator(ncclComm_t comm, const nccl_options& options = {}) : link_(std::make_shared<link>()) {
    if (comm == nullptr) detail::fail(errc::bad_argument, {"comm is null"});
    if (!(options.timeout.count() > 0)) detail::fail(errc::bad_argument, {"timeout must be above zero"});
    check(ncclCommUserRank(comm, &rank_));
    check(ncclCommCount(comm, &size_));
    link_->comm = comm;
    link_->check = [own = link_.get(), timeout = options.timeout](std::chrono::duration<double> waited) {
      const std::unique_lock lock(own->in_use, std::try_to_lock);
      if (!lock) return;
      ncclResult_t later = ncclSuccess;
      check(ncclCommGetAsyncError(own->live(), &later));
      if (later == ncclSuccess && waited <= timeout) return;
      // Only an abort stops the blocked kernel, and until it stops not even memory can be freed.
      (void)ncclCommAbort(std::exchange(own->comm, nullptr));
      check(later);
      detail::fail(errc::transport, {"an NCCL transfer has not ended within the timeout of ", timeout.count(),
                                     " s: another rank may have died"});
    };
  }

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Whether a failed transfer has caused a call to ncclCommAbort. That frees the ncclComm_t, so do not destroy it
  /// again.
  bool aborted() const { return link_ != nullptr && link_->comm == nullptr; }

  /// For the free function all_to_all, which checks the arguments.
  template <class Backend, class T, memory_space Space>
    requires std::same_as<typename Backend::space_type, memory::device>
  void all_to_all(Backend& backend, array_view<const T, Space> send, std::span<const std::int64_t> send_counts,
                  array_view<T, Space> receive, std::span<const std::int64_t> receive_counts) {
    on_device(backend, send, receive, [&](ncclComm_t comm, const T* from, T* to) {
      // A send waits for its receive, so all must be in one group. The group is closed even after a failure.
      check(ncclGroupStart());
      ncclResult_t result = ncclSuccess;
      for (int peer = 0; peer < size_ && result == ncclSuccess; ++peer) {
        const auto sent = static_cast<std::size_t>(send_counts[static_cast<std::size_t>(peer)]);
        const auto received = static_cast<std::size_t>(receive_counts[static_cast<std::size_t>(peer)]);
        if (sent > 0) result = ncclSend(from, sent * sizeof(T), ncclUint8, peer, comm, backend.stream());
        if (received > 0 && result == ncclSuccess) {
          result = ncclRecv(to, received * sizeof(T), ncclUint8, peer, comm, backend.stream());
        }
        from += sent;
        to += received;
      }
      const ncclResult_t closed = ncclGroupEnd();
      check(result != ncclSuccess ? result : closed);
    });
  }

  /// For the free function all_gather, which checks the arguments.
  template <class Backend, class T, memory_space Space>
    requires std::same_as<typename Backend::space_type, memory::device>
  void all_gather(Backend& backend, array_view<const T, Space> send, array_view<T, Space> receive) {
    if (send.empty()) return;
    on_device(backend, send, receive, [&](ncclComm_t comm, const T* from, T* to) {
      const std::size_t bytes = static_cast<std::size_t>(send.size()) * sizeof(T);
      check(ncclAllGather(from, to, bytes, ncclUint8, comm, backend.stream()));
    });
  }

 private:
  /// The state that back ends poll for asynchronous errors.
  struct link {
    ncclComm_t comm = nullptr;
    detail::transfer_check check;
    /// A back end may be checking on one thread while another queues a transfer.
    std::mutex in_use;

    ncclComm_t live() const {
      if (comm == nullptr) detail::fail(errc::transport, {"NCCL failed earlier, and the communicator was aborted"});
      return comm;
    }
  };

  static void check(ncclResult_t result) {
    if (result != ncclSuccess) detail::fail(errc::transport, {"NCCL failed: ", ncclGetErrorString(result)});
  }

  /// Calls move(comm, from, to) on device memory. Host arrays are staged through the device, and the call then waits.
  template <class Backend, class T, memory_space Space, class Move>
  void on_device(Backend& backend, array_view<const T, Space> send, array_view<T, Space> receive, const Move& move) {
    if (link_ == nullptr) detail::fail(detail::moved_from("the communicator"));
    const auto queue = [&](const T* from, T* to) {
      const std::scoped_lock lock(link_->in_use);
      move(link_->live(), from, to);
      detail::primitives_of(backend).watch({link_, &link_->check});
    };
    if constexpr (std::same_as<Space, memory::device>) {
      queue(send.data(), receive.data());
    } else {
      const auto stage = [&](buffer<std::byte, memory::device>& storage, std::int64_t count) {
        const std::int64_t bytes = count * std::int64_t{sizeof(T)};
        if (storage.size() < bytes) detail::primitives_of(backend).wait();  // since freeing blocks
        return reinterpret_cast<T*>(detail::room_in(storage, bytes).data());
      };
      T* const from = stage(staged_send_, send.size());
      T* const to = stage(staged_receive_, receive.size());
      detail::copy_and_wait(backend, from, send.data(), send.size());
      queue(from, to);
      detail::primitives_of(backend).wait();
      detail::copy_and_wait(backend, receive.data(), to, receive.size());
    }
  }

  std::shared_ptr<link> link_;
  int rank_ = 0;
  int size_ = 1;
  buffer<std::byte, memory::device> staged_send_;
  buffer<std::byte, memory::device> staged_receive_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
