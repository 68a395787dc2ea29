// The calls on a mixed collection. They take what a collection's do, and treat each table as its own calls do. All
// features of a dynamic table count as one batch of it, and a frozen one takes no keys.
#pragma once

#include <embedbag/model/collection_training.hpp>
#include <embedbag/model/dynamic/entries.hpp>
#include <embedbag/model/dynamic/mixed_collection.hpp>
#include <embedbag/model/dynamic/passes.hpp>

#include <cstdint>
#include <iterator>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

/// A mixed collection's present rows, as if they were a collection's, and a checked batch for them.
template <back_end Backend, class Mixed, collection_batch Batch, class Matrices>
class mixed_call {
 public:
  using layout_type = layout_of<Mixed>;
  using value_type = value_of<Mixed>;

  call<Backend> work;

  mixed_call(Backend& backend, const Mixed& model, const Batch& batch, const char* name, const Matrices& matrices)
      : work(backend), model_(model), batches_(batch), matrices_(matrices) {
    require_reachable<Backend, Mixed>();
    if constexpr (collection_matrices<Matrices>) {
      require_reachable<Backend, matrix_in<const Matrices>>();
      require_element_for<value_type, gradient_in<Matrices>>();
    }
    require(check_features(work, schema(), batches_, name, matrices));
  }

  const embedbag::schema& schema() const { return model_.schema(); }
  auto table(std::int64_t index) const { return model_.parts()[index].rows; }
  auto features() const { return features_of<Backend>(*this, batches_, matrices_); }

  auto table_of() const {
    return [this](std::int64_t feature) { return schema().table_of(feature); };
  }

 private:
  const Mixed& model_;
  feature_batches<Batch> batches_;
  const Matrices& matrices_;
};

}  // namespace detail

/// As for a collection, and read-only as for a dynamic table: it inserts nothing, and needs scratch for the ids.
template <back_end Backend, row_layout Layout, memory_space Space, collection_batch Batch, collection_matrices Out>
void lookup(Backend& backend, const mixed_collection<Layout, Space>& model, const Batch& batch, Out&& out) {
  detail::require_output<Backend, detail::matrix_in<Out>>();
  detail::mixed_call given(backend, model, batch, "out", out);
  detail::require(detail::check_outputs_apart(given.features()));
  detail::look_up_known(given.work, model.parts(), given.features(), given.table_of());
}

/// The same, but first gives rows to the keys that dynamic tables lack. A refused call changes no table.
template <back_end Backend, row_layout Layout, memory_space Space, collection_batch Batch, collection_matrices Out>
void lookup_or_insert(Backend& backend, mixed_collection<Layout, Space>& model, const Batch& batch, Out&& out) {
  detail::require_output<Backend, detail::matrix_in<Out>>();
  detail::mixed_call given(backend, model, batch, "out", out);
  detail::require(detail::check_outputs_apart(given.features()));
  detail::look_up_inserting(given.work, model.parts(), given.features(), given.table_of());
}

/// Fills each static table from its own initializer. A dynamic one fills each row as its key arrives.
template <back_end Backend, row_layout Layout, memory_space Space>
void initialize(Backend& backend, mixed_collection<Layout, Space>& model) {
  for (std::int64_t index = 0; index < model.table_count(); ++index) {
    const table_spec& spec = model.schema().table(index);
    if (!spec.dynamic) initialize(backend, model.static_table(index), spec.initializer);
  }
}

/// As for a collection. A dynamic table's slices are by key.
template <back_end Backend, row_layout Layout, memory_space Space, collection_batch Batch, collection_matrices Gradient,
          slices_per_table Slices>
void backward(Backend& backend, const mixed_collection<Layout, Space>& model, const Batch& batch, const Gradient& d_out,
              Slices&& grads, const backward_options<typename Backend::space_type>& options = {}) {
  detail::require_one_per_table(grads, model);
  detail::mixed_call given(backend, model, batch, "d_out", d_out);
  const auto features = given.features();
  for (std::int64_t index = 0; index < features.size(); ++index) {
    detail::require_slices_apart(std::data(grads)[model.schema().table_of(index)], features[index]);
  }
  detail::backward_by_key<detail::gradient_in<Gradient>>(given.work, model.parts(), features, std::data(grads), options,
                                                         given.table_of());
}

/// The same, into new slices.
template <back_end Backend, row_layout Layout, memory_space Space, collection_batch Batch, collection_matrices Gradient>
[[nodiscard]] auto backward(Backend& backend, const mixed_collection<Layout, Space>& model, const Batch& batch,
                            const Gradient& d_out, const backward_options<typename Backend::space_type>& options = {}) {
  auto grads = detail::new_slices_for<Backend>(model);
  backward(backend, model, batch, d_out, grads, options);
  return grads;
}

/// As for a collection. Keys that have no row are passed over.
template <back_end Backend, update_rule Rule, memory_space OptimizerSpace, row_layout Layout, memory_space Space,
          slices_per_table Slices>
void update(Backend& backend, optimizer::basic<Rule, OptimizerSpace>& optimizer, mixed_collection<Layout, Space>& model,
            const Slices& grads, const update_options& options = {}) {
  detail::require_reachable<Backend, mixed_collection<Layout, Space>>();
  detail::require_element_for<typename Layout::value_type, detail::value_of<detail::element_of<const Slices>>>();
  detail::require_one_per_table(grads, model);
  optimizer.require_shape_of(model);
  detail::call work(backend);
  detail::update_from_slices(work, optimizer, model.parts(), std::data(grads), options);
}

/// backward() and update() in one pass. A refused call changes no table.
template <back_end Backend, update_rule Rule, memory_space OptimizerSpace, row_layout Layout, memory_space Space,
          collection_batch Batch, collection_matrices Gradient>
void backward_update(Backend& backend, optimizer::basic<Rule, OptimizerSpace>& optimizer,
                     mixed_collection<Layout, Space>& model, const Batch& batch, const Gradient& d_out,
                     const backward_update_options<typename Backend::space_type>& options = {}) {
  optimizer.require_shape_of(model);
  detail::mixed_call given(backend, model, batch, "d_out", d_out);
  detail::require_gradients_apart("the table", given.features(),
                                  [&](std::int64_t index) { return given.table(model.schema().table_of(index)); });
  detail::update_by_key<detail::gradient_in<Gradient>>(given.work, optimizer, model.parts(), given.features(), options,
                                                       given.table_of());
}

/// As for a collection.
template <back_end Backend, row_layout Layout, memory_space Space, collection_batch Batch, collection_matrices Gradient,
          contiguous_array Weights>
void weight_gradient(Backend& backend, const mixed_collection<Layout, Space>& model, const Batch& batch,
                     const Gradient& d_out, Weights&& d_weights, const weight_gradient_options& options = {}) {
  detail::mixed_call given(backend, model, batch, "d_out", d_out);
  const auto features = given.features();
  const auto weighted = detail::weighted_features<Backend, Batch>(features, d_weights, options);
  detail::keyed_batch keyed(given.work, model.parts(), features, given.table_of());
  keyed.find();
  detail::write_weight_gradients<detail::gradient_in<Gradient>>(backend, keyed.by_row(weighted));
}

/// As for a dynamic table: it comes after the batch's lookup_or_insert(), and beside no call that writes the model.
template <back_end Backend, row_layout Layout, memory_space Space, collection_batch Batch, memory_space SortedSpace>
void sort_batch(Backend& backend, const mixed_collection<Layout, Space>& model, const Batch& batch,
                sorted_batch<SortedSpace>& sorted) {
  const detail::no_matrices none;
  detail::mixed_call given(backend, model, batch, "", none);
  detail::sort_by_key(given.work, model.parts(), given.features(), sorted, given.table_of());
}

/// As for a collection. Keys that have no row are passed over.
template <back_end Backend, row_layout Layout, memory_space Space, collection_batch Batch>
void renorm(Backend& backend, mixed_collection<Layout, Space>& model, const Batch& batch,
            const renorm_options& options) {
  const detail::no_matrices none;
  detail::mixed_call given(backend, model, batch, "", none);
  detail::renorm_by_key(given.work, model.parts(), given.features(), options, given.table_of());
}

/// A new mixed collection in the back end's space, with copies of all the tables.
template <back_end Backend, row_layout Layout, memory_space Space>
[[nodiscard]] mixed_collection<Layout, typename Backend::space_type> copy_to(
    Backend& /*backend*/, const mixed_collection<Layout, Space>& from) {
  mixed_collection<Layout, typename Backend::space_type> copy(from.schema());
  for (std::int64_t index = 0; index < from.table_count(); ++index) {
    if (from.schema().table(index).dynamic) {
      copy.dynamic_table(index).copy_from(from.dynamic_table(index));
    } else {
      detail::copy_packed<typename Backend::space_type, Space>(copy.static_table(index).data(),
                                                               detail::footprint::of(from.static_table(index)));
    }
  }
  return copy;
}

}  // namespace embedbag::inline EMBEDBAG_ABI
