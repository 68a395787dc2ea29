// What a pooling is: how a bag's rows combine, and what the result is divided by.
#pragma once

#include <embedbag/core/access.hpp>
#include <embedbag/core/config.hpp>
#include <embedbag/core/hooks.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

/// How rows are folded, column by column. Only `add` and `none` take weights.
enum class combiner : std::uint8_t {
  add,
  max,
  min,
  none,  ///< no folding: each id gets its own output row
};

/// Sums over a bag's unskipped ids. Absent weights count as 1.
struct bag_totals {
  double count = 0;
  double weights = 0;
  double squared_weights = 0;
};

/// A pooling. `combines` says how a bag's rows are folded. If it has a `divisor(totals)`, each sum is divided by that,
/// and a zero divisor gives zeros. Weight gradients then also need `divisor_slope(totals, weight)`, the derivative of
/// the divisor with respect to one weight.
template <class Pooling>
concept pooling_rule = std::is_trivially_copyable_v<Pooling> && requires(const Pooling& rule) {
  { rule.combines } -> std::convertible_to<combiner>;
};

namespace EMBEDBAG_DETAIL {

// A float's square is exact as a double, so it cannot matter whether the compiler fuses it with the sum.
EMBEDBAG_INLINE void add_weight(bag_totals& totals, float weight) {
  totals.count += 1;
  totals.weights += weight;
  totals.squared_weights += double{weight} * weight;
}

EMBEDBAG_INLINE bag_totals unweighted_totals(std::int64_t ids) {
  const auto each = static_cast<double>(ids);
  return {each, each, each};
}

template <class Pooling>
concept fixed_combiner = !std::is_member_pointer_v<decltype(&Pooling::combines)>;

template <class Pooling>
concept can_divide = requires(const Pooling& rule, bag_totals totals) { rule.divisor(totals); };

template <class Pooling>
concept has_divisor = can_divide<Pooling> || declares_divisor<Pooling>;

template <class Pooling>
concept has_slope = requires(const Pooling& rule, bag_totals totals) { rule.divisor_slope(totals, 1.0); };

template <class Pooling>
inline constexpr bool has_sound_hooks = [] {
  static_assert(has_divisor<Pooling> == can_divide<Pooling>,
                "a pooling's hook is double divisor(const bag_totals&) const");
  static_assert(has_slope<Pooling> || !declares_divisor_slope<Pooling>,
                "a pooling's hook is double divisor_slope(const bag_totals&, double weight) const");
  return true;
}();

EMBEDBAG_INLINE constexpr bool picks_a_row(combiner kind) { return kind == combiner::max || kind == combiner::min; }

/// Whether a bag's result can differ from its plain sum.
template <pooling_rule Pooling>
EMBEDBAG_INLINE bool needs_divisor(const Pooling& rule) {
  if constexpr (requires { internals(rule).divides(); }) {
    return internals(rule).divides() || picks_a_row(rule.combines);
  } else {
    return has_divisor<Pooling> || picks_a_row(rule.combines);
  }
}

/// What a bag's folded rows are divided by. Zero means that the result and its gradient are zero.
template <std::floating_point T, pooling_rule Pooling>
EMBEDBAG_INLINE T divisor_of(const Pooling& rule, const bag_totals& totals) {
  static_assert(has_sound_hooks<Pooling>);
  if (totals.count == 0) return 0;
  if constexpr (has_divisor<Pooling>) {
    if (rule.combines == combiner::add) return static_cast<T>(rule.divisor(totals));
  }
  return 1;
}

/// Calls function(std::integral_constant<combiner, kind>) with the combiner of the kernel that serves a pooling.
EMBEDBAG_MAY_CALL_HOST
template <pooling_rule Pooling, class Function>
EMBEDBAG_INLINE void with_combiner(const Pooling& rule, const Function& function) {
  if constexpr (fixed_combiner<Pooling>) {
    function(std::integral_constant<combiner, picks_a_row(Pooling::combines) ? Pooling::combines : combiner::add>{});
  } else if (rule.combines == combiner::max) {
    function(std::integral_constant<combiner, combiner::max>{});
  } else if (rule.combines == combiner::min) {
    function(std::integral_constant<combiner, combiner::min>{});
  } else {
    function(std::integral_constant<combiner, combiner::add>{});
  }
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
