// The arguments of one call of the lookup kernel, and which of its loops can run them.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/row_slice.hpp>
#include <embedbag/backend/host/tile_kernels.hpp>
#include <embedbag/layout/floating.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A narrow row takes so few instructions that every extra test is measurable. So the first two loops, the plain ones,
/// take only 64-bit ids with no weights and no padding row. They write only the sums' own type or the table's
/// plain_narrow_result.
enum class pool_loop : std::uint8_t { cached, prefetching, general };

template <row_layout Layout>
using plain_narrow_result =
    std::conditional_t<std::same_as<typename Layout::value_type, double>, double,
                       std::conditional_t<std::same_as<Layout, layout::bf16>, bfloat16, float16>>;

struct tile_job {
  row_slice rows;
  index_array ids;
  const float* weights;     // or null
  std::int64_t padding_id;  // `skipped` unless `padded`
  const any_int64* bounds;  // positions in the ids, one more than there are segments; unchecked
  const any_int64* last_bound;
  std::int64_t lookahead;
  std::int64_t prefetching_end;  // positions before this one prefetch the row `lookahead` ids later
  const void* divisors;          // one for each segment, or null
  char* results;                 // the first segment's result, at the first column of `rows`
  std::int64_t result_pitch;
  element_kind result_kind;
  bool stores_sums;  // the sums are stored as they are, with no divisor and no narrowing
  bool prefetches_results;
  bool padded;
  bad_id on_bad_id;
  /// Set by the kernel at a bad offset, where it stops, and at a bad id, which it skips.
  bool met_bad_input;
  /// Set by the kernel when it stops at a bag of more than `chunk_ids` ids: the bag's place in `bounds`.
  const any_int64* long_bag;
  std::int64_t chunk_ids;
};

/// Returns a job that sums a batch's rows. The caller must still set its rows, bounds and results.
inline tile_job job_for(const bag_arrays& bags, element_kind result_kind, element_kind sum_kind) {
  tile_job job;
  job.ids = bags.ids;
  job.weights = bags.weighted ? bags.weights : nullptr;
  job.padding_id = bags.padded ? bags.padding_id : skipped;
  job.lookahead = job.prefetching_end = 0;
  job.divisors = nullptr;
  job.result_kind = result_kind;
  job.stores_sums = result_kind == sum_kind;
  job.prefetches_results = false;
  job.padded = bags.padded;
  job.on_bad_id = bags.on_bad_id;
  job.met_bad_input = false;
  job.long_bag = nullptr;
  return job;
}

/// The plain loops can run a job that passes both this test and has_plain_ids().
inline bool has_plain_sums(const tile_job& job, element_kind sum_kind, element_kind narrow_kind) {
  return job.weights == nullptr && (job.result_kind == sum_kind || job.result_kind == narrow_kind);
}

inline bool has_plain_ids(const tile_job& job) {
  return job.ids.type == index_type::int64 && (job.padding_id < 0 || job.padding_id >= job.rows.rows);
}

/// Fills in the divisors of a job's segments, up to the first bad offset. `divisors` is an array of T.
template <std::floating_point T>
struct find_divisors {
  static void run(const pooling::any& shared, const tile_job& job, void* divisors) {
    const pooling::any rule = shared;
    const bag_arrays bags = {.ids = job.ids,
                             .offsets = {},
                             .weights = job.weights,
                             .weighted = job.weights != nullptr,
                             .padded = job.padded,
                             .on_bad_id = job.on_bad_id};
    const row_test is_row = {job.rows.rows, job.padding_id};
    for (std::int64_t segment = 0; segment < job.last_bound - job.bounds; ++segment) {
      const range span = {job.bounds[segment], job.bounds[segment + 1]};
      if (span.begin < 0 || span.end < span.begin || span.end > bags.ids.size) return;
      static_cast<T*>(divisors)[segment] = divisor_of<T>(rule, totals_of(bags, span, is_row));
    }
  }
};

/// The kernels of one layout and combiner on one instruction set, by pool_loop.
struct pool_kernels {
  tile_kernels<void(tile_job&)> by_loop[3];
  bool has_plain_loops;

  const auto& operator[](pool_loop loop) const { return by_loop[static_cast<int>(loop)]; }
};

/// The kernels of one table and combiner, and what the code around them must know of the layout.
struct pool_policies {
  const pool_kernels* kernels;
  int column_bits;
  element_kind sum_kind;
  element_kind plain_narrow_kind;
};

/// The parts of a lookup that depend on its layout and its pooling, so that the rest is compiled once.
struct host_pooler {
  pool_policies (*policies)(isa, const any_rows&, combiner);
  /// Null if the pooling's type shows that it is a plain sum.
  void (*find_divisors)(const pooling::any&, const tile_job&, void* divisors);
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
