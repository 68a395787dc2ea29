// What a rank sends to all the others in one collective, or receives from them.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/sharding/communicator.hpp>

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A message is made of lanes, in rank order. A rank's lanes to itself are not sent, and are stored after the others.
template <class Element, memory_space Space>
class message {
 public:
  /// Lane `at` belongs to rank `at % group.size()`, and has size_of(at) elements. Returns where each lane starts, in
  /// the call's scratch.
  template <back_end Backend, class Group, class SizeOf>
  std::vector<Element*> lay_out(call<Backend>& work, const Group& group, std::size_t lanes, const SizeOf& size_of) {
    const auto ranks = static_cast<std::size_t>(group.size());
    const auto own_rank = static_cast<std::size_t>(group.rank());
    std::int64_t* const counts = work.list(group.size(), [](std::int64_t /*rank*/) { return std::int64_t{0}; }).data();
    counts_ = {counts, ranks};
    for (std::size_t at = 0; at < lanes; ++at) counts[at % ranks] += size_of(at);
    const std::int64_t total = std::accumulate(counts_.begin(), counts_.end(), std::int64_t{0});
    Element* next = work.template scratch<Element>(total);
    elements_ = {next, total - std::exchange(counts[own_rank], 0)};

    std::vector<Element*> starts(lanes);
    const auto place = [&](std::size_t rank) {
      for (std::size_t at = rank; at < lanes; at += ranks) starts[at] = std::exchange(next, next + size_of(at));
    };
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      if (rank != own_rank) place(rank);
    }
    place(own_rank);
    return starts;
  }

  Element* data() const { return elements_.data(); }

  /// Collective.
  template <back_end Backend, class Group>
  void send_into(Backend& backend, Group& group, const message& arriving) const {
    embedbag::all_to_all(backend, group, elements_, counts_, arriving.elements_, arriving.counts_);
  }

 private:
  std::span<const std::int64_t> counts_;
  array_view<Element, Space> elements_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
