// Fills tables with their starting values.
#pragma once

#include <embedbag/model/schema.hpp>
#include <embedbag/seam/fill_kernels.hpp>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

template <back_end Backend>
struct initialize_tables {
  /// `values` is null if the model has a schema.
  static void run(Backend& backend, const model_ref& model, const initializer* values,
                  initialize_kernel<Backend> kernel);
};

template <back_end Backend, model_like Model>
void initialize_model(Backend& backend, Model& model, const initializer* values) {
  static_assert(trainable_layout<layout_of<Model>>,
                "a quantised table cannot be initialised: fill a float one, then convert()");
  require_writable<Backend, Model>();
  entry<initialize_tables<Backend>>()(backend, ref_of(model), values,
                                      initialize_kernel_for<Backend, layout_of<Model>>());
}

}  // namespace EMBEDBAG_DETAIL

/// Overwrites every row with values from a `uniform` or a `normal`. Throws if the view is invalid, or if a value might
/// not fit the layout.
template <back_end Backend, table_like Table>
EMBEDBAG_API void initialize(Backend& backend, Table&& table, const initializer& values) {
  detail::internals(values).require_fits<detail::layout_of<Table>>();
  detail::initialize_model(backend, table, &values);
}

/// Fills each static table from its initializer in the schema. A dynamic table instead initialises each row when its
/// key is inserted. A shard gets the values of its part of the whole table, and the call involves no other rank.
template <back_end Backend, detail::schema_model Model>
EMBEDBAG_API void initialize(Backend& backend, Model&& model) {
  for (const table_spec& spec : model.schema().tables())
    detail::internals(spec.initializer).require_fits<detail::layout_of<Model>>();
  detail::initialize_model(backend, model, nullptr);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
