#pragma once

#include <embedbag/core/math.hpp>
#include <embedbag/rule/adam.hpp>
#include <embedbag/rule/rule.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

/// Adam with one second moment per row, which halves the state: `v += (1 - beta2) * (mean(g * g) - v)`.
struct partial_rowwise_adam_rule {
  double learning_rate = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;

  static constexpr const char* name = "partial_rowwise_adam";
  static constexpr int column_states = 1;
  static constexpr int row_states = 1;

  struct for_row {
    double rate;
    double m_rate;

    template <simd::pack Pack>
    EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& m) const {
      m = fma(detail::squarable(g) - m, m_rate, m);
      x = fma(m, -rate, x);
    }
  };

  struct corrected {
    adam_rule::corrected adam;

    template <std::floating_point T>
    EMBEDBAG_INLINE for_row at_row(T mean_square, T& v) const {
      v += (detail::smaller<T>(mean_square, 0x1p126F) - v) * static_cast<T>(adam.v_rate);
      const T divisor = detail::square_root(v) + static_cast<T>(adam.epsilon);
      return {detail::rate_or_zero(static_cast<T>(adam.step_size), divisor), adam.m_rate};
    }
  };

  EMBEDBAG_INLINE corrected at_step(std::int64_t step) const {
    return {adam_rule{learning_rate, beta1, beta2, epsilon}.at_step(step)};
  }

  EMBEDBAG_API void check() const { adam_rule{learning_rate, beta1, beta2, epsilon}.check(); }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
