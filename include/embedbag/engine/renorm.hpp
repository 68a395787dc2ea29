// Limits the norm of the rows that a batch uses.
#pragma once

#include <embedbag/engine/pass.hpp>
#include <embedbag/engine/writing.hpp>
#include <embedbag/ops/renorm.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <back_end Backend>
void limit_norms<Backend>::run(Backend& backend, const batch_call& arguments, const renorm_options& options,
                               renorm_kernel<Backend> kernel, pass_ref<Backend> ranks) {
  const trace_scope scope(backend, "renorm");
  require(together(backend, ranks, [&](pass<Backend>& steps, call<Backend>& work) {
    steps.agree_on({options.max_norm, options.norm_type});
    steps.agree_on_batch(arguments.batch);
    given_batch given(arguments);
    require(given.check(work, "d_out"));
    check_renorm(options);
    const table_list& tables = given.tables;
    const feature_list features = steps.send_ids(work, given, batch_purpose::renorm);
    find_rows_of(work, tables, features);
    const table_stack stack(work, tables);
    stack.place(tables, features);
    renorm_job job = {group_ids(work, place(work, features), stack.rows()), options.max_norm, options.norm_type};
    const auto views = work.list(
        tables.size(), [&](std::int64_t index) { return stacked_view<any_rows>{stack[index], tables[index].rows}; });
    if (steps.find_split_runs(work, stack, job.runs)) {
      job.norms = work.template scratch<partial_norm>(job.runs.capacity);
      kernel(work, views, job, {});
      steps.sum_split_norms(work, job.norms);
    }
    const pending_write write(work, tables, stack, job.runs);
    job.scales = true;
    kernel(work, views, job, [&] {
      steps.commit();
      write.begin();
    });
    return status();
  }));
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
