// A batch as a sparse matrix of users by items: its checks, and its transpose.
#pragma once

#include <embedbag/als/context.hpp>
#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/host.hpp>
#include <embedbag/core/bags.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/trace.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::als {

/// Describes bags of ids into a table that has `rows` rows in total over all ranks.
inline feature_base histories_of(const bag_arrays& bags, std::int64_t rows) {
  return {.bags = bags, .rows = rows, .segments = bags.count};
}

/// The number of ids in a bag, not counting skipped ones.
inline std::int64_t history_length(const feature_base& histories, std::int64_t bag) {
  const range span = histories.positions(bag);
  if (histories.bags.skips_nothing()) return span.size();
  std::int64_t count = 0;
  for (std::int64_t at = span.begin; at < span.end; ++at) count += histories.is_row(histories.bags.ids[at]) ? 1 : 0;
  return count;
}

/// Calls function(bag, id, position) for each id that is not skipped, in order.
template <class Function>
void for_each_pair(const feature_base& histories, const Function& function) {
  for (std::int64_t bag = 0; bag < histories.segments; ++bag) {
    const range span = histories.positions(bag);
    for (std::int64_t position = span.begin; position < span.end; ++position) {
      if (const std::int64_t id = histories.bags.ids[position]; histories.is_row(id)) function(bag, id, position);
    }
  }
}

/// Checks the offsets and the ids, and that there is a bag for each row of `table`.
inline void require_sound(backend::host& cpu, const char* name, const feature_base& histories, const factors& table) {
  require(check_bags(histories.bags));
  if (histories.segments != table.rows) {
    fail(errc::bad_shape, {name, " has ", histories.segments, " bags, but ", table.name, " has ", table.rows, " rows"});
  }
  call work(cpu);
  check_all_bags(histories, work.faults);
  work.stop_on_fault();
  const range all = histories.bags.positions(0, histories.segments);
  for (std::int64_t position = all.begin; position < all.end; ++position) {
    if (const std::int64_t id = histories.bags.ids[position]; !histories.is_row(id))
      histories.reject(position, id, work.faults);
  }
  work.stop_on_fault();
}

inline void require_confidences(const context& call, const feature_base& histories) {
  if (!histories.bags.weighted) return;
  for_each_pair(histories, [&](std::int64_t bag, std::int64_t /*id*/, std::int64_t position) {
    const float confidence = histories.bags.weights[position];
    if (confidence >= 0 && is_finite(confidence)) return;
    fail(status(errc::bad_value,
                {"weights[", position, "], in the history of row ", call.global_row(bag), ", is ", confidence,
                 ", but a confidence must be finite and at least 0"},
                position));
  });
}

/// For each of this rank's items, lists the users on any rank who have it in their history.
class transposed_histories {
 public:
  feature_base by_item;

  transposed_histories(context& call, const feature_base& by_user, std::int64_t local_items, std::int64_t total_users) {
    const trace_scope scope(call.cpu, "sort");
    const bool weighted = by_user.bags.weighted;
    const auto received = call.alone() ? buffer<observed_pair>() : call.send_to_owners(by_user);
    const auto for_each = [&](const auto& take) {
      for (const observed_pair& each : received.elements()) take(each);
      if (!call.alone()) return;
      for_each_pair(by_user, [&](std::int64_t user, std::int64_t item, std::int64_t position) {
        take({user, item, by_user.bags.weight(position)});
      });
    };
    // A counting sort. Item i is counted at offsets[i + 2], so that its cursor ends up as the start of item i + 1.
    call.together([&] {
      const allocator_ref<> allocator = primitives_of(call.cpu).scratch().allocator();
      offsets_ = buffer<std::int64_t>(local_items + 2, allocator);
      std::int64_t* const offsets = offsets_.data();
      for_each([&](const observed_pair& each) { ++offsets[each.local_item + 2]; });
      for (std::int64_t i = 1; i < offsets_.size(); ++i) offsets[i] += offsets[i - 1];
      users_ = uninitialized_buffer<std::int64_t>(offsets[local_items + 1], allocator);
      weights_ = uninitialized_buffer<float>(weighted ? users_.size() : 0, allocator);
      for_each([&](const observed_pair& each) {
        const std::int64_t position = offsets[each.local_item + 1]++;
        users_.data()[position] = each.user;
        if (weighted) weights_.data()[position] = static_cast<float>(each.confidence);
      });
    });
    bag_options<> options;
    if (weighted) options.weights = weights_;
    by_item = histories_of(
        describe_bags({users_.data(), users_.size()}, {offsets_.data(), local_items + 1}, local_items, options),
        total_users);
  }

 private:
  buffer<std::int64_t> offsets_;
  buffer<std::int64_t> users_;
  buffer<float> weights_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL::als
