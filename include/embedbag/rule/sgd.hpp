#pragma once

#include <embedbag/rule/rule.hpp>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

/// Plain SGD: `x -= lr * g`.
struct sgd_rule {
  double learning_rate = 0.01;
  double weight_decay = 0;

  static constexpr const char* name = "sgd";

  template <simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g) const {
    x = fma(g, -learning_rate, x);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
