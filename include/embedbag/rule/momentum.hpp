#pragma once

#include <embedbag/rule/rule.hpp>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

/// SGD with momentum: `v = momentum * v + g; x -= lr * v`. Only the rows that get a gradient are updated, and only
/// their velocities decay.
struct momentum_rule {
  double learning_rate = 0.01;
  double momentum = 0.9;
  double weight_decay = 0;
  /// Uses Nesterov momentum: `x -= lr * (g + momentum * v)`.
  bool nesterov = false;

  static constexpr const char* name = "momentum";
  static constexpr int column_states = 1;

  EMBEDBAG_API void check() const { detail::require_fraction("momentum", momentum); }

  template <simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& v) const {
    v = detail::saturated(fma(v, momentum, g));
    x = fma(nesterov ? detail::saturated(fma(v, momentum, g)) : v, -learning_rate, x);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
