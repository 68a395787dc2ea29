// What an update rule is.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/hooks.hpp>
#include <embedbag/core/number_checks.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/layout/layout.hpp>
#include <embedbag/rule/rounding.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

/// An update rule holds its hyperparameters, including `learning_rate`, and has `apply(x, g, state...)`, which updates
/// a pack of weights `x` from their gradient `g`. These members are optional:
///
///     column_states, row_states        the number of state floats per weight, and per row
///     initial_state(k)                 the initial value of the k-th state, if it is not zero
///     weight_decay                     applied before apply(); a rule with at_norms must apply it itself
///     name                             saved in checkpoints, so that loading another rule's state fails
///     at_step(t)                       returns the rule to use in step t, counted from 1
///     at_row(mean_square, state...)    returns the rule to use on one row, given its update's mean square
///     at_norms(row, update, state...)  replaces at_row, and is given the norms of the row and of its update
///     direction(x, g, state...)        returns that update, if it is not the gradient; it gets copies of the state
///     check()                          throws if a hyperparameter is out of range
///
/// The functions must be const. A member with one of these names but another signature is a compile error.
template <class Rule>
concept update_rule = std::is_trivially_copyable_v<Rule> && requires(Rule rule) {
  { rule.learning_rate } -> std::same_as<double&>;
};

namespace EMBEDBAG_DETAIL {

template <update_rule Rule>
inline constexpr int column_states_of = [] {
  if constexpr (requires { Rule::column_states; }) return int{Rule::column_states};
  return 0;
}();

template <update_rule Rule>
inline constexpr int row_states_of = [] {
  if constexpr (requires { Rule::row_states; }) return int{Rule::row_states};
  return 0;
}();

/// A row is `groups` copies of the table's columns, then `trailing` elements that every column shard also has.
struct row_form {
  std::int64_t groups = 1;
  std::int64_t trailing = 0;

  EMBEDBAG_INLINE std::int64_t width(std::int64_t dim) const { return groups * dim + trailing; }
};

/// The number of state floats per row: `dim` for each column state, then the row states.
template <update_rule Rule>
EMBEDBAG_INLINE std::int64_t state_width(std::int64_t dim) {
  return row_form{column_states_of<Rule>, row_states_of<Rule>}.width(dim);
}

template <update_rule Rule>
double initial_state_of([[maybe_unused]] const Rule& rule, [[maybe_unused]] int which) {
  if constexpr (declares_initial_state<Rule> || requires { rule.initial_state(which); })
    return rule.initial_state(which);
  return 0;
}

template <update_rule Rule>
EMBEDBAG_INLINE double decay_of([[maybe_unused]] const Rule& rule) {
  if constexpr (declares_weight_decay<Rule>) return rule.learning_rate * rule.weight_decay;
  return 0;
}

template <update_rule Rule>
void check_rule(const Rule& rule) {
  require_at_least_zero("learning_rate", rule.learning_rate);
  narrowed<float>("learning_rate", rule.learning_rate);
  if constexpr (declares_weight_decay<Rule>) require_at_least_zero("weight_decay", rule.weight_decay);
  narrowed<float>("learning_rate times weight_decay", decay_of(rule));
  if constexpr (declares_check<Rule> || requires { rule.check(); }) rule.check();
}

template <update_rule Rule>
EMBEDBAG_INLINE auto rule_at_step(const Rule& rule, [[maybe_unused]] std::int64_t step) {
  if constexpr (declares_at_step<Rule> || requires { rule.at_step(step); }) {
    return rule.at_step(step);
  } else {
    return rule;
  }
}

template <update_rule Rule>
using step_rule = decltype(rule_at_step(std::declval<Rule>(), 0));

template <class Rule>
concept adapts_to_norms = declares_at_norms<Rule> || declares_at_norms<step_rule<Rule>>;

/// Whether a rule must see a row's whole gradient before it updates any column.
template <class Rule>
concept adapts_to_rows =
    adapts_to_norms<Rule> || row_states_of<Rule> > 0 || declares_at_row<Rule> || declares_at_row<step_rule<Rule>> ||
    requires(const step_rule<Rule>& rule) { rule.at_row(0.0F); };

/// Clamps to [-limit, limit]. NaN is preserved.
template <simd::pack Pack>
EMBEDBAG_INLINE Pack saturated(const Pack& values, double limit = greatest_finite<float>) {
  return minimum(maximum(values, -limit), limit);
}

/// Clamps a gradient so that its square fits a float, for rules whose step does not depend on the gradient's scale.
/// Infinity becomes NaN.
template <simd::pack Pack>
EMBEDBAG_INLINE Pack squarable(const Pack& gradient) {
  return fma(gradient, 0, saturated(gradient, 0x1p63));
}

/// Returns zero where the divisor is zero, so that such a step changes nothing.
template <simd::pack Pack>
EMBEDBAG_INLINE Pack quotient_or_zero(const Pack& dividend, const Pack& divisor) {
  return if_equal(divisor, 0, 0, dividend / divisor);
}

/// Like quotient_or_zero(), for one row's learning rate. The result is capped, so that it stays finite.
template <std::floating_point T>
EMBEDBAG_INLINE T rate_or_zero(T dividend, T divisor) {
  return divisor == 0 ? 0 : smaller(dividend / divisor, static_cast<T>(greatest_finite<T>));
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
