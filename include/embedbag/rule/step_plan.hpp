// How an update rule is applied to a row.
#pragma once

#include <embedbag/core/math.hpp>
#include <embedbag/rule/rounding.hpp>
#include <embedbag/rule/rule.hpp>
#include <embedbag/simd/random.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The sums of squares that a rule adapts to.
template <std::floating_point T>
struct row_squares {
  T weights = 0;
  T update = 0;

  EMBEDBAG_INLINE row_squares& operator+=(const row_squares& other) {
    weights += other.weights;
    update += other.update;
    return *this;
  }
};

/// The sums of squares over whole rows, for a column shard that holds only part of each row.
struct whole_rows {
  row_squares<double>* squares = nullptr;  // by run; null if the table holds all columns
  std::int64_t dim = 0;

  EMBEDBAG_INLINE whole_rows from_run(std::int64_t run) const {
    return {squares != nullptr ? squares + run : nullptr, dim};
  }
};

/// Only `write` changes the table.
enum class step_phase : std::uint8_t {
  measure,  ///< records this shard's part of the whole_rows sums
  trial,    ///< computes the step to check it, and stores nothing
  write,
};

/// Where a row's optimizer state is read, and where it is written.
struct row_state {
  const float* from;
  float* to;

  EMBEDBAG_INLINE row_state operator+(std::int64_t floats) const { return {from + floats, to + floats}; }
};

/// The rule for one row.
template <class RowRule, std::floating_point T>
struct row_step {
  RowRule rule;
  T overflow;  // not zero if a trial has found that the row's state overflows
};

/// The constants of one step, shared by every row of a table.
template <update_rule Rule>
class step_plan {
 public:
  EMBEDBAG_INLINE step_plan(const Rule& rule, std::int64_t step, rounding mode, std::uint64_t seed, step_phase phase)
      : rule_(rule_at_step(rule, step)),
        decay_(decay_of(rule)),
        seed_(derived_seed(seed, step)),
        stochastic_(mode == rounding::stochastic),
        phase_(phase) {}

  /// True in the `measure` and `trial` phases, which change nothing.
  template <simd::team Team>
  EMBEDBAG_INLINE bool is_trial(const Team& /*team*/) const {
    if constexpr (requires { Team::takes_trials; }) return Team::takes_trials && phase_ != step_phase::write;
    return phase_ != step_phase::write;
  }

  /// The first half of a row's update, which finds its rule and updates the state of the row as a whole. All the team's
  /// threads must call each half together.
  template <simd::team Team, trainable_layout Layout, class Gradient, class Value = typename Layout::value_type>
  EMBEDBAG_INLINE auto step_for_row(const Team& team, [[maybe_unused]] const Layout& layout,
                                    [[maybe_unused]] const typename Layout::storage_type* row,
                                    [[maybe_unused]] std::int64_t dim, [[maybe_unused]] row_state state,
                                    [[maybe_unused]] const Gradient& gradient, whole_rows whole) const {
    if constexpr (adapts_to_rows<Rule>) {
      const auto squares = [&]() EMBEDBAG_LAMBDA { return measure(team, layout, row, dim, state, gradient); };
      return adapt<Value>(team, dim, state + column_states * dim, squares, whole,
                          std::make_integer_sequence<int, row_states_of<Rule>>{});
    } else {
      if (whole.squares != nullptr && is_measuring(team) && team.rank() == 0) *whole.squares = {};
      return row_step<const step_rule<Rule>&, Value>{rule_, 0};
    }
  }

  /// The second half: updates row `id`, stored at `row`, from `gradient(columns)`. A value that overflows the layout
  /// saturates. Returns false if a trial finds such an overflow, or a gradient or state that is not finite.
  template <simd::team Team, trainable_layout Layout, class Gradient, class RowRule>
  EMBEDBAG_INLINE bool update_row(const Team& team, const Layout& layout, typename Layout::storage_type* row,
                                  std::int64_t id, std::int64_t dim, row_state state, const Gradient& gradient,
                                  const row_step<RowRule, typename Layout::value_type>& step) const {
    using value = typename Layout::value_type;
    constexpr double greatest = greatest_finite<bound_of<Layout>>;
    if (is_measuring(team)) return true;
    value overflow = step.overflow;
    [[maybe_unused]] const std::uint64_t row_seed = scramble(seed_ + static_cast<std::uint64_t>(id));
    team.template for_columns<value>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      const auto g = gradient(at);
      auto x = layout.load(row, dim, at);
      if (!adapts_to_norms<Rule> && decay_ != 0) x = saturated(fma(x, -decay_, x), greatest_finite<value>);
      apply(step.rule, x, g, at, state, dim, is_trial(team), overflow, each_column_state{});
      if (is_trial(team)) return add_overflow(overflow, at.padded(fma(g, 0, x), 0), greatest);
      x = saturated(x, greatest);
      if constexpr (dithered_layout<Layout>) {
        if (stochastic_)
          x = dither<typename Layout::storage_type>(x, quick_random_bits<decltype(x)>(row_seed, at.first));
      }
      layout.store(row, dim, at, x);
    });
    return !is_trial(team) || team.combine(overflow, simd::plus{}) == 0;
  }

 private:
  static constexpr int column_states = column_states_of<Rule>;
  using each_column_state = std::make_integer_sequence<int, column_states>;

  template <simd::team Team>
  EMBEDBAG_INLINE bool is_measuring(const Team& team) const {
    return is_trial(team) && phase_ == step_phase::measure;
  }

  /// An adapter whose apply() overwrites `x` with the rule's direction().
  struct direction_finder {
    const step_rule<Rule>& rule;

    template <simd::pack Pack, class... States>
    EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, States&... states) const {
      x = rule.direction(x, g, states...);
    }
  };

  /// The total stays zero as long as all values are within the limit.
  template <simd::pack Pack>
  EMBEDBAG_INLINE static void add_overflow(typename Pack::value_type& total, const Pack& values,
                                           double limit = greatest_finite<float>) {
    const Pack excess = values - saturated(values, limit);
    total += (excess * excess).fold(simd::plus{});
  }

  template <simd::team Team, trainable_layout Layout, class Gradient, class Value = typename Layout::value_type>
  EMBEDBAG_INLINE row_squares<Value> measure(const Team& team, const Layout& layout,
                                             const typename Layout::storage_type* row, std::int64_t dim,
                                             row_state state, const Gradient& gradient) const {
    const auto sum_of_squares = [&](const auto& values) EMBEDBAG_LAMBDA {
      simd::team_pack<Team, Value> squares(0);
      team.template for_columns<Value>(dim, [&](auto at) EMBEDBAG_LAMBDA {
        const auto some = at.padded(values(at), 0);
        squares = fma(some, some, squares);
      });
      return simd::fold(team, squares);
    };
    // One sum after the other, since a GPU has no registers for both.
    row_squares<Value> found;
    found.update = sum_of_squares([&](auto at) EMBEDBAG_LAMBDA {
      if constexpr (declares_direction<step_rule<Rule>>) {
        auto x = layout.load(row, dim, at);
        Value overflow = 0;
        apply(direction_finder{rule_}, x, gradient(at), at, state, dim, /*trial=*/true, overflow, each_column_state{});
        return x;
      } else {
        return gradient(at);
      }
    });
    if constexpr (adapts_to_norms<Rule>)
      found.weights = sum_of_squares([&](auto at) EMBEDBAG_LAMBDA { return layout.load(row, dim, at); });
    return found;
  }

  template <std::floating_point T, class... States>
  EMBEDBAG_INLINE auto adapted(row_squares<T> squares, [[maybe_unused]] std::int64_t dim, States&... states) const {
    if constexpr (adapts_to_norms<Rule>) {
      constexpr auto greatest = static_cast<T>(greatest_finite<T>);
      return rule_.at_norms(static_cast<T>(square_root(smaller(squares.weights, greatest))),
                            static_cast<T>(square_root(smaller(squares.update, greatest))), states...);
    } else {
      return rule_.at_row(squares.update / static_cast<T>(larger(dim, 1)), states...);
    }
  }

  template <std::floating_point Value, simd::team Team, std::invocable Measure, int... State>
  EMBEDBAG_INLINE auto adapt(const Team& team, std::int64_t dim, [[maybe_unused]] row_state state,
                             const Measure& measure_here, whole_rows whole,
                             std::integer_sequence<int, State...> /*states*/) const {
    [[maybe_unused]] Value kept[sizeof...(State) + 1] = {state.from[State]...};
    // No thread leaves measure_here() before all have entered it, so all have read the state by then.
    row_squares<Value> squares = measure_here();
    if (whole.squares != nullptr && is_measuring(team)) {
      if (team.rank() == 0) *whole.squares = {squares.weights, squares.update};
    } else if (whole.squares != nullptr) {
      squares = {static_cast<Value>(whole.squares->weights), static_cast<Value>(whole.squares->update)};
      dim = whole.dim;
    }
    row_step<decltype(adapted(squares, dim, kept[State]...)), Value> step = {adapted(squares, dim, kept[State]...), 0};
    if (is_trial(team)) {
      (add_overflow(step.overflow, simd::team_pack<Team, Value>(kept[State])), ...);
    } else if (team.rank() == 0) {
      ((state.to[State] = static_cast<float>(kept[State])), ...);
    }
    return step;
  }

  template <class RowRule, simd::pack Pack, simd::column_span Columns, int... State>
  EMBEDBAG_INLINE static void apply(const RowRule& rule, Pack& x, const Pack& g, [[maybe_unused]] Columns at,
                                    [[maybe_unused]] row_state state, [[maybe_unused]] std::int64_t dim,
                                    [[maybe_unused]] bool trial, [[maybe_unused]] typename Pack::value_type& overflow,
                                    std::integer_sequence<int, State...> /*states*/) {
    if constexpr (sizeof...(State) == 0) {
      rule.apply(x, g);
    } else {
      Pack kept[] = {at.load(state.from + State * dim)...};
      apply_with_state(rule, x, g, kept[State]...);
      if (trial) {
        (add_overflow(overflow, at.padded(kept[State], 0)), ...);
      } else {
        (at.store(state.to + State * dim, kept[State]), ...);
      }
    }
  }

  /// A GPU applies the rule one lane at a time, so that each of its temporaries needs one register and not several.
  template <class RowRule, simd::pack Pack, class... States>
  EMBEDBAG_INLINE static void apply_with_state(const RowRule& rule, Pack& x, const Pack& g, States&... states) {
    if constexpr (requires { x.lane(0); }) {
      EMBEDBAG_UNROLL
      for (int index = 0; index < Pack::width; ++index) {
        [&](auto weight, auto... kept) {
          rule.apply(weight, g.lane(index), kept...);
          x[index] = weight[0];
          ((states[index] = kept[0]), ...);
        }(x.lane(index), states.lane(index)...);
      }
    } else {
      rule.apply(x, g, states...);
    }
  }

  step_rule<Rule> rule_;
  double decay_;
  std::uint64_t seed_;
  bool stochastic_;
  step_phase phase_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
