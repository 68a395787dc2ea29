// Fills tables with their starting values.
#pragma once

#include <embedbag/engine/tables.hpp>
#include <embedbag/ops/initialize.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <back_end Backend>
void initialize_tables<Backend>::run(Backend& backend, const model_ref& model, const initializer* values,
                                     initialize_kernel<Backend> kernel) {
  const table_list tables(model);
  for (std::int64_t index = 0; index < tables.size(); ++index) {
    const table_shape shape = shape_of(model, index);
    if (shape.dynamic) continue;
    const any_rows rows = tables[index].rows;
    require(check_table("the table", rows));
    note_all_written(backend, log_of(rows), rows.rows);
    kernel(backend, rows, internals(values != nullptr ? *values : model.described->table(index).initializer),
           {rows.rows, shape.origin});
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
