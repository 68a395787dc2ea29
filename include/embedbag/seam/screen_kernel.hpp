// Keeps values that are not finite out of a step. It checks the gradient and the weights, which are small and about to
// be read anyway, and not the rows.
#pragma once

#include <embedbag/seam/gradient_kernels.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

EMBEDBAG_INLINE fault non_finite_gradient_of(const fault_site& site, const row_names& names, std::int64_t row) {
  return {fault_kind::non_finite_gradient, site, row, names(row), names.are_keys() ? 1 : 0};
}

/// Reports the rows that such a value would reach.
template <std::floating_point T>
struct find_non_finite {
  fault_reporter faults;
  /// If this is given, it is set for any such value in a bag with ids, and nothing is reported.
  std::uint32_t* flag = nullptr;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, const any_feature& feature, std::int64_t segment) const {
    const range span = feature.positions(segment);
    if (span.size() == 0 || feature.first_stacked_row == skipped || faults.any_before(fault_kind::non_finite_gradient))
      return;
    // `0 * x` is zero if x is finite, and NaN otherwise.
    simd::team_pack<Team, T> zeros(0);
    feature.matrix.visit<T>([&](const auto* values) EMBEDBAG_LAMBDA {
      const auto* const gradient = values + feature.result_offset(segment);
      team.template for_columns<T>(feature.dim,
                                   [&](auto at) EMBEDBAG_LAMBDA { zeros = fma(at.load(gradient), 0, zeros); });
    });
    const bool has_finite_gradient = simd::fold(team, zeros) == 0;
    if (has_finite_gradient && !feature.bags.weighted) return;
    EMBEDBAG_NO_UNROLL
    for (std::int64_t position = span.begin + team.rank(); position < span.end; position += team.size()) {
      if (has_finite_gradient && is_finite(feature.bags.weights[position])) continue;
      if (flag != nullptr) return store_shared(*flag, 1U);
      const std::int64_t id = feature.bags.ids[position];
      if (feature.is_row(id) && id >= std::int64_t{feature.has_default_row})
        faults.report(non_finite_gradient_of(feature.site, feature.names, id));
    }
  }
};

/// Flags a matrix that has NaN, or a value so large that a sum of its products with weights might overflow.
template <std::floating_point T>
struct flag_large_values {
  any_matrix values;
  std::int64_t end;  // of the last row, which may be short, in elements
  std::uint32_t* flag;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t row) const {
    using pack = simd::team_pack<Team, T>;
    constexpr int chains = 4;
    const std::int64_t count = smaller(values.cols, end - row * values.stride);
    // Starting from 1 avoids subnormal sums, which are slow.
    pack squares[chains] = {1, 1, 1, 1};
    values.visit<T>([&](const auto* all) EMBEDBAG_LAMBDA {
      const auto* next = all + row * values.stride;
      for (std::int64_t left = count / (chains * pack::width); left > 0; --left) {
        EMBEDBAG_UNROLL
        for (int chain = 0; chain < chains; ++chain, next += pack::width) {
          const pack some = pack::load(next, simd::all_lanes{});
          squares[chain] = fma(some, some, squares[chain]);
        }
      }
      team.template for_columns<T>(count % (chains * pack::width), [&](auto at) EMBEDBAG_LAMBDA {
        squares[0] = fma(at.load(next), at.load(next), squares[0]);
      });
    });
    if (!(simd::fold(team, (squares[0] + squares[1]) + (squares[2] + squares[3])) < 0x1p90F)) store_shared(*flag, 1U);
  }
};

template <back_end Backend, std::floating_point T>
struct screen_gradients {
  /// Reports a fault if need be. Returns false only if no sum of the gradients can overflow.
  static bool run(call<Backend>& work, const placed_features& placed) { return screen(work, placed.features, nullptr); }

  /// The same, with the `flag` of find_non_finite.
  static bool screen(call<Backend>& work, const shared_list<any_feature>& features, std::uint32_t* flag) {
    // The host first makes a much faster pass, which ignores the bags.
    if constexpr (is_synchronous<Backend>) {
      if (!has_large_values(work, features)) return may_divide_by_little(features);
    }
    work.primitives.for_each_segment_row(features, find_non_finite<T>{work.faults, flag});
    return true;
  }

 private:
  static bool has_large_values(call<Backend>& work, const shared_list<any_feature>& features) {
    std::uint32_t flag = 0;
    for (std::int64_t index = 0; index < features.size(); ++index) {
      const bag_arrays& bags = features[index].bags;
      if (!bags.weighted || features[index].shares_ids) continue;
      scan<float>(work, {const_cast<float*>(bags.weights), 1, bags.weight_count, bags.weight_count}, flag);
    }
    for (std::int64_t index = 0; index < features.size();) {
      any_matrix joined = features[index].matrix;
      while (++index < features.size() && adjoin(joined, features[index].matrix))
        joined.cols += features[index].matrix.cols;
      scan<T>(work, joined, flag);
    }
    return flag != 0;
  }

  static bool adjoin(const any_matrix& left, const any_matrix& right) {
    return left.rows == right.rows && left.stride == right.stride &&
           footprint::of(left).address() + footprint::of(left).bytes(left.cols) == footprint::of(right).address();
  }

  template <std::floating_point Value>
  static void scan(call<Backend>& work, any_matrix values, std::uint32_t& flag) {
    if (values.rows == 0 || values.cols == 0) return;
    const std::int64_t end = (values.rows - 1) * values.stride + values.cols;
    if (values.cols == values.stride) {
      constexpr std::int64_t block = 4096;
      values = {values.data, ceil_div(end, block), block, block, values.kind};
    }
    // A value costs about a quarter of what it does in a lookup.
    work.primitives.for_each_row(values.rows, values.cols / 4, flag_large_values<Value>{values, end, &flag});
  }

  /// Weights that nearly cancel, or a pooling of the user's, can make a divisor as small as they like.
  static bool may_divide_by_little(const shared_list<any_feature>& features) {
    for (std::int64_t index = 0; index < features.size(); ++index) {
      const any_divisor& divisor = internals(features[index].pooling);
      if (divisor.kind == divided_as::own || (divisor.kind == divided_as::mean && features[index].bags.weighted))
        return true;
    }
    return false;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
