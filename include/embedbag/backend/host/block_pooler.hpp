// Looks up some segments on one thread: chooses the kernel's loop, and prepares inputs that it cannot read in place.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/bag_checks.hpp>
#include <embedbag/backend/host/pool_tiles.hpp>
#include <embedbag/backend/host/segment_blocks.hpp>
#include <embedbag/backend/host/staged_ids.hpp>
#include <embedbag/backend/host/tuning.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Pools segments a block at a time. It handles what a single kernel call cannot: several tiles, divisors, prefetching,
/// and ids or offsets of other types.
class block_pooler {
 public:
  block_pooler(isa set, const any_feature& feature, const row_slice& rows, const host_pooler& pooler,
               const pool_policies& policies)
      : set_(set),
        feature_(feature),
        pooler_(pooler),
        policies_(policies),
        job_(job_for(feature.bags, feature.matrix.kind, policies.sum_kind)) {
    job_.rows = rows;
    job_.result_pitch = result_stride(feature) * feature.matrix.element_bytes();
    if (needs_divisor(feature.pooling)) {
      job_.divisors = divisors_;
      job_.stores_sums = false;
    }
  }

  void pool(range segments, fault_reporter faults) {
    const bool reports = job_.rows.first_column == 0;
    if (feature_.dim == 0) return void(report_bad_input(feature_, segments, faults));
    const range ids = {feature_.positions(segments.begin).begin, feature_.positions(segments.end - 1).end};
    choose_loop(ids);
    const std::int64_t most = block_segments(segments.size(), ids.size());
    while (segments.size() > 0) {
      const segment_block block = cutter_.first_block(feature_, segments, most);
      job_.met_bad_input = false;
      pool_block(block);
      if (job_.met_bad_input && reports && !report_bad_input(feature_, block.segments, faults)) return;
      segments.begin = block.segments.end;
    }
  }

 private:
  std::int64_t block_segments(std::int64_t segments, std::int64_t ids) const {
    // Switch tiles after a few ids, while the cache lines that they share are still cached.
    const bool has_tiles =
        (*policies_.kernels)[loop_].packs_of_whole_row(job_.rows.width, column_granule(policies_.column_bits)) < 0;
    if (!has_tiles && !stages_ids_) return host_tuning::block_segments;
    const std::int64_t block_ids = has_tiles ? host_tuning::turn_ids : host_tuning::staged_ids / 2;
    return clamped(block_ids * segments / larger(ids, 1), 1, host_tuning::block_segments);
  }

  void choose_loop(range ids) {
    const bool prefetches_rows = !stays_cached(job_.rows, feature_.site.index < 0);
    job_.prefetches_results =
        prefetches_rows || feature_.segments * job_.result_pitch > host_tuning::cached_result_bytes;
    loop_ = job_.prefetches_results ? pool_loop::prefetching : pool_loop::cached;
    const bool is_plain_sum =
        policies_.kernels->has_plain_loops && has_plain_sums(job_, policies_.sum_kind, policies_.plain_narrow_kind);
    stages_ids_ = is_plain_sum && id_stager::is_needed(job_, policies_.column_bits);
    if (!stages_ids_ && !(is_plain_sum && has_plain_ids(job_))) loop_ = pool_loop::general;
    if (!prefetches_rows) return;
    job_.lookahead = job_.rows.lookahead();
    job_.prefetching_end = ids.end - job_.lookahead;
    if (policies_.column_bits > 0) prefetch_first_rows(job_.rows, job_.ids, ids);
  }

  void pool_block(const segment_block& block) {
    job_.bounds = block.bounds;
    job_.last_bound = block.bounds + block.segments.size();
    job_.results =
        static_cast<char*>(feature_.matrix.data) +
        (feature_.result_offset(block.segments.begin) + job_.rows.first_column) * feature_.matrix.element_bytes();
    if (job_.divisors != nullptr) pooler_.find_divisors(feature_.pooling, job_, divisors_);
    const pool_loop loop =
        !stages_ids_ || stager_.stage(set_, job_, policies_.column_bits) ? loop_ : pool_loop::general;
    pool_tiles(*policies_.kernels, loop, policies_.column_bits, job_);
    job_.ids = feature_.bags.ids;
    job_.rows.rows = feature_.rows;
  }

  isa set_;
  const any_feature& feature_;
  const host_pooler& pooler_;
  const pool_policies& policies_;
  tile_job job_;
  pool_loop loop_ = pool_loop::general;
  bool stages_ids_ = false;
  segment_cutter cutter_;
  alignas(double) char divisors_[host_tuning::block_segments * sizeof(double)];
  id_stager stager_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
