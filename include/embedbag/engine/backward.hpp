// The gradient of a lookup with respect to the tables.
#pragma once

#include <embedbag/engine/keys/runs.hpp>
#include <embedbag/engine/targets.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline void require_dense_target(const given_batch& given, const model_ref& dense) {
  const model_ref& model = given.tables.model;
  require(try_each_table(model, [&](std::int64_t index, const table_part& /*part*/) -> status {
    if (!shape_of(model, index).dynamic) return {};
    return {errc::bad_argument, {"a dynamic table has no dense gradient: take its slices"}};
  }));
  require(check_same_tables("dense", dense, model));
  require(given.check_each([&](const any_feature& feature) {
    const footprint written = footprint::of(dense.table(feature.table_index).rows);
    EMBEDBAG_TRY(check_apart("dense", written, "the gradient", footprint::of(feature.matrix)));
    return check_apart("dense", written, "the table", footprint::of(feature.table));
  }));
}

inline void require_one_per_table(const slices_list& grads, const table_list& tables) {
  require(check_count("grads", grads.size(), "slices", tables.size(), "tables"));
}

template <back_end Backend>
void find_gradient<Backend>::run(Backend& backend, const batch_call& arguments, const summing_options& options,
                                 const gradient_place<Backend>& place, pass_ref<Backend> ranks) {
  require(together(backend, ranks, [&](pass<Backend>& steps, call<Backend>& work) {
    const given_batch given = accept_gradient(work, steps, arguments, options);
    if (place.into_dense != nullptr) {
      require_dense_target(given, place.dense);
    } else {
      require_one_per_table(place.slices, given.tables);
      for (std::int64_t index = 0; index < given.count(); ++index) {
        const any_feature feature = given.describe(index);
        require_slices_apart(place.slices[feature.table_index], feature);
      }
    }
    const table_stack stack(work, given.tables);
    const any_gradients gradients = gradients_at_rows(work, steps, given, stack, place.gradients, options);
    steps.await_gradients();
    if (place.into_dense == nullptr) {
      const std::int32_t* const order =
          arguments.model.may_have_keys ? places_by_key(work, stack, gradients.runs) : nullptr;
      write_slices(work, gradients, stack, place.slices, place.into_slices, order);
      return status();
    }
    const trace_scope scope(backend, "reduce");
    const array_view<dense_place> places = work.list(stack.size(), [&](std::int64_t table) {
      const any_rows& rows = place.dense.table(table).rows;
      note_all_written(backend, log_of(rows), rows.rows);
      return dense_place{stack[table], rows.data, rows.stride};
    });
    place.into_dense(work, gradients, places, dense_start::zeros);
    return status();
  }));
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
