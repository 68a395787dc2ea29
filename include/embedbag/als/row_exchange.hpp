// Fetches the rows that some histories need from the ranks that own them, a bounded round at a time.
#pragma once

#include <embedbag/als/context.hpp>
#include <embedbag/als/factors.hpp>
#include <embedbag/backend/feature.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/sharding/communicator.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::detail::als {

/// Each rank calls fetch() as often as it needs to, and then finish(). Every round also serves the others' requests.
class row_exchange {
 public:
  row_exchange(context& call, const factors& local, const feature_base& histories)
      : call_(call),
        local_(local),
        histories_(histories),
        fetched_(local),
        ones_(static_cast<std::size_t>(call.ranks.size()), 1),
        asked_(ones_.size()),
        served_(ones_.size()),
        cursors_(ones_.size()) {
    fetched_.stride = local.cols;
  }

  /// The rows of the last round, and which of them is that of a position in it.
  const factors& fetched() const { return fetched_; }
  std::int64_t slot_of(std::int64_t position) const {
    return entries_.data()[entry_of_.data()[position - held_.begin]].slot;
  }

  void fetch(range positions) {
    if (held_.begin <= positions.begin && positions.end <= held_.end) return;
    list_requests(positions);
    run_round();
    held_ = positions;
  }

  void finish() {
    do {
      std::fill(asked_.begin(), asked_.end(), finished);
    } while (run_round());
  }

 private:
  // Sent in place of a count.
  static constexpr std::int64_t finished = -1;

  struct entry {
    std::int64_t id;
    std::int64_t slot;
  };

  /// Lists each distinct id once, by owner.
  void list_requests(range positions) {
    const auto capacity = std::bit_ceil(2 * static_cast<std::uint64_t>(positions.size()));
    const auto entries = room_in(entries_, static_cast<std::int64_t>(capacity));
    const auto entry_of = room_in(entry_of_, positions.size());
    std::fill(entries.begin(), entries.end(), entry{skipped, 0});
    std::fill(asked_.begin(), asked_.end(), 0);
    for (std::int64_t position = positions.begin; position < positions.end; ++position) {
      const std::int64_t id = histories_.bags.ids[position];
      if (!histories_.is_row(id)) continue;
      std::uint64_t probe = scramble(static_cast<std::uint64_t>(id));
      const auto index = [&] { return static_cast<std::int64_t>(probe & (capacity - 1)); };
      while (entries[index()].id != id && entries[index()].id != skipped) ++probe;
      if (entries[index()].id == skipped) ++asked_[call_.ranks.owner(id)];
      entries[index()].id = id;
      entry_of[position - positions.begin] = index();
    }

    std::int64_t distinct = 0;
    for (std::size_t rank = 0; rank < asked_.size(); ++rank)
      cursors_[rank] = std::exchange(distinct, distinct + asked_[rank]);
    const auto requests = room_in(requests_, distinct);
    for (entry& each : entries) {
      if (each.id == skipped) continue;
      each.slot = cursors_[call_.ranks.owner(each.id)]++;
      requests[each.slot] = call_.ranks.local_row(each.id);
    }
  }

  /// False if all ranks have finished.
  bool run_round() {
    all_to_all(call_.cpu, call_.ranks, asked_, ones_, served_, ones_);
    if (std::all_of(served_.begin(), served_.end(), [](std::int64_t count) { return count == finished; })) return false;
    const auto total = [](std::vector<std::int64_t>& counts) {
      std::int64_t sum = 0;
      for (std::int64_t& count : counts) sum += count = larger<std::int64_t>(count, 0);
      return sum;
    };
    fetched_.rows = total(asked_);
    const auto wanted = room_in(wanted_, total(served_));
    all_to_all(call_.cpu, call_.ranks, requests_, asked_, wanted, served_);

    const std::int64_t row_bytes = local_.row_bytes();
    const auto outgoing = room_in(outgoing_, wanted.size() * row_bytes);
    const auto incoming = room_in(incoming_, fetched_.rows * row_bytes);
    for (std::int64_t i = 0; i < wanted.size(); ++i) {
      std::memcpy(&outgoing[i * row_bytes], local_.row(wanted[i]), static_cast<std::size_t>(row_bytes));
    }
    for (std::int64_t& count : asked_) count *= row_bytes;
    for (std::int64_t& count : served_) count *= row_bytes;
    all_to_all(call_.cpu, call_.ranks, outgoing, served_, incoming, asked_);
    fetched_.data = incoming.data();
    return true;
  }

  context& call_;
  factors local_;
  feature_base histories_;
  factors fetched_;
  range held_;
  std::vector<std::int64_t> ones_;
  std::vector<std::int64_t> asked_;   // of each rank, by this one
  std::vector<std::int64_t> served_;  // to each rank
  std::vector<std::int64_t> cursors_;
  allocator_ref<> allocator_ = primitives_of(call_.cpu).scratch().allocator();
  buffer<entry> entries_{0, allocator_};  // a hash table of the round's ids
  buffer<std::int64_t> entry_of_{0, allocator_};
  buffer<std::int64_t> requests_{0, allocator_};
  buffer<std::int64_t> wanted_{0, allocator_};
  buffer<std::byte> outgoing_{0, allocator_};
  buffer<std::byte> incoming_{0, allocator_};
};

}  // namespace embedbag::inline EMBEDBAG_ABI::detail::als
