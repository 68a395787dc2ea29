#pragma once

#include <embedbag/core/math.hpp>
#include <embedbag/rule/rule.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

/// Adam: `m += (1 - beta1) * (g - m); v += (1 - beta2) * (g * g - v); x -= lr * m_hat / (sqrt(v_hat) + epsilon)`, where
/// `m_hat` and `v_hat` are the bias-corrected moments. Only the rows that get a gradient are updated, and only their
/// moments decay.
struct adam_rule {
  double learning_rate = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  /// Adds epsilon to `sqrt(v)` before the bias correction, as PyTorch's SparseAdam does.
  bool epsilon_before_correction = false;

  static constexpr const char* name = "adam";
  static constexpr int column_states = 2;

  /// The rule with one step's bias corrections folded into its constants.
  struct corrected {
    double step_size;
    double m_rate;
    double v_rate;
    double epsilon;

    template <simd::pack Pack>
    EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& m, Pack& v) const {
      const Pack bounded = detail::squarable(g);
      m = fma(bounded - m, m_rate, m);
      v = fma(fma(bounded, bounded, -v), v_rate, v);
      x = fma(detail::saturated(detail::quotient_or_zero(m, sqrt(v) + epsilon)), -step_size, x);
    }
  };

  EMBEDBAG_INLINE corrected at_step(std::int64_t step) const {
    const double m_bias = 1 - detail::power(beta1, static_cast<double>(step));
    const double root_v_bias = detail::square_root(1 - detail::power(beta2, static_cast<double>(step)));
    return {detail::smaller(learning_rate * root_v_bias / m_bias, detail::greatest_finite<float>), 1 - beta1, 1 - beta2,
            epsilon_before_correction ? epsilon : epsilon * root_v_bias};
  }

  EMBEDBAG_API void check() const {
    detail::require_at_least_zero("epsilon", epsilon);
    detail::require_fraction("beta1", beta1);
    detail::require_fraction("beta2", beta2);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
