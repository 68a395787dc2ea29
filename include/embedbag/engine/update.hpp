// An optimizer's step.
#pragma once

#include <embedbag/engine/backward.hpp>
#include <embedbag/engine/optimizer.hpp>
#include <embedbag/engine/slices.hpp>
#include <embedbag/engine/writing.hpp>
#include <embedbag/ops/update.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Sets the gradients' scale and clip from the options, in the type of their sums.
template <back_end Backend>
void adjust_gradients(any_gradients& gradients, const step_call<Backend>& step, bool sums_may_overflow) {
  const update_options& options = step.options;
  const auto as_sum = [&](const char* name, double value) {
    return step.kernels.sums_doubles ? narrowed<double>(name, value) : double{narrowed<float>(name, value)};
  };
  require_at_least_zero("gradient_scale", options.gradient_scale);
  if (options.clip) require_above_zero("clip", as_sum("clip", *options.clip));
  gradients.scale = as_sum("gradient_scale", options.gradient_scale);
  gradients.clips_overflow = !options.refuse_non_finite;
  if (options.clip) {
    gradients.clip = *options.clip;
  } else if ((sums_may_overflow || options.gradient_scale > 1) && gradients.clips_overflow) {
    gradients.clip = step.kernels.sums_doubles ? greatest_finite<double> : greatest_finite<float>;
  } else {
    gradients.clip = 0;
  }
}

inline bool any_adapts_to_rows(const optimizer_core& optimizer) {
  for (std::int64_t table = 0; table < optimizer.table_count(); ++table) {
    if (optimizer.calls->facts(optimizer.rule(table)).adapts_to_rows) return true;
  }
  return false;
}

template <back_end Backend>
void step_optimizer(call<Backend>& work, pass<Backend>& steps, const table_list& tables, const table_stack& stack,
                    placed_gradients gradients, const step_call<Backend>& step) {
  const update_options& options = step.options;
  steps.agree_on({options.gradient_scale, options.clip ? *options.clip : -1, options.refuse_non_finite ? 1.0 : 0.0});
  work.guard_graph(&step.optimizer.graphs);

  // A rule that adapts to rows needs sums over the whole row, even if its columns are on several ranks.
  row_squares<double>* squares = nullptr;
  if (any_adapts_to_rows(step.optimizer) && steps.find_split_runs(work, stack, gradients.runs))
    squares = work.template scratch<row_squares<double>>(gradients.runs.capacity);

  if (squares != nullptr || options.refuse_non_finite) steps.await_gradients();
  const trace_scope scope(work.backend, "update");
  const auto screen = [&] {
    const bool sums_may_overflow = step.kernels.screen(work, gradients.placed);
    work.stop_on_fault();
    return sums_may_overflow;
  };
  adjust_gradients(gradients, step, steps.defer_screening(work) || screen());
  const pending_write write(work, tables, stack, gradients.runs, &step.optimizer, gradients.common_flags);
  const array_view<stepped_table> stepped = work.list(tables.size(), [&](std::int64_t index) {
    const table_part part = tables[index];
    return stepped_table{stack[index], part.rows, write.lacks_state(index), steps.whole_rows_of(index, squares)};
  });
  const auto run = [&](step_phase phase, step_ref commit) {
    step.kernels.step_rows(work, gradients, stepped, step.optimizer, phase, commit);
  };
  if (squares != nullptr || options.refuse_non_finite) write.try_out();
  if (squares != nullptr) {
    run(step_phase::measure, {});
    steps.sum_split_squares(work, squares);
  }
  if (options.refuse_non_finite) {
    run(step_phase::trial, {});
    work.stop_on_fault();
  }
  run(step_phase::write, [&] {
    if (steps.commit_step(screen)) adjust_gradients(gradients, step, false);
    bind_state(step.optimizer, tables.model);
    write.begin();
  });
}

inline status check_gradient_apart(const any_rows& table, const feature_base& feature) {
  return check_apart("the table", footprint::of(table), "the gradient", footprint::of(feature.matrix));
}

template <back_end Backend>
void step_by_slices<Backend>::run(Backend& backend, const model_ref& model, const slices_list& grad,
                                  const step_call<Backend>& step, pass_ref<Backend> ranks) {
  require(together(backend, ranks, [&](pass<Backend>& steps, call<Backend>& work) {
    const table_list tables(model);
    require(check_tables("the table", model));
    require_one_per_table(grad, tables);
    require_made_for(step.optimizer, model);
    steps.agree_on_optimizer(step.optimizer);
    const table_stack stack(work, tables);
    const feature_list features = slices_features(work, stack, grad);
    for (const any_feature& feature : features)
      require(located(feature.site, check_gradient_apart(tables[feature.table_index].rows, feature)));
    find_trained_rows(work, tables, stack, features);
    const placed_gradients gradients = gradients_of(work, features, stack.rows(), step.kernels.gradients);
    steps.agree_on_ids(work, stack, gradients.runs);
    step_optimizer(work, steps, tables, stack, gradients, step);
    return status();
  }));
}

template <back_end Backend>
void step_by_batch<Backend>::run(Backend& backend, const batch_call& arguments, const summing_options& options,
                                 const step_call<Backend>& step, pass_ref<Backend> ranks) {
  require(together(backend, ranks, [&](pass<Backend>& steps, call<Backend>& work) {
    const given_batch given = accept_gradient(work, steps, arguments, options);
    require_made_for(step.optimizer, arguments.model);
    steps.agree_on_optimizer(step.optimizer);
    require(given.check_each([](const any_feature& feature) { return check_gradient_apart(feature.table, feature); }));
    const table_stack stack(work, given.tables);
    step_optimizer(work, steps, given.tables, stack,
                   gradients_at_rows(work, steps, given, stack, step.kernels.gradients, options), step);
    return status();
  }));
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
