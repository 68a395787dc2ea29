#pragma once

#include <embedbag/rule/rule.hpp>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

/// Adagrad: `s += g * g; x -= lr * g / (sqrt(s) + epsilon)`.
struct adagrad_rule {
  double learning_rate = 0.01;
  double epsilon = 1e-10;
  double initial_accumulator = 0;
  double weight_decay = 0;

  static constexpr const char* name = "adagrad";
  static constexpr int column_states = 1;

  EMBEDBAG_API double initial_state(int /*which*/) const { return initial_accumulator; }

  EMBEDBAG_API void check() const {
    detail::require_at_least_zero("epsilon", epsilon);
    detail::require_at_least_zero("initial_accumulator", initial_accumulator);
    detail::narrowed<float>("initial_accumulator", initial_accumulator);
  }

  template <simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& s) const {
    s = fma(g, g, s);
    x = fma(detail::quotient_or_zero(g, sqrt(s) + epsilon), -learning_rate, x);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
