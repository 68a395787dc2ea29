// Finds bad offsets and ids on the host, outside the hot loops.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/core/fault.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Calls `function` with the array's data as its actual integer type, and returns the result.
template <class Function>
auto visit_indices(const index_array& array, const Function& function) {
  if (array.type == index_type::int64) return function(static_cast<const any_int64*>(array.data));
  if (array.type == index_type::int32) return function(static_cast<const std::int32_t*>(array.data));
  return function(static_cast<const std::uint32_t*>(array.data));
}

/// A fast test with no branch per bag. Returns true only if check_bag() would pass for every bag.
inline bool bags_are_plainly_sound(const feature_base& feature) {
  const bag_arrays& bags = feature.bags;
  if (bags.fixed || bags.first + bags.count >= bags.offsets.size || feature.form == segment_form::per_id_from_first ||
      bags.leaves_ids_over()) {
    return false;
  }
  return visit_indices(bags.offsets, [&](const auto* all) {
    const auto offset = [first = all + bags.first](std::int64_t bag) { return static_cast<std::uint64_t>(first[bag]); };
    const auto longest = static_cast<std::uint64_t>(feature.max_length);
    std::uint64_t signs = offset(0) | (static_cast<std::uint64_t>(bags.ids.size) - offset(bags.count));
    for (std::int64_t bag = 0; bag < bags.count; ++bag) {
      const std::uint64_t length = offset(bag + 1) - offset(bag);
      signs |= offset(bag + 1) | length | (longest - length);
    }
    return signs >> 63U == 0;
  });
}

/// Reports each bad bag in the range `bags`, and returns whether all are valid.
EMBEDBAG_APART inline bool check_each_bag(const feature_base& shared, range bags, fault_reporter faults) {
  const feature_base feature = shared;  // so that its members stay in registers
  bool all_sound = true;
  for (std::int64_t bag = bags.begin; bag < bags.end; ++bag) all_sound &= feature.check_bag(bag, faults);
  return all_sound;
}

inline void check_all_bags(const feature_base& feature, fault_reporter faults) {
  if (!feature.bags_need_checking() || bags_are_plainly_sound(feature)) return;
  check_each_bag(feature, {0, larger(feature.bags.count, 1)}, faults);
}

/// Rescans segments in which a kernel met bad input, and reports or counts it. Returns false for a bad offset.
EMBEDBAG_APART inline bool report_bad_input(const feature_base& feature, range segments, fault_reporter faults) {
  if (feature.form == segment_form::per_bag && !check_each_bag(feature, segments, faults)) return false;
  const std::int64_t end = feature.positions(segments.end - 1).end;
  for (std::int64_t position = feature.positions(segments.begin).begin; position < end; ++position) {
    const std::int64_t id = feature.bags.ids[position];
    if (!feature.is_row(id)) feature.reject(position, id, faults);
  }
  return true;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
