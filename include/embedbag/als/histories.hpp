// A batch as a sparse matrix of who has what: its checks, and its transpose.
#pragma once

#include <embedbag/als/context.hpp>
#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/host.hpp>
#include <embedbag/core/bags.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/trace.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::detail::als {

/// Bags of ids into a table of `rows`, which count those of all ranks.
inline feature_base histories_of(const bag_arrays& bags, std::int64_t rows) {
  return {.bags = bags, .rows = rows, .segments = bags.count};
}

/// How many ids of a bag are rows.
inline std::int64_t history_length(const feature_base& histories, std::int64_t bag) {
  const range span = histories.positions(bag);
  if (histories.bags.skips_nothing()) return span.size();
  std::int64_t count = 0;
  for (std::int64_t at = span.begin; at < span.end; ++at) count += histories.is_row(histories.bags.ids[at]) ? 1 : 0;
  return count;
}

/// Calls function(bag, id, position) for each id that is a row, in order.
template <class Function>
void for_each_pair(const feature_base& histories, const Function& function) {
  for (std::int64_t bag = 0; bag < histories.segments; ++bag) {
    const range span = histories.positions(bag);
    for (std::int64_t position = span.begin; position < span.end; ++position) {
      if (const std::int64_t id = histories.bags.ids[position]; histories.is_row(id)) function(bag, id, position);
    }
  }
}

/// Checks the offsets and the ids, and that there is a bag for each of the `rows` of the argument `owner`.
inline status check_histories(backend::host& cpu, const char* name, const feature_base& histories, const char* owner,
                              std::int64_t rows) {
  EMBEDBAG_TRY(check_bags(histories.bags));
  if (histories.segments != rows) {
    return {errc::bad_shape, {name, " has ", histories.segments, " bags, but ", owner, " has ", rows, " rows"}};
  }
  const fault_reporter faults = primitives_of(cpu).begin_call();
  primitives_of(cpu).check_bags(list_of_one(histories), faults);
  EMBEDBAG_TRY(primitives_of(cpu).take_fault());
  const range all = histories.bags.positions(0, histories.segments);
  for (std::int64_t position = all.begin; position < all.end; ++position) {
    if (const std::int64_t id = histories.bags.ids[position]; !histories.is_row(id))
      histories.reject(position, id, faults);
  }
  return primitives_of(cpu).take_fault();
}

inline status check_confidences(const feature_base& histories, const any_communicator& ranks) {
  for (std::int64_t bag = 0; histories.bags.weighted && bag < histories.segments; ++bag) {
    const range span = histories.positions(bag);
    for (std::int64_t position = span.begin; position < span.end; ++position) {
      const float confidence = histories.bags.weights[position];
      if ((confidence >= 0 && is_finite(confidence)) || !histories.is_row(histories.bags.ids[position])) continue;
      return {errc::bad_value,
              {"weights[", position, "], in the history of row ", ranks.global_row(bag), ", is ", confidence,
               ", but a confidence must be finite and at least 0"},
              position};
    }
  }
  return {};
}

/// For each of this rank's items, the users who have it, on whichever rank they are.
class transposed_histories {
 public:
  transposed_histories(context& call, const feature_base& by_user, std::int64_t local_items, std::int64_t total_users)
      : allocator_(primitives_of(call.cpu).scratch().allocator()), offsets_(local_items + 2, allocator_) {
    const trace_scope scope(call.cpu, "sort");
    if (call.ranks.alone()) {
      sort_by_item(by_user.bags.weighted, [&](const auto& take) {
        for_each_pair(by_user, [&](std::int64_t user, std::int64_t item, std::int64_t position) {
          take({user, item, by_user.bags.weight(position)});
        });
      });
    } else {
      const buffer<pair> received = send_to_owners(call, by_user);
      sort_by_item(by_user.bags.weighted, [&](const auto& take) {
        for (const pair& each : received.elements()) take(each);
      });
    }
    bag_options<> options;
    if (by_user.bags.weighted) options.weights = weights_;
    const array_view<const std::int64_t> offsets(offsets_.data(), local_items + 1);
    const bags<> users(users_, offsets, options);
    by_item_ = histories_of(internals(users), total_users);
  }

  const feature_base& by_item() const { return by_item_; }

 private:
  struct pair {
    std::int64_t user;
    std::int64_t local_item;
    double confidence;  // not a float, which would leave padding to be sent
  };

  // A counting sort. Item i is counted two places on, so that its cursor ends as the start of item i + 1.
  template <class ForEach>
  void sort_by_item(bool weighted, const ForEach& for_each) {
    std::int64_t* const offsets = offsets_.data();
    for_each([&](const pair& each) { ++offsets[each.local_item + 2]; });
    for (std::int64_t i = 1; i < offsets_.size(); ++i) offsets[i] += offsets[i - 1];
    users_ = uninitialized_buffer<std::int64_t>(offsets[offsets_.size() - 1], allocator_);
    weights_ = uninitialized_buffer<float>(weighted ? users_.size() : 0, allocator_);
    for_each([&](const pair& each) {
      const std::int64_t position = offsets[each.local_item + 1]++;
      users_.data()[position] = each.user;
      if (weighted) weights_.data()[position] = static_cast<float>(each.confidence);
    });
  }

  static std::vector<std::int64_t> starts_of(const std::vector<std::int64_t>& counts) {
    std::vector<std::int64_t> starts{0};
    for (const std::int64_t count : counts) starts.push_back(starts.back() + count);
    return starts;
  }

  buffer<pair> send_to_owners(context& call, const feature_base& by_user) const {
    any_communicator& ranks = call.ranks;
    const std::vector<std::int64_t> ones(static_cast<std::size_t>(ranks.size()), 1);
    std::vector<std::int64_t> send_counts(ones.size());
    std::vector<std::int64_t> receive_counts(ones.size());
    for_each_pair(by_user, [&](std::int64_t, std::int64_t item, std::int64_t) { ++send_counts[ranks.owner(item)]; });
    all_to_all(call.cpu, ranks, send_counts, ones, receive_counts, ones);

    std::vector<std::int64_t> cursors = starts_of(send_counts);
    auto sent = uninitialized_buffer<pair>(cursors.back(), allocator_);
    for_each_pair(by_user, [&](std::int64_t user, std::int64_t item, std::int64_t position) {
      sent.data()[cursors[ranks.owner(item)]++] = {ranks.global_row(user), ranks.local_row(item),
                                                   by_user.bags.weight(position)};
    });
    auto received = uninitialized_buffer<pair>(starts_of(receive_counts).back(), allocator_);
    all_to_all(call.cpu, ranks, sent, send_counts, received, receive_counts);
    return received;
  }

  allocator_ref<> allocator_;
  buffer<std::int64_t> offsets_;
  buffer<std::int64_t> users_;
  buffer<float> weights_;
  feature_base by_item_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::detail::als
