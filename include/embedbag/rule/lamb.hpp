#pragma once

#include <embedbag/rule/adam.hpp>
#include <embedbag/rule/rule.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

/// Row-wise LAMB: `u = m_hat / (sqrt(v_hat) + epsilon) + weight_decay * x; x -= lr * u * norm(x) / norm(u)`, with
/// Adam's bias-corrected moments. If either norm is zero the ratio is 1, so that a row of zeros can start to learn.
struct lamb_rule {
  double learning_rate = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;

  static constexpr const char* name = "lamb";
  static constexpr int column_states = 2;

  struct corrected {
    adam_rule::corrected ascent;
    double weight_decay;
    double rate;

    template <simd::pack Pack>
    EMBEDBAG_INLINE Pack direction(const Pack& x, const Pack& g, Pack& m, Pack& v) const {
      Pack update(0);
      ascent.apply(update, g, m, v);
      return detail::saturated(fma(x, weight_decay, detail::saturated(update)));
    }

    /// It refers to the step, since a copy would not fit a GPU's registers.
    template <std::floating_point T>
    struct scaled {
      const corrected& step;
      T rate;

      template <simd::pack Pack>
      EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& m, Pack& v) const {
        x = fma(step.direction(x, g, m, v), -rate, x);
      }
    };

    template <std::floating_point T>
    EMBEDBAG_INLINE scaled<T> at_norms(T row, T update) const {
      const auto plain = static_cast<T>(rate);
      return {*this, row == 0 || update == 0 ? plain : detail::rate_or_zero(plain * row, update)};
    }
  };

  /// With a learning rate of -1, Adam's apply() adds its update to its argument, which direction() relies on.
  EMBEDBAG_INLINE corrected at_step(std::int64_t step) const {
    return {adam_rule{-1, beta1, beta2, epsilon}.at_step(step), weight_decay, learning_rate};
  }

  EMBEDBAG_API void check() const {
    adam_rule{learning_rate, beta1, beta2, epsilon}.check();
    detail::narrowed<float>("weight_decay", weight_decay);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
