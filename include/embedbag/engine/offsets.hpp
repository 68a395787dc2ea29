// Computes offsets from bag lengths, or from each id's bag number.
#pragma once

#include <embedbag/backend/footprint.hpp>
#include <embedbag/ops/offsets.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The array must be one that the caller gave to be written.
EMBEDBAG_INLINE void store_index(const index_array& array, std::int64_t index, std::int64_t value) {
  void* const data = const_cast<void*>(array.data);
  if (array.type == index_type::int64) {
    static_cast<any_int64*>(data)[index] = value;
  } else {
    static_cast<std::uint32_t*>(data)[index] = static_cast<std::uint32_t>(value);
  }
}

inline std::int64_t greatest_offset(index_type type) {
  if (type == index_type::int64) return most_elements;
  return type == index_type::int32 ? std::int64_t{INT32_MAX} : std::int64_t{UINT32_MAX};
}

/// A negative length counts as zero, and a huge one as just over the limit, so that no sum overflows before the error
/// is reported.
struct length_at {
  index_array lengths;
  std::int64_t greatest;

  EMBEDBAG_INLINE std::int64_t operator()(std::int64_t bag) const { return clamped(lengths[bag], 0, greatest + 1); }
};

struct narrow_offset {
  length_at length;
  const std::int64_t* sums;
  std::int64_t limit;
  bool must_reach_limit;
  index_array offsets;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const {
    store_index(offsets, index, smaller(sums[index], limit));
    if (index < length.lengths.size && (length.lengths[index] < 0 || sums[index + 1] > limit)) {
      faults.report(
          fault{.kind = fault_kind::bad_length, .position = index, .value = length.lengths[index], .limit = limit});
    }
    if (index == length.lengths.size && must_reach_limit && sums[index] < limit)
      faults.report(fault{.kind = fault_kind::short_lengths, .position = index, .value = sums[index], .limit = limit});
  }
};

/// Writes `lengths.size + 1` offsets. The total must not exceed `limit`.
template <back_end Backend>
status sum_lengths(call<Backend>& work, index_array lengths, std::int64_t limit, bool must_reach_limit,
                   index_array offsets) {
  limit = smaller(limit, INT64_MAX / (lengths.size + 1) - 1);
  auto* const sums = work.template scratch<std::int64_t>(lengths.size + 1);
  const length_at length = {lengths, limit};
  work.primitives.scan(lengths.size, length, sums);
  work.primitives.for_each(lengths.size + 1,
                           narrow_offset{length, sums, limit, must_reach_limit, offsets, work.faults});
  return work.primitives.take_fault();
}

struct check_bag_number {
  index_array numbers;
  std::int64_t bag_count;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t position) const {
    const std::int64_t number = numbers[position];
    if (number < (position > 0 ? larger(numbers[position - 1], 0) : 0) || number >= bag_count) {
      faults.report({.kind = fault_kind::bad_bag_number, .position = position, .value = number, .limit = bag_count});
    }
  }
};

struct find_bag_start {
  index_array numbers;
  index_array offsets;

  EMBEDBAG_INLINE void operator()(std::int64_t bag) const {
    store_index(offsets, bag, partition_point(std::int64_t{0}, numbers.size, [&](std::int64_t position) {
                  return numbers[position] < bag;
                }));
  }
};

inline void require_offset_arrays(const char* name, index_array read, index_array offsets) {
  require(check_array(name, read.data, read.size));
  require(check_array("offsets", offsets.data, offsets.size));
  require(check_apart("offsets", footprint::of(offsets), name, footprint::of(read)));
}

template <back_end Backend>
void sum_all_lengths<Backend>::run(Backend& backend, index_array lengths, index_array offsets) {
  require_offset_arrays("lengths", lengths, offsets);
  if (offsets.size != lengths.size + 1)
    fail(errc::bad_shape,
         {"offsets has ", offsets.size, " values, but ", lengths.size, " lengths need ", lengths.size + 1});
  call work(backend);
  require(sum_lengths(work, lengths, greatest_offset(offsets.type), /*must_reach_limit=*/false, offsets));
}

template <back_end Backend>
void find_bag_starts<Backend>::run(Backend& backend, index_array bag_numbers, index_array offsets) {
  require_offset_arrays("bag_numbers", bag_numbers, offsets);
  if (offsets.size == 0) fail(errc::bad_shape, {"offsets is empty, but must be one longer than the number of bags"});
  if (bag_numbers.size > greatest_offset(offsets.type))
    fail(errc::too_large, {"there are ", bag_numbers.size, " ids, which 32-bit offsets cannot count"});
  call work(backend);
  work.primitives.for_each(bag_numbers.size, check_bag_number{bag_numbers, offsets.size - 1, work.faults});
  work.stop_on_fault();
  work.primitives.for_each(offsets.size, find_bag_start{bag_numbers, offsets});
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
