// The communicator over NCCL 2.7 or later, for backend::cuda.
#pragma once

#include <embedbag/backend/cuda/spaces.hpp>
#include <embedbag/core/array_view.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/sharding/communicator.hpp>

#include <nccl.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI {

/// Borrows a blocking ncclComm_t, which must outlive it, and queues its transfers on the back end's stream. The
/// communicator's device must be the current one. It serves one call at a time, and throws errc::transport if NCCL
/// refuses a transfer.
class nccl_communicator {
 public:
  /// Throws errc::bad_argument if `comm` is null.
  explicit nccl_communicator(ncclComm_t comm) : comm_(comm) {
    if (comm == nullptr) detail::fail(errc::bad_argument, {"comm is null"});
    check(ncclCommUserRank(comm, &rank_));
    check(ncclCommCount(comm, &size_));
  }

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// For the free function all_to_all, which checks the arguments.
  template <class Backend, class T, memory_space Space>
    requires std::same_as<typename Backend::space_type, memory::device>
  void all_to_all(Backend& backend, array_view<const T, Space> send, std::span<const std::int64_t> send_counts,
                  array_view<T, Space> receive, std::span<const std::int64_t> receive_counts) {
    on_device(backend, send, receive, [&](const T* from, T* to) {
      // A send waits for its receive, so all must be in one group. The group is closed even after a failure.
      check(ncclGroupStart());
      ncclResult_t result = ncclSuccess;
      for (int peer = 0; peer < size_ && result == ncclSuccess; ++peer) {
        const auto sent = static_cast<std::size_t>(send_counts[static_cast<std::size_t>(peer)]);
        const auto received = static_cast<std::size_t>(receive_counts[static_cast<std::size_t>(peer)]);
        if (sent > 0) result = ncclSend(from, sent * sizeof(T), ncclUint8, peer, comm_, backend.stream());
        if (received > 0 && result == ncclSuccess) {
          result = ncclRecv(to, received * sizeof(T), ncclUint8, peer, comm_, backend.stream());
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
    on_device(backend, send, receive, [&](const T* from, T* to) {
      const std::size_t bytes = static_cast<std::size_t>(send.size()) * sizeof(T);
      check(ncclAllGather(from, to, bytes, ncclUint8, comm_, backend.stream()));
    });
  }

 private:
  static void check(ncclResult_t result) {
    if (result != ncclSuccess) detail::fail(errc::transport, {"NCCL failed: ", ncclGetErrorString(result)});
  }

  /// Calls move(from, to) on device memory. A host's arrays are copied there and back, and waited for.
  template <class Backend, class T, memory_space Space, class Move>
  void on_device(Backend& backend, array_view<const T, Space> send, array_view<T, Space> receive, const Move& move) {
    if constexpr (std::same_as<Space, memory::device>) {
      move(send.data(), receive.data());
    } else {
      const auto stage = [](buffer<std::byte, memory::device>& storage, std::int64_t count) {
        return reinterpret_cast<T*>(detail::room_in(storage, count * std::int64_t{sizeof(T)}).data());
      };
      T* const from = stage(staged_send_, send.size());
      T* const to = stage(staged_receive_, receive.size());
      detail::primitives_of(backend).wait();
      detail::copy_elements<memory::device, Space>(from, send.data(), send.size());
      move(from, to);
      detail::primitives_of(backend).wait();
      ncclResult_t later = ncclSuccess;
      check(ncclCommGetAsyncError(comm_, &later));
      check(later);
      detail::copy_elements<Space, memory::device>(receive.data(), to, receive.size());
    }
  }

  ncclComm_t comm_;
  int rank_ = 0;
  int size_ = 1;
  buffer<std::byte, memory::device> staged_send_;
  buffer<std::byte, memory::device> staged_receive_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
