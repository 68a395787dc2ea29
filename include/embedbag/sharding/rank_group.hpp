// The ranks that take part in a collective call. Their traffic is counted, and an error on one rank is thrown on all.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/copies.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/sharding/communicator.hpp>
#include <embedbag/sharding/signature.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// One rank's communication counters for a sharded collection. With a single rank, only lookup_dot() and
/// weight_gradient() route ids.
struct shard_traffic {
  std::int64_t collectives = 0;
  /// The ids that this rank sent to their owners, and those that it received as an owner. Both include the ids that it
  /// sent to itself.
  std::int64_t ids_asked = 0;
  std::int64_t ids_served = 0;
  /// The bytes exchanged with other ranks.
  std::int64_t bytes_sent = 0;
  std::int64_t bytes_received = 0;

  bool operator==(const shard_traffic&) const = default;
};

namespace EMBEDBAG_DETAIL {

struct named_setting {
  const char* name;
  double value;
};

/// One rank's part of a collective call. The rank works alone between agreements, at which all ranks compare their
/// signatures and errors. If it fails while alone, it skips to the next agreement, where all ranks throw its error. All
/// ranks also throw if their signatures differ.
template <back_end Backend, class Group>
class joint_call {
 public:
  /// `local` may be filled in as the call goes on.
  joint_call(Backend& backend, Group& group, const signature& local)
      : backend_(backend), group_(group), local_(local) {}

  void run(const std::function<void()>& step) { finish(outcome_of(step)); }

  /// Ends the call with an agreement, unless it has committed.
  void finish(const status& so_far) {
    const status outcome = so_far.ok() ? outcome_of([&] { commit(); }) : so_far;
    // Ranks cannot agree over a transport that has failed.
    if (std::exchange(may_fail_, false) && outcome.code() != errc::transport) group_.settle(backend_, local_, outcome);
    require(outcome);
  }

  /// Returns only if all ranks have reached this point. A later error is thrown only on the rank where it happens.
  void commit() {
    if (!may_fail_) return;
    backend_.synchronize();
    may_fail_ = false;
    votes_ = group_.settle(backend_, local_, {});
  }

  /// Runs `collectives` once all ranks are ready. Afterwards the rank works alone again, until the next agreement.
  void meet(const std::function<void()>& collectives) {
    commit();
    collectives();
    may_fail_ = true;
  }

  /// The bitwise OR of all ranks' votes at the last agreement.
  std::uint32_t votes() const { return votes_; }

 private:
  Backend& backend_;
  Group& group_;
  const signature& local_;
  bool may_fail_ = true;
  std::uint32_t votes_ = 0;
};

/// Wraps a borrowed communicator, and adds traffic counters and agreements.
template <class Communicator>
class rank_group {
 public:
  shard_traffic traffic;

  explicit rank_group(Communicator& ranks) : ranks_(&ranks) {}

  int rank() const { return ranks_->rank(); }
  int size() const { return ranks_->size(); }

  template <class Backend, class T, memory_space Space>
  void all_to_all(Backend& backend, array_view<const T, Space> send, std::span<const std::int64_t> send_counts,
                  array_view<T, Space> receive, std::span<const std::int64_t> receive_counts) {
    const std::int64_t kept = send_counts[static_cast<std::size_t>(rank())];
    count<T>(send.size() - kept, receive.size() - kept);
    ranks_->all_to_all(backend, send, send_counts, receive, receive_counts);
  }

  template <class Backend, class T, memory_space Space>
  void all_gather(Backend& backend, array_view<const T, Space> send, array_view<T, Space> receive) {
    count<T>(receive.size() - send.size(), receive.size() - send.size());
    ranks_->all_gather(backend, send, receive);
  }

  /// Runs a step that involves no other rank and may fill in `local`. Then all ranks throw the same error if it
  /// failed on any, or if their signatures differ.
  template <back_end Backend>
  void together(Backend& backend, const signature& local, const std::function<void()>& step) {
    joint_call(backend, *this, local).run(step);
  }

  /// Like together(), for a step that returns a bool. Returns true if the step returned true on any rank.
  template <back_end Backend, std::predicate Step>
  bool on_any_rank(Backend& backend, signature local, const Step& step) {
    joint_call joint(backend, *this, local);
    joint.run([&] { local.vote = step() ? 1 : 0; });
    return joint.votes() != 0;
  }

  /// Like together(), for a step that writes. The step is passed a commit function, to call once nothing more can fail.
  /// That function returns only if all ranks have reached it.
  template <back_end Backend, class Step>
  void commit_together(Backend& backend, const signature& local, const Step& step) {
    joint_call joint(backend, *this, local);
    joint.run([&] { step([&] { joint.commit(); }); });
  }

  /// Throws on all ranks unless they pass the same values. Unlike a signature mismatch, the error names the setting.
  template <back_end Backend>
  void require_same(Backend& backend, std::initializer_list<named_setting> settings) {
    for (const auto& [name, value] : settings) {
      const std::vector<double> all = from_every_rank(backend, *this, value);
      for (std::size_t rank = 1; rank < all.size(); ++rank) {
        if (all[rank] == all[0]) continue;
        fail(errc::bad_argument, {name, " is ", all[0], " on rank 0, but ", all[rank], " on rank ", rank});
      }
    }
  }

  /// Runs one agreement, and returns the bitwise OR of the votes.
  template <back_end Backend>
  std::uint32_t settle(Backend& backend, signature local, const status& outcome) {
    local.failed = outcome.ok() ? 0 : 1;
    const std::vector<signature> all = from_every_rank(backend, *this, local);
    for (const signature& each : all) {
      if (each.failed != 0) fail(agree(backend, *this, outcome));
      local.vote |= each.vote;
    }
    require(compare_signatures(all));
    return local.vote;
  }

 private:
  template <class T>
  void count(std::int64_t sent, std::int64_t received) {
    ++traffic.collectives;
    traffic.bytes_sent += sent * std::int64_t{sizeof(T)};
    traffic.bytes_received += received * std::int64_t{sizeof(T)};
  }

  Communicator* ranks_;
};

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
