// The lookup of some segments on one thread: stage a block, fold it, then divide and narrow the results.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/bag_stager.hpp>
#include <embedbag/backend/host/pool_kernel.hpp>
#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/layout/table.hpp>
#include <embedbag/simd/dispatch.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::detail {

/// The parts of a lookup that depend on its policies, so that the rest is compiled once.
template <std::floating_point T>
struct pool_policies {
  const void* table;
  const void* pooling;
  void (*fold)(isa, const void* table, const fold_job&);
  T (*divisor)(const void* pooling, const bag_totals&);  // null for a plain sum
  std::int64_t row_bytes;
  element_kind narrow_kind;  // that `fold` can write
};

template <std::floating_point T>
struct finish_kernel {
  fold_job job;
  const T* divisors;  // or null
  any_matrix results;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    results.visit<T>([&](auto* first_result) EMBEDBAG_LAMBDA {
      for (int segment = 0; segment < job.block->segments; ++segment) {
        const T divisor = divisors != nullptr ? divisors[segment] : 1;
        if (divisor == 1 && results.kind == kind_of<T>) continue;
        team.template for_columns<T>(job.columns.size(), [&](auto at) EMBEDBAG_LAMBDA {
          at.store(first_result + segment * results.stride,
                   divided(at.load(static_cast<const T*>(job.folds) + segment * job.stride), divisor));
        });
      }
    });
  }
};

inline int lookahead_for(const feature_base& feature, std::int64_t row_bytes) {
  const bool is_alone = feature.site.index < 0;
  const std::int64_t cached = is_alone ? host_tuning::cached_table_bytes : host_tuning::cached_feature_bytes;
  if (host_tuning::lookahead_ids == 0 || feature.dim == 0 || feature.rows * row_bytes <= cached) return 0;
  return static_cast<int>(clamped(host_tuning::lookahead_bytes / row_bytes, 2, host_tuning::lookahead_ids));
}

/// Whether the results are too large to stay in the caches, and each is whole cache lines.
inline bool is_worth_streaming(const any_matrix& results, std::int64_t dim) {
  const std::int64_t bytes = results.element_bytes();
  if (results.rows * results.stride * bytes < host_tuning::streamed_output_bytes) return false;
  const auto alignment =
      reinterpret_cast<std::uintptr_t>(results.data) | static_cast<std::uintptr_t>((dim | results.stride) * bytes);
  return alignment % cache_line_bytes == 0;
}

template <std::floating_point T>
class segment_pooler {
 public:
  segment_pooler(isa set, const feature_base& feature, const pool_policies<T>& policies)
      : set_(set),
        feature_(feature),
        policies_(policies),
        is_wide_(feature.matrix.kind == kind_of<T>),
        writes_final_(policies.divisor == nullptr && (is_wide_ || feature.matrix.kind == policies.narrow_kind)),
        may_stream_(writes_final_ && is_worth_streaming(feature.matrix, feature.dim)),
        window_(is_wide_ ? feature.dim : smaller(feature.dim, wide_count)) {}

  void pool(range segments, fault_reporter faults) {
    const auto most_segments = static_cast<int>(
        is_wide_ || writes_final_ ? host_tuning::block_segments
                                  : smaller(wide_count / larger(window_, 1), host_tuning::block_segments));
    const int lookahead = lookahead_for(feature_, policies_.row_bytes);
    std::int64_t column = 0;
    do {
      fold_job job = {.columns = {column, smaller(column + window_, feature_.dim)}, .lookahead = lookahead};
      bag_stager stager(set_, feature_, segments, lookahead > 0 ? host_tuning::lookahead_ids : 0, faults, column == 0);
      for (; (job.block = stager.next(most_segments)) != nullptr; job.is_first = false) pool_block(job);
      column += window_;
    } while (column < feature_.dim);
  }

 private:
  static constexpr std::int64_t wide_count = host_tuning::block_sum_bytes / sizeof(T);

  void pool_block(fold_job& job) {
    const staged_block& block = *job.block;
    any_matrix results = {.stride = feature_.form == segment_form::per_slot ? feature_.dim : feature_.matrix.stride,
                          .kind = feature_.matrix.kind};
    results.data = static_cast<char*>(feature_.matrix.data) +
                   (feature_.result_offset(block.first_segment) + job.columns.begin) * results.element_bytes();
    const bool is_final = writes_final_ && block.finishes && !block.resumes;
    const bool in_place = is_wide_ || is_final;
    job.folds = in_place ? results.data : wide_;
    job.stride = in_place ? results.stride : window_;
    job.narrows = is_final && !is_wide_;
    job.streams = is_final && may_stream_;
    if (feature_.dim > 0) policies_.fold(set_, policies_.table, job);

    const bool divides = policies_.divisor != nullptr;
    if (divides) find_divisors(block);
    if (block.finishes && (divides || !in_place)) {
      run_kernel(set_, finish_kernel<T>{job, divides ? divisors_ : nullptr, results});
    }
  }

  void find_divisors(const staged_block& block) {
    for (int segment = 0; segment < block.segments; ++segment) {
      const int begin = block.bounds[segment];
      const int end = block.bounds[segment + 1];
      bag_totals sums = block.resumes ? totals_ : bag_totals{};
      if (feature_.bags.weighted) {
        for (int index = begin; index < end; ++index) sums.add(block.weights[index]);
      } else {
        sums = bag_totals::unweighted(static_cast<std::int64_t>(sums.count) + end - begin);
      }
      totals_ = sums;
      divisors_[segment] = policies_.divisor(policies_.pooling, sums);
    }
  }

  // Narrow results that are not final are folded here first, a window of columns at a time.
  alignas(cache_line_bytes) T wide_[wide_count];
  T divisors_[host_tuning::block_segments];
  bag_totals totals_;  // of a long segment's pieces so far
  isa set_;
  const feature_base& feature_;
  const pool_policies<T>& policies_;
  bool is_wide_;
  bool writes_final_;
  bool may_stream_;
  std::int64_t window_;
};

/// Makes the kernel where it runs. Copying a job that has just been written would wait for those stores.
template <class Table, combiner Kind>
struct fold_launcher {
  const fold_job* job;
  const Table* table;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    fold_kernel<Table, Kind>{*job, *table}(team);
  }
};

template <class Table, combiner Kind>
void fold_block(isa set, const void* table, const fold_job& job) {
  run_kernel(set, fold_launcher<Table, Kind>{&job, static_cast<const Table*>(table)});
}

template <class Table, pooling_rule Pooling>
void pool_segments(isa set, const feature<Table, Pooling>& feature, range segments, fault_reporter faults) {
  using value = typename Table::value_type;
  with_chosen_layout(feature.table, [&]<class Chosen>(const Chosen& table) {
    pool_policies<value> policies = {&table,  &feature.pooling,  nullptr,
                                     nullptr, table.row_bytes(), kind_of<narrow_result<typename Chosen::layout_type>>};
    with_combiner(feature.pooling, [&](auto kind) { policies.fold = fold_block<Chosen, kind>; });
    if (needs_divisor(feature.pooling)) {
      policies.divisor = [](const void* pooling, const bag_totals& totals) {
        return divisor_of<value>(*static_cast<const Pooling*>(pooling), totals);
      };
    }
    segment_pooler<value>(set, feature, policies).pool(segments, faults);
  });
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
