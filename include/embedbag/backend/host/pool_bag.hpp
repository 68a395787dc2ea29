// The lookup of a single bag, as in online serving. Cutting so little work into blocks would take longer than doing it.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/pool_tiles.hpp>
#include <embedbag/backend/host/tuning.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct bag_divisor {
  host_pooler pooler;
  pooling::any rule;
};

/// For a bag that needs a divisor, several tiles or prefetching.
EMBEDBAG_APART inline void pool_bag_in_steps(const pool_kernels& kernels, int column_bits, pool_loop loop,
                                             const bag_divisor* divides, tile_job& job) {
  alignas(double) char divisor[sizeof(double)];
  if (divides != nullptr) {
    divides->pooler.find_divisors(divides->rule, job, divisor);
    job.divisors = divisor;
    job.stores_sums = false;
  }
  if (!stays_cached(job.rows, /*is_alone=*/true)) {
    job.lookahead = job.rows.lookahead();
    job.prefetching_end = clamped(job.bounds[1], 0, job.ids.size) - job.lookahead;
    loop = larger(loop, pool_loop::prefetching);
  }
  pool_tiles(kernels, loop, column_bits, job);
  job.divisors = nullptr;  // do not leave a pointer to the local
}

/// Pools the ids at `positions`, which may be unchecked. The table must have at least one column. Returns false on bad
/// input, without reporting it.
inline bool pool_bag(const pool_policies& policies, const any_rows& table, const bag_divisor* divides,
                     const bag_arrays& bags, range positions, void* result, element_kind result_kind) {
  const std::int64_t bounds[] = {positions.begin, positions.end};
  tile_job job = job_for(bags, result_kind, policies.sum_kind);
  job.rows = row_slice::of(table);
  if (policies.column_bits > 0) job.rows.table = nullptr;  // so that it need not be kept in memory
  job.bounds = bounds;
  job.last_bound = bounds + 1;
  job.results = static_cast<char*>(result);
  job.result_pitch = 0;
  const bool plain = has_plain_sums(job, policies.sum_kind, policies.plain_narrow_kind) && has_plain_ids(job);
  const pool_loop loop = plain ? pool_loop::cached : pool_loop::general;
  const auto& kernels = (*policies.kernels)[loop];
  const int packs = kernels.packs_of_whole_row(table.dim, column_granule(policies.column_bits));
  if (packs < 0 || divides != nullptr || positions.end > host_tuning::lookahead_ids) {
    pool_bag_in_steps(*policies.kernels, policies.column_bits, loop, divides, job);
  } else {
    kernels.by_packs[packs](job);
  }
  return !job.met_bad_input;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
