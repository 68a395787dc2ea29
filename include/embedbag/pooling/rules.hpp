// The shipped poolings. With all of them, an empty bag gives zeros.
#pragma once

#include <embedbag/core/config.hpp>
#include <embedbag/core/math.hpp>
#include <embedbag/pooling/pooling.hpp>

namespace embedbag::inline EMBEDBAG_ABI::pooling {

/// The weighted sum.
struct sum {
  static constexpr combiner combines = combiner::add;
};

/// The weighted sum divided by the sum of the weights.
struct mean {
  static constexpr combiner combines = combiner::add;
  EMBEDBAG_INLINE static double divisor(const bag_totals& bag) { return bag.weights; }
  EMBEDBAG_INLINE static double divisor_slope(const bag_totals& /*bag*/, double /*weight*/) { return 1; }
};

/// The weighted sum divided by the number of unskipped ids.
struct mean_by_count {
  static constexpr combiner combines = combiner::add;
  EMBEDBAG_INLINE static double divisor(const bag_totals& bag) { return bag.count; }
  EMBEDBAG_INLINE static double divisor_slope(const bag_totals& /*bag*/, double /*weight*/) { return 0; }
};

/// The weighted sum divided by the square root of the sum of the squared weights.
struct sqrtn {
  static constexpr combiner combines = combiner::add;
  EMBEDBAG_INLINE static double divisor(const bag_totals& bag) { return detail::square_root(bag.squared_weights); }
  EMBEDBAG_INLINE static double divisor_slope(const bag_totals& bag, double weight) { return weight / divisor(bag); }
};

/// The maximum of each column, or NaN if the column has a NaN. A weighted batch is an error.
struct max {
  static constexpr combiner combines = combiner::max;
};

/// The minimum of each column, or NaN if the column has a NaN. A weighted batch is an error.
struct min {
  static constexpr combiner combines = combiner::min;
};

/// No pooling: one weighted output row for each id, and zeros for a skipped id.
struct none {
  static constexpr combiner combines = combiner::none;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::pooling
