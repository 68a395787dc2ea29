#pragma once

#include <embedbag/core/math.hpp>
#include <embedbag/rule/rule.hpp>
#include <embedbag/rule/sgd.hpp>

#include <concepts>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

/// Adagrad with one accumulator per row: `s += mean(g * g); x -= lr * g / (sqrt(s) + epsilon)`.
struct rowwise_adagrad_rule {
  double learning_rate = 0.01;
  double epsilon = 1e-8;
  double initial_accumulator = 0;
  double weight_decay = 0;

  static constexpr const char* name = "rowwise_adagrad";
  static constexpr int row_states = 1;

  EMBEDBAG_API double initial_state(int /*which*/) const { return initial_accumulator; }

  EMBEDBAG_API void check() const {
    detail::require_at_least_zero("epsilon", epsilon);
    detail::require_at_least_zero("initial_accumulator", initial_accumulator);
    detail::narrowed<float>("initial_accumulator", initial_accumulator);
  }

  template <std::floating_point T>
  EMBEDBAG_INLINE sgd_rule at_row(T mean_square, T& s) const {
    s += mean_square;
    return {.learning_rate = detail::rate_or_zero<T>(static_cast<T>(learning_rate),
                                                     detail::square_root(s) + static_cast<T>(epsilon))};
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
