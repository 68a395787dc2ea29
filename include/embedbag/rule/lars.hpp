#pragma once

#include <embedbag/rule/rule.hpp>

#include <concepts>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

/// Row-wise LARS: `v = momentum * v + lr * r * (g + weight_decay * x); x -= v`, where
/// `r = eta * norm(x) / (norm(g) + weight_decay * norm(x))`. If `norm(x)` or the divisor is zero then `r` is 1, so that
/// a row of zeros can start to learn.
struct lars_rule {
  double learning_rate = 0.01;
  double momentum = 0.9;
  double eta = 0.001;
  double weight_decay = 0;

  static constexpr const char* name = "lars";
  static constexpr int column_states = 1;

  EMBEDBAG_API void check() const {
    detail::require_fraction("momentum", momentum);
    detail::require_above_zero("eta", eta);
    detail::narrowed<float>("learning_rate times eta", learning_rate * eta);
    detail::narrowed<float>("weight_decay", weight_decay);
  }

  template <std::floating_point T>
  EMBEDBAG_INLINE lars_rule at_norms(T row, T gradient) const {
    const T divisor = gradient + static_cast<T>(weight_decay) * row;
    if (row == 0 || divisor == 0) return *this;
    return {detail::rate_or_zero(static_cast<T>(learning_rate * eta), divisor / row), momentum, eta, weight_decay};
  }

  template <simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& v) const {
    v = detail::saturated(fma(detail::saturated(fma(x, weight_decay, g)), learning_rate, v * momentum));
    x = x - v;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
