// An optimizer's step, from slices or straight from the gradient of a lookup's output.
#pragma once

#include <embedbag/core/prefetch.hpp>
#include <embedbag/engine/gradients.hpp>
#include <embedbag/engine/optimizer.hpp>
#include <embedbag/engine/slices.hpp>

#include <cstdint>
#include <memory>
#include <optional>

namespace embedbag::inline EMBEDBAG_ABI {

/// For update().
struct update_options {
  /// Multiplies each row's summed gradient: one over the loss scale, say.
  double gradient_scale = 1;
  /// Then clamps each of its values to [-clip, clip].
  std::optional<double> clip = std::nullopt;
  /// Refuses the update, with errc::bad_value, if a scaled gradient is not finite. It costs a second pass.
  bool refuse_non_finite = false;
};

/// The members of update_options, then those of backward_options.
template <memory_space Space = memory::host>
struct backward_update_options {
  double gradient_scale = 1;
  std::optional<double> clip = std::nullopt;
  bool refuse_non_finite = false;
  bool scale_grad_by_freq = false;
  const sorted_batch<Space>* sorted = nullptr;
};

namespace detail {

template <memory_space Space>
update_options for_update(const backward_update_options<Space>& options) {
  return {options.gradient_scale, options.clip, options.refuse_non_finite};
}

template <memory_space Space>
backward_options<Space> for_backward(const backward_update_options<Space>& options) {
  return {options.scale_grad_by_freq, options.sorted};
}

template <std::floating_point T>
struct finite_check : stacked_table {
  fault_reporter faults;

  EMBEDBAG_INLINE bool blocked() const { return faults.any_before(fault_kind::non_finite_gradient); }

  template <simd::team Team, class Gradient>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t /*run*/, std::int64_t id,
                                  const Gradient& gradient) const {
    // Zero times a finite number is zero, and times any other is NaN.
    simd::team_pack<Team, T> zeros(0);
    team.template for_columns<T>(dim,
                                 [&](auto at) EMBEDBAG_LAMBDA { zeros = fma(at.padded(gradient(at), 0), 0, zeros); });
    if (simd::fold(team, zeros) != 0 && team.rank() == 0) {
      faults.report({fault_kind::non_finite_gradient, site, id, names(id), names.are_keys() ? 1 : 0});
    }
  }
};

template <update_rule Rule>
struct begin_step {
  Rule rule;
  rounding mode;
  std::uint64_t seed;
  table_clock* clocks;
  step_plan<Rule>* plans;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t table) const {
    if (faults.any()) return;
    Rule current = rule;
    current.learning_rate = clocks[table].learning_rate;
    plans[table] = step_plan<Rule>(current, ++clocks[table].step, mode, derived_seed(seed, table));
  }
};

template <class Table, update_rule Rule>
struct rule_target : guarded_table {
  Table table;
  float* state;
  const step_plan<Rule>* plan;
  whole_rows whole = {};

  touched_rows touched() const {
    const std::int64_t row_size = paged_layout<layout_of<Table>> ? 0 : table.layout().row_size(dim);
    return {strided_rows::of(table.data(), table.stride(), row_size),
            strided_rows::of(state, state_width<Rule>(dim), state_width<Rule>(dim))};
  }

  template <simd::team Team, class Gradient>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t run, std::int64_t id, const Gradient& gradient) const {
    const step_plan<Rule> own = *plan;  // so that no store can be thought to change it
    own.update_row(team, table.layout(), table.row_data(id), names(id), dim, state_of(id), gradient,
                   whole.from_run(run));
  }

 private:
  EMBEDBAG_INLINE float* state_of(std::int64_t id) const { return state + id * state_width<Rule>(dim); }
};

/// The gradients as the options make them, for `tables`, a lazy_list of stacked_table.
template <back_end Backend, class Gradients, class Tables>
Gradients adjusted_gradients(call<Backend>& work, Gradients gradients, const Tables& tables,
                             const update_options& options) {
  using value = typename Gradients::value_type;
  require_at_least_zero("gradient_scale", options.gradient_scale);
  if (options.clip) require_above_zero("clip", static_cast<value>(*options.clip));

  gradients.adjust.scale = static_cast<value>(options.gradient_scale);
  if (options.refuse_non_finite) {
    work.primitives.reduce_runs(gradients, work.share(tables.count, [&](std::int64_t table) {
      return finite_check<value>{tables[table], work.faults};
    }));
    work.stop_on_fault();
  }
  gradients.adjust.clip = static_cast<value>(options.clip.value_or(0));
  return gradients;
}

struct all_columns_here {
  whole_rows operator()(std::int64_t /*table*/) const { return {}; }
};

/// Calls before_writing() once nothing else can fail; if that throws, nothing has changed.
template <back_end Backend, class Gradients, update_rule Rule, memory_space Space, class Tables, class ViewOf,
          class WholeRowsOf, std::invocable BeforeWriting>
void step_optimizer(call<Backend>& work, const Gradients& gradients, optimizer::basic<Rule, Space>& optimizer,
                    const Tables& tables, const ViewOf& view_of, const WholeRowsOf& whole_rows_of,
                    const BeforeWriting& before_writing) {
  require_reachable<Backend, optimizer::basic<Rule, Space>>();
  auto* const plans = work.template scratch<step_plan<Rule>>(tables.size());
  const auto targets = work.share(tables.count, [&](std::int64_t table) {
    return rule_target<decltype(view_of(table)), Rule>{{tables[table], work.faults},
                                                       view_of(table),
                                                       optimizer.state(table).data(),
                                                       plans + table,
                                                       whole_rows_of(table)};
  });
  const begin_step<Rule> begin = {optimizer.rule(), optimizer.rounding(), optimizer.seed(), optimizer.clocks(), plans,
                                  work.faults};
  work.primitives.reduce_runs(gradients, targets, [&] {
    before_writing();
    work.primitives.for_each(tables.size(), begin);
  });
}

/// Steps the optimizer over `tables`, a lazy_list of stacked_table, whose rows are view_of(0), view_of(1) and so on.
template <back_end Backend, class Gradients, update_rule Rule, memory_space Space, class Tables, class ViewOf>
void apply_updates(call<Backend>& work, const Gradients& gradients, optimizer::basic<Rule, Space>& optimizer,
                   const Tables& tables, const ViewOf& view_of, const update_options& options) {
  const trace_scope scope(work.backend, "update");
  step_optimizer(work, adjusted_gradients(work, gradients, tables, options), optimizer, tables, view_of,
                 all_columns_here{}, do_nothing{});
}

template <back_end Backend, update_rule Rule, memory_space Space, table_like Table>
auto table_to_update(const optimizer::basic<Rule, Space>& optimizer, Table& table, const feature_base& feature) {
  const auto view = writable<Backend>(table);
  require(check_table("the table", view));
  optimizer.require_shape_of(view);
  require(check_apart("the table", footprint::of(view), "the gradient", footprint::of(feature.matrix)));
  return view;
}

}  // namespace detail

/// One step of the optimizer on the rows in `grad`, whose ids may be in any order and repeat. Throws on a bad id, shape
/// or option, and then changes nothing.
template <back_end Backend, update_rule Rule, memory_space Space, table_like Table, slices_like Slices>
void update(Backend& backend, optimizer::basic<Rule, Space>& optimizer, Table&& table, const Slices& grad,
            const update_options& options = {}) {
  detail::require_element_for<detail::value_of<Table>, detail::value_of<Slices>>();
  detail::call work(backend);
  const auto feature = detail::slices_feature(work, grad, {0, table.rows(), table.dim()});
  const auto view = detail::table_to_update<Backend>(optimizer, table, feature);
  const auto gradients =
      detail::gradients_of<detail::value_of<Slices>>(work, detail::list_of_one(feature), feature.rows);
  detail::apply_updates(
      work, gradients, optimizer, detail::list_of_one(detail::stacked_table_of(feature)),
      [&](std::int64_t /*table*/) { return view; }, options);
}

/// backward() and update() in one pass, which never builds the gradient. A refused call changes nothing.
template <pooling_rule Pooling, back_end Backend, update_rule Rule, memory_space Space, table_like Table,
          memory_space BatchSpace, matrix_like Gradient>
void backward_update(Backend& backend, optimizer::basic<Rule, Space>& optimizer, Table&& table,
                     const bags<BatchSpace>& batch, const Gradient& d_out,
                     const backward_update_options<typename Backend::space_type>& options = {}, Pooling rule = {}) {
  const auto feature = detail::gradient_feature<Backend>(table, batch, d_out, rule);
  const auto view = detail::table_to_update<Backend>(optimizer, table, feature);
  detail::call work(backend);
  const auto gradients = detail::gradients_of<detail::value_of<Gradient>>(work, detail::list_of_one(feature),
                                                                          feature.rows, detail::for_backward(options));
  detail::apply_updates(
      work, gradients, optimizer, detail::list_of_one(detail::stacked_table_of(feature)),
      [&](std::int64_t /*table*/) { return view; }, detail::for_update(options));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
