// What an update rule is, and how one is applied to a row.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/layout/layout.hpp>
#include <embedbag/optimizer/rounding.hpp>
#include <embedbag/simd/random.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

/// A rule is its hyperparameters, `learning_rate` among them, and apply(x, g, state...), which moves a pack of
/// weights x against their gradient g. It may also have:
///
///     column_states, row_states   how many floats it keeps for each weight, and for each row
///     initial_state(k)            what the k-th of those starts as, if not zero
///     weight_decay                applied before apply()
///     name                        what a checkpoint calls it, so that another rule's state is refused
///     at_step(t)                  the rule to use in step t, counted from 1
///     at_row(mean_square, state...)   the rule to use on one row, given its gradient's mean square
///     check()                     throws if a hyperparameter is out of range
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

/// The floats that a rule keeps for a row: each column state's `dim`, then the row's own.
template <update_rule Rule>
EMBEDBAG_INLINE std::int64_t state_width(std::int64_t dim) {
  return column_states_of<Rule> * dim + row_states_of<Rule>;
}

inline void require_at_least_zero(const char* name, double value) {
  if (!is_finite(value) || value < 0) {
    fail(errc::bad_argument, {name, " is ", value, ", but must be finite and at least 0"});
  }
}

inline void require_above_zero(const char* name, double value) {
  if (!is_finite(value) || value <= 0)
    fail(errc::bad_argument, {name, " is ", value, ", but must be finite and above 0"});
}

template <update_rule Rule>
void check_rule(const Rule& rule) {
  require_at_least_zero("learning_rate", rule.learning_rate);
  if constexpr (requires { rule.weight_decay; }) require_at_least_zero("weight_decay", rule.weight_decay);
  if constexpr (requires { rule.check(); }) rule.check();
}

template <update_rule Rule>
EMBEDBAG_INLINE auto rule_at_step(const Rule& rule, [[maybe_unused]] std::int64_t step) {
  if constexpr (requires { rule.at_step(step); }) {
    return rule.at_step(step);
  } else {
    return rule;
  }
}

/// Where a table holds only some columns of its rows: the sum of each whole row's squared gradient.
struct whole_rows {
  const double* squares = nullptr;  // by run; null if it holds all columns
  std::int64_t dim = 0;

  EMBEDBAG_INLINE whole_rows from_run(std::int64_t run) const {
    return {squares != nullptr ? squares + run : nullptr, dim};
  }
};

/// What is the same for every row of a table in one step.
template <update_rule Rule>
class step_plan {
 public:
  EMBEDBAG_INLINE step_plan(const Rule& rule, std::int64_t step, rounding mode, std::uint64_t seed)
      : rule_(rule_at_step(rule, step)), seed_(derived_seed(seed, step)), stochastic_(mode == rounding::stochastic) {
    if constexpr (requires { rule.weight_decay; }) decay_ = rule.learning_rate * rule.weight_decay;
  }

  /// Updates row `id`, stored at `row`, from gradient(columns). The whole team calls this together.
  template <simd::team Team, trainable_layout Layout, class Gradient>
  EMBEDBAG_INLINE void update_row(const Team& team, const Layout& layout, typename Layout::storage_type* row,
                                  std::int64_t id, std::int64_t dim, float* state, const Gradient& gradient,
                                  whole_rows whole = {}) const {
    using value = typename Layout::value_type;
    const auto rule = rule_for_row<value>(team, dim, state + column_states * dim, gradient, whole,
                                          std::make_integer_sequence<int, row_states_of<Rule>>{});
    [[maybe_unused]] const std::uint64_t row_seed = scramble(seed_ + static_cast<std::uint64_t>(id));
    team.template for_columns<value>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      auto x = layout.load(row, dim, at);
      if (decay_ != 0) x = fma(x, -decay_, x);
      apply(rule, x, gradient(at), at, state, dim, std::make_integer_sequence<int, column_states>{});
      if constexpr (dithered_layout<Layout>) {
        if (stochastic_)
          x = dither<typename Layout::storage_type>(x, quick_random_bits<decltype(x)>(row_seed, at.first));
      }
      layout.store(row, dim, at, x);
    });
  }

 private:
  static constexpr int column_states = column_states_of<Rule>;

  template <class T, simd::team Team, class Gradient, int... State>
  EMBEDBAG_INLINE auto rule_for_row(const Team& team, [[maybe_unused]] std::int64_t dim, [[maybe_unused]] float* state,
                                    const Gradient& gradient, [[maybe_unused]] whole_rows whole,
                                    std::integer_sequence<int, State...> /*states*/) const {
    if constexpr (sizeof...(State) == 0) {
      return rule_;
    } else {
      T kept[] = {state[State]...};
      simd::team_pack<Team, T> squares(0);
      team.template for_columns<T>(dim, [&](auto at) EMBEDBAG_LAMBDA {
        const auto g = at.padded(gradient(at), 0);
        squares = fma(g, g, squares);
      });
      // No thread leaves the fold before all have entered it, so all have read the state by then.
      T mean_square = simd::fold(team, squares) / static_cast<T>(larger(dim, 1));
      if (whole.squares != nullptr) mean_square = static_cast<T>(*whole.squares) / static_cast<T>(larger(whole.dim, 1));
      const auto rule = rule_.at_row(mean_square, kept[State]...);
      if (team.rank() == 0) ((state[State] = static_cast<float>(kept[State])), ...);
      return rule;
    }
  }

  template <class RowRule, simd::pack Pack, simd::column_span Columns, int... State>
  EMBEDBAG_INLINE static void apply(const RowRule& rule, Pack& x, const Pack& g, [[maybe_unused]] Columns at,
                                    [[maybe_unused]] float* state, [[maybe_unused]] std::int64_t dim,
                                    std::integer_sequence<int, State...> /*states*/) {
    if constexpr (sizeof...(State) == 0) {
      rule.apply(x, g);
    } else {
      Pack kept[] = {at.load(state + State * dim)...};
      rule.apply(x, g, kept[State]...);
      (at.store(state + State * dim, kept[State]), ...);
    }
  }

  decltype(rule_at_step(std::declval<Rule>(), 0)) rule_;
  double decay_ = 0;
  std::uint64_t seed_;
  bool stochastic_;
};

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
