// The poolings that the library ships. Under all of them an empty bag gives zeros.
#pragma once

#include <embedbag/core/config.hpp>
#include <embedbag/pooling/pooling.hpp>

#include <math.h>  // NOLINT(modernize-deprecated-headers): nvcc gives device code the global names only

namespace embedbag::inline EMBEDBAG_ABI::pooling {

/// The weighted sum.
struct sum {
  static constexpr combiner combines = combiner::add;
};

/// The weighted sum over the sum of the weights.
struct mean {
  static constexpr combiner combines = combiner::add;
  EMBEDBAG_INLINE static double divisor(const bag_totals& bag) { return bag.weights; }
  EMBEDBAG_INLINE static double divisor_slope(const bag_totals& /*bag*/, double /*weight*/) { return 1; }
};

/// The weighted sum over the number of ids.
struct mean_by_count {
  static constexpr combiner combines = combiner::add;
  EMBEDBAG_INLINE static double divisor(const bag_totals& bag) { return bag.count; }
  EMBEDBAG_INLINE static double divisor_slope(const bag_totals& /*bag*/, double /*weight*/) { return 0; }
};

/// The weighted sum over the root of the sum of the squared weights.
struct sqrtn {
  static constexpr combiner combines = combiner::add;
  EMBEDBAG_INLINE static double divisor(const bag_totals& bag) { return ::sqrt(bag.squared_weights); }
  EMBEDBAG_INLINE static double divisor_slope(const bag_totals& bag, double weight) { return weight / divisor(bag); }
};

/// Each column's greatest value, or NaN if it has one. Weights are refused.
struct max {
  static constexpr combiner combines = combiner::max;
};

/// Each column's least value, or NaN if it has one. Weights are refused.
struct min {
  static constexpr combiner combines = combiner::min;
};

/// One weighted output row for each id, and zeros for a skipped one.
struct none {
  static constexpr combiner combines = combiner::none;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::pooling
