// Fills tables with their starting values.
#pragma once

#include <embedbag/engine/initializer.hpp>
#include <embedbag/engine/model.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

template <class Table>
struct initialize_row {
  Table table;
  random_rows values;
  table_origin origin;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t id) const {
    values.fill_row(team, table.layout(), table.row_data(id), table.dim(), origin.first_row + id * origin.row_step,
                    origin.first_column);
  }
};

template <back_end Backend, model_like Model, std::invocable<std::int64_t> InitializerOf>
void initialize_tables(Backend& backend, Model& model, const InitializerOf& initializer_of) {
  static_assert(trainable_layout<layout_of<Model>>,
                "a quantised table cannot be initialised: fill a float one, then convert()");
  require(check_tables("the table", model));
  const auto tables = tables_of(model);
  for (std::int64_t index = 0; index < tables.size(); ++index) {
    const table_shape shape = shape_of(model, index);
    if (shape.dynamic) continue;
    auto rows = writable<Backend>(tables[index].rows);
    const initializer values = initializer_of(index);
    primitives_of(backend).for_each_row(rows.rows(), rows.dim(),
                                        initialize_row<decltype(rows)>{rows, internals(values), shape.origin});
  }
}

}  // namespace EMBEDBAG_DETAIL

/// Overwrites every row with values from a `uniform` or a `normal`. Throws if the view is unsound.
template <back_end Backend, table_like Table>
EMBEDBAG_API void initialize(Backend& backend, Table&& table, const initializer& values) {
  detail::initialize_tables(backend, table, [&](std::int64_t /*index*/) { return values; });
}

/// Fills each static table from its own initializer; a dynamic one fills each row as its key arrives. A shard gets the
/// values of its part of the whole table, and needs no other rank.
template <back_end Backend, detail::schema_model Model>
EMBEDBAG_API void initialize(Backend& backend, Model&& model) {
  detail::initialize_tables(backend, model,
                            [&](std::int64_t index) { return model.schema().table(index).initializer; });
}

}  // namespace embedbag::inline EMBEDBAG_ABI
