#pragma once

#include <embedbag/rule/rule.hpp>

namespace embedbag::inline EMBEDBAG_ABI::optimizer {

/// FTRL (follow the regularised leader):
///
///     n_new = n + g * g
///     z += g - x * (sqrt(n_new) - sqrt(n)) / lr
///     x = (clamp(z, -l1, l1) - z) / ((sqrt(n_new) + beta) / lr + 2 * l2)
struct ftrl_rule {
  double learning_rate = 0.01;
  double l1 = 0;
  double l2 = 0;
  double beta = 0;
  double initial_accumulator = 0.1;
  /// Starts `z` at the value for which the formula gives the row's current weights. If it is false, `z` starts at 0 as
  /// in TensorFlow, and a row's first step discards nearly all of its value.
  bool start_from_rows = true;

  static constexpr const char* name = "ftrl";
  static constexpr int column_states = 2;

  EMBEDBAG_API double initial_state(int which) const { return which == 0 ? initial_accumulator : 0; }

  EMBEDBAG_API void check() const {
    detail::require_above_zero("learning_rate", static_cast<float>(learning_rate));
    detail::require_at_least_zero("l1", l1);
    detail::require_at_least_zero("l2", l2);
    detail::require_at_least_zero("beta", beta);
    detail::require_at_least_zero("initial_accumulator", initial_accumulator);
    detail::narrowed<float>("initial_accumulator", initial_accumulator);
  }

  template <simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& n, Pack& z) const {
    using detail::saturated;
    const Pack old_root = sqrt(n);
    n = saturated(fma(g, g, n));
    const Pack root = sqrt(n);
    const Pack old_z = start_from_rows ? if_equal(z, 0, z_of(x, old_root), z) : z;
    const Pack new_z = saturated(saturated(old_z + g) - x * (root - old_root) / learning_rate);
    const Pack divisor = divisor_at(root);
    const Pack moved = if_equal(divisor, 0, x, (minimum(maximum(new_z, -l1), l1) - new_z) / divisor);
    if (start_from_rows) {
      // A weight stays bit-for-bit unchanged until its first non-zero gradient.
      const Pack begun = if_equal(z, 0, g, z);
      x = if_equal(begun, 0, x, moved);
      z = if_equal(begun, 0, z, new_z);
    } else {
      x = moved;
      z = new_z;
    }
  }

 private:
  template <simd::pack Pack>
  EMBEDBAG_INLINE Pack divisor_at(const Pack& root) const {
    return (root + beta) / learning_rate + 2 * l2;
  }

  template <simd::pack Pack>
  EMBEDBAG_INLINE Pack z_of(const Pack& x, const Pack& root) const {
    const Pack threshold = if_less(x, 0, Pack(l1), if_less(Pack(0), x, Pack(-l1), 0));
    return detail::saturated(fma(x, -detail::saturated(divisor_at(root)), threshold));
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::optimizer
