// Turns a feature's segments into blocks that hold only checked, 64-bit row ids. All that varies with the batch
// ends here, so the kernels that follow need not be compiled for it.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/fault.hpp>
#include <embedbag/simd/dispatch.hpp>

#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::detail {

/// Whole segments, or a piece of one that is too long for a block.
struct staged_block {
  std::int64_t first_segment;
  int segments;
  bool resumes;       // earlier pieces of its segment have been folded
  bool finishes;      // no pieces follow
  bool has_no_pairs;  // no segment has more than one id
  const float* weights;
  /// After the last segment's come some ids to prefetch.
  const any_int64* ids;
  std::uintptr_t next_ids;  // the address of those that the next block will check
  int bounds[host_tuning::block_segments + 1];
};

/// Calls function(data), typed as the array is.
template <class Function>
bool visit_indices(const index_array& array, const Function& function) {
  if (array.type == index_type::int64) return function(static_cast<const any_int64*>(array.data));
  if (array.type == index_type::int32) return function(static_cast<const std::int32_t*>(array.data));
  return function(static_cast<const std::uint32_t*>(array.data));
}

/// Says whether all of some ids are rows, and copies them if they have 32 bits.
template <class Id>
struct widen_ids {
  static constexpr bool copies = sizeof(Id) == 4;

  const Id* from;
  std::int64_t* to;
  int count;
  std::int64_t rows;

  template <simd::team Team>
  EMBEDBAG_INLINE bool operator()(Team /*team*/) const {
    using words = vector_of<std::uint64_t, 4>;
    const std::uint64_t last_row = static_cast<std::uint64_t>(rows) - 1;
    words signs = {};
    std::int64_t index = 0;
    while (index + 16 <= count) {
      EMBEDBAG_UNROLL
      for (int turn = 0; turn < 4; ++turn, index += 4) {
        vector_of<std::conditional_t<copies, Id, std::uint64_t>, 4> given;
        std::memcpy(&given, from + index, sizeof(given));
        const words four = __builtin_convertvector(given, words);
        if constexpr (copies) std::memcpy(to + index, &four, sizeof(four));
        signs |= four | (last_row - four);
      }
    }
    std::uint64_t sign = signs[0] | signs[1] | signs[2] | signs[3];
    for (; index < count; ++index) {
      const std::int64_t id = read_as<Id>(from + index);
      if constexpr (copies) to[index] = id;
      sign |= static_cast<std::uint64_t>(id) | (last_row - static_cast<std::uint64_t>(id));
    }
    return sign >> 63U == 0;
  }
};

class bag_stager {
 public:
  /// Bad ids are reported or counted only if `reports`, since wide rows may take several passes.
  bag_stager(isa set, const feature_base& feature, range segments, int lookahead, fault_reporter faults, bool reports)
      : set_(set),
        feature_(feature),
        segments_(segments),
        position_(feature.bound(segments.begin)),
        lookahead_(lookahead),
        faults_(faults),
        reports_(reports) {}

  /// The next block of at most `most_segments`, or null at the end or at a bad offset.
  const staged_block* next(int most_segments) {
    block_.resumes = position_ < long_segment_end_;
    block_.first_segment = segments_.begin;
    if (!block_.resumes && !cut_segments(most_segments)) return nullptr;
    block_.finishes = true;
    if (position_ < long_segment_end_) {
      block_.segments = 1;
      block_.bounds[1] = static_cast<int>(smaller<std::int64_t>(long_segment_end_ - position_, host_tuning::block_ids));
      block_.finishes = position_ + block_.bounds[1] == long_segment_end_;
    }
    const int count = block_.bounds[block_.segments];
    stage_ids(count);
    position_ += count;
    if (block_.finishes) segments_.begin += block_.segments;
    return &block_;
  }

 private:
  bool cut_segments(int most_segments) {
    std::int64_t most = smaller<std::int64_t>(segments_.size(), most_segments);
    if (most == 0) return false;
    if (position_ < 0 || position_ > feature_.bags.ids.size) return feature_.check_bag(segments_.begin, faults_);

    const bag_arrays& bags = feature_.bags;
    const std::int64_t first = bags.first + segments_.begin;
    if (feature_.form == segment_form::per_bag && !bags.fixed && first + most < bags.offsets.size) {
      return visit_indices(bags.offsets, [&](const auto* offsets) {
        return cut_at(most, [ends = offsets + first + 1](std::int64_t index) { return std::int64_t{ends[index]}; });
      });
    }
    if (feature_.form == segment_form::per_bag && bags.fixed) {
      return cut_at(
          most, [start = position_, length = bags.length](std::int64_t index) { return start + (index + 1) * length; });
    }
    if (feature_.form == segment_form::per_slot) {
      // A block's results must lie evenly apart.
      most = smaller(most, feature_.max_length - segments_.begin % feature_.max_length);
    } else if (feature_.form != segment_form::per_bag && feature_.bound(segments_.begin + most) == position_ + most) {
      return cut_at(most, [start = position_](std::int64_t index) { return start + index + 1; });
    }
    return cut_at(most, [&](std::int64_t index) { return feature_.bound(segments_.begin + index + 1); });
  }

  template <class EndOf>
  bool cut_at(std::int64_t most, const EndOf& end_of) {
    // Unsigned, so that an offset that goes back looks too far ahead.
    const auto start = static_cast<std::uint64_t>(position_);
    const auto room = static_cast<std::uint64_t>(smaller(feature_.bags.ids.size - position_, host_tuning::block_ids));
    const auto longest = static_cast<std::uint64_t>(smaller(feature_.max_length, host_tuning::block_ids));
    std::uint64_t begin = 0;
    std::uint64_t length_bits = 0;
    std::int64_t count = 0;
    for (; count < most; ++count) {
      const std::uint64_t end = static_cast<std::uint64_t>(end_of(count)) - start;
      if (end > room || end - begin > longest) break;
      block_.bounds[count + 1] = static_cast<int>(end);
      length_bits |= end - begin;
      begin = end;
    }
    block_.bounds[0] = 0;
    block_.segments = static_cast<int>(count);
    block_.has_no_pairs = count > 0 && length_bits <= 1;
    if (count > 0) return true;
    long_segment_end_ = end_of(0);
    if (feature_.check_bag(segments_.begin, faults_)) return true;
    // A later offset may be bad too, which counts for more than a long bag.
    while (++segments_.begin < segments_.end) feature_.check_bag(segments_.begin, faults_);
    return false;
  }

  void stage_ids(int count) {
    const bag_arrays& bags = feature_.bags;
    const int ahead = static_cast<int>(smaller<std::int64_t>(bags.ids.size - position_, count + lookahead_));
    block_.weights = bags.weighted ? bags.weights + position_ : ones.data();
    int staged = ahead;
    block_.ids = ids_;
    const bool lies_in_batch = visit_indices(bags.ids, [&]<class Id>(const Id* all) {
      const Id* const ids = all + position_;
      block_.next_ids = reinterpret_cast<std::uintptr_t>(ids + ahead);
      if (bags.padded || !run_kernel<bool>(set_, widen_ids<Id>{ids, ids_, ahead, feature_.rows})) {
        staged = keep_rows(ids, count, ahead);
      } else if constexpr (!widen_ids<Id>::copies) {
        if (ahead == count + lookahead_) return true;
        for (int index = 0; index < ahead; ++index) ids_[index] = read_as<std::int64_t>(ids + index);
      }
      return false;
    });
    if (lies_in_batch) {
      block_.ids = static_cast<const any_int64*>(bags.ids.data) + position_;
    } else {
      for (; staged < block_.bounds[block_.segments] + lookahead_; ++staged) ids_[staged] = 0;
    }
  }

  /// Stages only the ids that are rows, and moves the bounds to match.
  template <class Id>
  int keep_rows(const Id* ids, int count, int ahead) {
    const row_test is_row = feature_.test_for_rows();
    int kept_before[host_tuning::block_ids + host_tuning::lookahead_ids + 1];
    int kept = 0;
    int padding = 0;
    for (int index = 0; index < ahead; ++index) {
      const std::int64_t id = ids[index];
      kept_before[index] = kept;
      ids_[kept] = id;
      kept += static_cast<int>(is_row(id));
      padding += static_cast<int>(id == is_row.padding_id);
    }
    const bool any_bad = kept + (feature_.bags.padded ? padding : 0) < ahead;
    kept_before[ahead] = kept;
    if (kept_before[count] == count) return kept;

    for (int index = 0; any_bad && reports_ && index < count; ++index) {
      if (!feature_.is_row(ids[index])) feature_.reject(position_ + index, ids[index], faults_);
    }
    if (feature_.bags.weighted) {
      for (int index = 0; index < count; ++index) weights_[kept_before[index]] = block_.weights[index];
      block_.weights = weights_;
    }
    for (int segment = 1; segment <= block_.segments; ++segment)
      block_.bounds[segment] = kept_before[block_.bounds[segment]];
    return kept;
  }

  static constexpr auto ones = [] {
    std::array<float, host_tuning::block_ids> all{};
    for (float& weight : all) weight = 1;
    return all;
  }();

  isa set_;
  const feature_base& feature_;
  range segments_;
  std::int64_t position_;
  std::int64_t long_segment_end_ = position_;
  int lookahead_;
  fault_reporter faults_;
  bool reports_;
  staged_block block_;
  std::int64_t ids_[host_tuning::block_ids + host_tuning::lookahead_ids];
  float weights_[host_tuning::block_ids];
};

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
