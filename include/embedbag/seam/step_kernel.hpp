// What a back end runs for an optimizer's step.
#pragma once

#include <embedbag/model/type_checks.hpp>
#include <embedbag/optimizer/core.hpp>
#include <embedbag/seam/screen_kernel.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The rule of every table, in place of a list of them.
template <update_rule Rule>
struct same_rule {
  Rule rule;

  EMBEDBAG_INLINE const Rule& operator[](std::int64_t /*table*/) const { return rule; }
};

/// `Rules` is a list of each table's rule.
template <class Rules, update_rule Rule = item_of<Rules>>
struct begin_step {
  Rules rules;
  rounding mode;
  std::uint64_t seed;
  table_clock* clocks;
  step_plan<Rule>* plans;
  fault_reporter faults;
  step_phase phase;

  EMBEDBAG_INLINE void operator()(std::int64_t table) const {
    Rule current = rules[table];
    current.learning_rate = clocks[table].learning_rate;
    plans[table] = step_plan<Rule>(current, clocks[table].step + 1, mode, derived_seed(seed, table), phase);
    if (phase == step_phase::write && !faults.any()) ++clocks[table].step;
  }
};

template <class Table, update_rule Rule>
struct rule_target : guarded_table {
  Table table;
  float* state;
  const step_plan<Rule>* plan;
  const bool* lacks_state;  // as in stepped_table
  whole_rows whole = {};
  std::int64_t row_size = paged_layout<layout_of<Table>> ? 0 : table.layout().row_size(dim);

  EMBEDBAG_INLINE bool blocked() const {
    return plan->is_trial(simd::solo_team{}) ? faults.any_before(fault_kind::non_finite_gradient) : faults.any();
  }

  EMBEDBAG_INLINE touched_rows touched() const {
    return {strided_rows::of(data_of(table), table.stride(), row_size),
            strided_rows::of(state, state_width<Rule>(dim), state_width<Rule>(dim))};
  }

  static constexpr bool adapts = adapts_to_rows<Rule>;

  template <simd::team Team, class Gradient>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t run, std::int64_t id, const Gradient& gradient) const {
    update(team, run, id, gradient, step_for(team, run, id, gradient));
  }

  template <simd::team Team, class Gradient>
  EMBEDBAG_INLINE auto step_for(const Team& team, std::int64_t run, std::int64_t id, const Gradient& gradient) const {
    return plan->step_for_row(team, table.layout(), row_in(table, id), dim, state_of(run, id), gradient,
                              whole.from_run(run));
  }

  template <simd::team Team, class Gradient, class RowStep>
  EMBEDBAG_INLINE void update(const Team& team, std::int64_t run, std::int64_t id, const Gradient& gradient,
                              const RowStep& step) const {
    if (!plan->update_row(team, table.layout(), row_in(table, id), names(id), dim, state_of(run, id), gradient, step) &&
        team.rank() == 0) {
      faults.report(non_finite_gradient_of(site, names, id));
    }
  }

  EMBEDBAG_INLINE row_state state_of(std::int64_t run, std::int64_t id) const {
    const std::int64_t first = id * state_width<Rule>(dim);
    return {state + (lacks_state != nullptr ? first * std::int64_t{!lacks_state[run]} : first), state + first};
  }
};

/// Dispatches to the target of its table's rule. The host dispatches before it enters a kernel, and so reuses that
/// rule's kernel.
template <class Table, update_rule... Rules>
struct rule_target<Table, optimizer::one_of<Rules...>> : guarded_table {
  Table table;
  float* state;
  const step_plan<optimizer::one_of<Rules...>>* plan;
  const bool* lacks_state;  // as in stepped_table
  whole_rows whole = {};
  std::int64_t row_size = paged_layout<layout_of<Table>> ? 0 : table.layout().row_size(dim);

  static constexpr bool is_choice = true;

  template <class Function>
  EMBEDBAG_INLINE auto visit(const Function& function) const {
    return plan->visit([&]<class Rule>(const step_plan<Rule>& chosen) EMBEDBAG_LAMBDA {
      return function(rule_target<Table, Rule>{*this, table, state, &chosen, lacks_state, whole, row_size});
    });
  }

  EMBEDBAG_INLINE bool blocked() const {
    return visit([](const auto& chosen) EMBEDBAG_LAMBDA { return chosen.blocked(); });
  }

  EMBEDBAG_INLINE touched_rows touched() const {
    return visit([](const auto& chosen) EMBEDBAG_LAMBDA { return chosen.touched(); });
  }

  template <simd::team Team, class Gradient>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t run, std::int64_t id, const Gradient& gradient) const {
    visit([&](const auto& chosen) EMBEDBAG_LAMBDA { chosen(team, run, id, gradient); });
  }
};

/// One table's part in a step.
struct stepped_table : stacked_table {
  any_rows table;
  /// By run: whether the row has no optimizer state yet, and so starts from that of row 0. Null if every row has.
  const bool* lacks_state;
  whole_rows whole;
};

/// One phase of a step. In the `write` phase it calls commit() once nothing is left to allocate.
template <back_end Backend, class Gradients, trainable_layout Layout, update_rule Rule>
struct step_rows {
  static void run(call<Backend>& work, const any_gradients& gradients, array_view<stepped_table> tables,
                  const optimizer_core& core, step_phase phase, step_ref commit) {
    auto* const plans = work.template scratch<step_plan<Rule>>(tables.size());
    const auto rules = rules_by_table(work, core);
    const auto targets = work.lend(tables.size(), [&](std::int64_t index) {
      const stepped_table& next = tables[index];
      return rule_target<table_view<Layout, typename Backend::space_type>, Rule>{
          {next, work.faults},
          view_as<Layout, typename Backend::space_type>(next.table),
          core.at(index).state_data(),
          plans + index,
          next.lacks_state,
          next.whole};
    });
    const auto begin = [&] {
      commit();
      work.primitives.for_each(
          tables.size(), begin_step<std::remove_const_t<decltype(rules)>>{
                             rules, core.mode, core.seed, core.clocks.as<table_clock>(), plans, work.faults, phase});
    };
    if (phase == step_phase::write) return work.primitives.template reduce_runs<Gradients>(gradients, targets, begin);
    begin();
    work.primitives.template reduce_runs<Gradients>(gradients, targets);
  }

 private:
  static auto rules_by_table([[maybe_unused]] call<Backend>& work, const optimizer_core& core) {
    if constexpr (is_rule_choice<Rule>) {
      return work.share(core.table_count(),
                        [&](std::int64_t table) { return *static_cast<const Rule*>(core.rule(table)); });
    } else {
      return same_rule<Rule>{*static_cast<const Rule*>(core.shared_rule())};
    }
  }
};

template <back_end Backend>
struct step_kernels {
  gradient_kernels<Backend> gradients;
  bool (*screen)(call<Backend>&, const placed_features&);
  void (*step_rows)(call<Backend>&, const any_gradients&, array_view<stepped_table>, const optimizer_core&, step_phase,
                    step_ref);
  bool sums_doubles;

  template <row_layout Layout, update_rule Rule, floating_element Gradient, pooling_rule Pooling>
  static step_kernels of() {
    using sums = delivered<Backend, Gradient, Pooling>;
    if constexpr (trainable_layout<Layout>) {
      return {gradient_kernels<Backend>::template of<Layout, Gradient, Pooling>(),
              entry<screen_gradients<Backend, arithmetic_of<Gradient>>>(),
              entry<detail::step_rows<Backend, sums, Layout, Rule>>(), std::same_as<Gradient, double>};
    } else {
      require_trainable<Layout>();
      return {};
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
