#pragma once

#include <embedbag/optimizer/rule.hpp>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

/// Follow the regularised leader: n' = n + g²; z += g - x (sqrt(n') - sqrt(n)) / lr;
/// x = (clamp(z, -l1, l1) - z) / ((sqrt(n') + beta) / lr + 2 l2)
struct ftrl_rule {
  double learning_rate = 0.01;
  double l1 = 0;
  double l2 = 0;
  double beta = 0;
  double initial_accumulator = 0.1;

  static constexpr const char* name = "ftrl";
  static constexpr int column_states = 2;

  EMBEDBAG_API double initial_state(int which) const { return which == 0 ? initial_accumulator : 0; }

  EMBEDBAG_API void check() const {
    detail::require_above_zero("learning_rate", learning_rate);
    detail::require_at_least_zero("l1", l1);
    detail::require_at_least_zero("l2", l2);
    detail::require_at_least_zero("beta", beta);
    detail::require_at_least_zero("initial_accumulator", initial_accumulator);
  }

  template <simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& n, Pack& z) const {
    const Pack old_root = sqrt(n);
    n = fma(g, g, n);
    const Pack root = sqrt(n);
    z = z + g - x * (root - old_root) / learning_rate;
    const Pack excess = minimum(maximum(z, -l1), l1) - z;
    // With no accumulator and no gradient yet, the quotient would be 0 / 0.
    x = if_equal(excess, 0, excess, excess / ((root + beta) / learning_rate + 2 * l2));
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
