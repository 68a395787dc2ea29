// One task's share of a feature's lookup.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/bag_checks.hpp>
#include <embedbag/backend/host/block_pooler.hpp>
#include <embedbag/backend/host/tasks.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The order of a bag's additions is fixed, so threads can split a bag only by columns. A bag with more than one
/// thread's share of the work is cut into strips of whole cache lines. Each strip goes to the task whose share contains
/// its start.
class long_bag {
 public:
  long_bag(const feature_base& feature, std::int64_t segment, const feature_share& share, int column_bits) {
    if (segment < 0 || share.work_of_a_thread == 0 || column_bits == 0) return;
    work_ = {work_before(feature, segment, true), work_before(feature, segment + 1, true)};
    line_columns_ = 8 * std::int64_t{cache_line_bytes} / column_bits;
    lines_ = feature.dim / line_columns_;
    strips_ = clamped((work_.size() + share.work_of_a_thread / 2) / share.work_of_a_thread, 1, larger(lines_, 1));
  }

  std::int64_t strips() const { return strips_; }
  std::int64_t work_before_strip(std::int64_t strip) const {
    return work_.begin + even_share(work_.size(), strip, strips_).begin;
  }

  range columns_of(std::int64_t strip, std::int64_t dim) const {
    const range lines = even_share(lines_, strip, strips_);
    return {lines.begin * line_columns_, strip + 1 < strips_ ? lines.end * line_columns_ : dim};
  }

 private:
  range work_;
  std::int64_t line_columns_ = 0;
  std::int64_t lines_ = 0;
  std::int64_t strips_ = 1;
};

inline void pool_share(isa set, const any_feature& feature, const host_pooler& pooler, const feature_share& share,
                       fault_reporter faults) {
  const pool_policies policies = pooler.policies(set, feature.table, feature.pooling.combines);
  const auto pool_columns = [&](range columns, range segments) EMBEDBAG_APART {
    const row_slice rows = row_slice::of(feature.table).part(columns, policies.column_bits);
    if (segments.size() > 0) block_pooler(set, feature, rows, pooler, policies).pool(segments, faults);
  };
  // The kernel checks only the offsets that it uses as segment bounds.
  if (share.work.begin <= 0 && (feature.form != segment_form::per_bag || feature.max_length != any_length ||
                                feature.segments == 0 || feature.bags.leaves_ids_over())) {
    check_all_bags(feature, faults);
  }
  range whole = share.segments;
  // Only the bag before this share, and the last bag in it, can extend into another share.
  for (std::int64_t segment = whole.begin - 1;
       !saves_code && share.work_of_a_thread > 0 && segment < share.segments.end;
       segment = larger(segment + 1, share.segments.end - 1)) {
    const long_bag bag(feature, segment, share, policies.column_bits);
    if (bag.strips() == 1) continue;
    const bool is_own = segment >= whole.begin;
    if (is_own) --whole.end;
    for (std::int64_t strip = 0; strip < bag.strips(); ++strip) {
      const std::int64_t start = bag.work_before_strip(strip);
      if (strip == 0 ? !is_own : start < share.work.begin || start >= share.work.end) continue;
      pool_columns(bag.columns_of(strip, feature.dim), {segment, segment + 1});
    }
  }
  pool_columns({0, feature.dim}, whole);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
