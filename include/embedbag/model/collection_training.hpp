// Gradients and updates of a collection. `d_out` has the form and shape of the lookup's output, and a table that
// features share gets the sum over them.
#pragma once

#include <embedbag/engine/renorm.hpp>
#include <embedbag/engine/targets.hpp>
#include <embedbag/engine/update.hpp>
#include <embedbag/engine/weight_gradient.hpp>
#include <embedbag/model/collection/batch.hpp>
#include <embedbag/model/collection_serving.hpp>

#include <cstdint>
#include <iterator>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// An array with one indexed_slices or slices_view for each table.
template <class Slices>
concept slices_per_table = slices_like<detail::element_of<Slices>>;

/// For a collection's weight_gradient().
struct weight_gradient_options {
  /// One for each feature; the others' weight gradients are zero. Empty means all. It must leave out max and min.
  std::vector<bool> feature_requires_grad = {};
};

namespace detail {

template <collection_matrices Matrices>
using gradient_in = value_of<matrix_in<const Matrices>>;

template <class Slices, class Model>
void require_one_per_table(const Slices& grads, const Model& model) {
  require(check_count("grads", std::size(grads), "slices", model.schema().table_count(), "tables"));
}

/// Empty slices for each table.
template <back_end Backend, class Model>
auto new_slices_for(const Model& model) {
  return std::vector<indexed_slices<value_of<Model>, typename Backend::space_type>>(model.schema().tables().size());
}

/// The checked features of a backward pass.
template <back_end Backend, collection_like Collection, class Batches, collection_matrices Gradient>
auto gradient_features(call<Backend>& work, const Collection& model, Batches& batches, const Gradient& d_out) {
  require_reachable<Backend, matrix_in<const Gradient>>();
  require_element_for<value_of<Collection>, gradient_in<Gradient>>();
  require(check_features(work, model.schema(), batches, "d_out", d_out));
  return features_of<Backend>(model, batches, d_out);
}

/// Throws if a table that is about to be written holds the gradient that one of its features reads.
template <class Features, class TableOf>
void require_gradients_apart(const char* name, const Features& features, const TableOf& table_of) {
  for (std::int64_t index = 0; index < features.size(); ++index) {
    const feature_base& feature = features[index];
    const status apart =
        check_apart(name, footprint::of(table_of(index)), "the gradient", footprint::of(feature.matrix));
    if (!apart.ok()) fail(located(feature.site, apart));
  }
}

template <back_end Backend, collection_like Collection>
auto writable_tables(Collection& model) {
  return [&model](std::int64_t index) {
    auto rows = model.table(index);
    return writable<Backend>(rows);
  };
}

/// The lazy_list of the features, each with its array of `d_weights`. It borrows its arguments.
template <back_end Backend, collection_batch Batch, class Features, contiguous_array Weights>
auto weighted_features(const Features& features, Weights& d_weights, const weight_gradient_options& options) {
  const std::vector<bool>& wanted = options.feature_requires_grad;
  const std::int64_t count = features.size();
  if (!wanted.empty()) require(check_count("feature_requires_grad", wanted.size(), "values", count, "features"));
  if (!jagged_batch<Batch>) require(check_count("d_weights", std::size(d_weights), "arrays", count, "features"));
  return lazy_list{count, [&features, &d_weights, &wanted](std::int64_t index) {
                     using floats = array_view<float, typename Backend::space_type>;
                     const bool is_wanted = wanted.empty() || wanted[static_cast<std::size_t>(index)];
                     if constexpr (jagged_batch<Batch>) {
                       return with_weight_gradient(features[index], floats(d_weights), is_wanted);
                     } else {
                       return with_weight_gradient(features[index], floats(std::data(d_weights)[index]), is_wanted);
                     }
                   }};
}

template <class Targets>
struct zero_stacked_row {
  Targets targets;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t key) const {
    const auto& target = targets[table_of_row(targets, key)];
    zero_row{target.values, target.dim, target.stride}(team, key - target.first_stacked_row);
  }
};

}  // namespace detail

/// Fills a slices for each table; a frozen table's are empty. Throws as a table's backward() does, naming the feature.
template <back_end Backend, collection_like Collection, collection_batch Batch, collection_matrices Gradient,
          slices_per_table Slices>
void backward(Backend& backend, const Collection& model, const Batch& batch, const Gradient& d_out, Slices&& grads,
              const backward_options<typename Backend::space_type>& options = {}) {
  const schema& described = model.schema();
  detail::require_one_per_table(grads, model);
  detail::call work(backend);
  detail::feature_batches batches(batch);
  const auto features = detail::gradient_features(work, model, batches, d_out);
  for (std::int64_t index = 0; index < features.size(); ++index) {
    detail::require_slices_apart(std::data(grads)[described.table_of(index)], features[index]);
  }
  const auto gradients =
      detail::gradients_of<detail::gradient_in<Gradient>>(work, features, described.stacked_rows(), options);
  detail::write_slices(work, gradients, detail::stacked_table_of(described), std::data(grads));
}

/// The same, into new slices.
template <back_end Backend, collection_like Collection, collection_batch Batch, collection_matrices Gradient>
[[nodiscard]] auto backward(Backend& backend, const Collection& model, const Batch& batch, const Gradient& d_out,
                            const backward_options<typename Backend::space_type>& options = {}) {
  auto grads = detail::new_slices_for<Backend>(model);
  backward(backend, model, batch, d_out, grads, options);
  return grads;
}

/// Overwrites `dense`, a collection of floats with the same tables, with the whole gradient: zeros in untouched rows.
template <back_end Backend, collection_like Collection, collection_batch Batch, collection_matrices Gradient,
          collection_like Dense>
void backward(Backend& backend, const Collection& model, const Batch& batch, const Gradient& d_out, Dense&& dense,
              const backward_options<typename Backend::space_type>& options = {}) {
  using element = typename detail::layout_of<Dense>::storage_type;
  static_assert(std::same_as<detail::layout_of<Dense>, layout::floating<element>>,
                "a dense gradient holds plain floats");
  detail::require_element_for<detail::value_of<Collection>, element>();
  const schema& described = model.schema();
  detail::require_same_tables("dense", dense.schema(), described);
  detail::call work(backend);
  detail::feature_batches batches(batch);
  const auto features = detail::gradient_features(work, model, batches, d_out);
  detail::require_gradients_apart("dense", features,
                                  [&](std::int64_t index) { return dense.table(described.table_of(index)); });
  const auto gradients =
      detail::gradients_of<detail::gradient_in<Gradient>>(work, features, described.stacked_rows(), options);

  std::int64_t widest = 0;
  auto targets = work.share(described.table_count(), [&](std::int64_t index) {
    const auto rows = detail::writable_tables<Backend>(dense)(index);
    detail::require(detail::check_apart("dense", detail::footprint::of(rows), "the table",
                                        detail::footprint::of(model.table(index))));
    widest = detail::larger(widest, rows.dim());
    return detail::dense_target<element>{{described.stacked_table_of(index), work.faults}, rows.data(), rows.stride()};
  });
  const trace_scope scope(backend, "reduce");
  detail::primitives_of(backend).for_each_row(described.stacked_rows(), widest,
                                              detail::zero_stacked_row<decltype(targets)>{targets});
  detail::primitives_of(backend).reduce_runs(gradients, targets);
}

/// One step of the optimizer, from a slices for each table. A refused call changes no table.
template <back_end Backend, update_rule Rule, memory_space Space, collection_like Collection, slices_per_table Slices>
void update(Backend& backend, optimizer::basic<Rule, Space>& optimizer, Collection&& model, const Slices& grads,
            const update_options& options = {}) {
  using value = detail::value_of<detail::element_of<const Slices>>;
  detail::require_element_for<detail::value_of<Collection>, value>();
  const schema& described = model.schema();
  detail::require_one_per_table(grads, model);
  optimizer.require_shape_of(model);
  detail::call work(backend);
  const auto features = detail::slices_features(work, detail::stacked_table_of(described), std::data(grads));
  const detail::lazy_list trained{described.table_count(), [&](std::int64_t index) {
                                    auto feature = features[index];
                                    if (described.table(index).frozen) feature.first_stacked_row = detail::skipped;
                                    return feature;
                                  }};
  detail::require_gradients_apart("the table", features, detail::writable_tables<Backend>(model));
  const auto gradients = detail::gradients_of<value>(work, trained, described.stacked_rows());
  detail::apply_updates(work, gradients, optimizer, detail::stacked_table_of(described),
                        detail::writable_tables<Backend>(model), options);
}

/// backward() and update() in one pass, which never builds the gradient. A refused call changes no table.
template <back_end Backend, update_rule Rule, memory_space Space, collection_like Collection, collection_batch Batch,
          collection_matrices Gradient>
void backward_update(Backend& backend, optimizer::basic<Rule, Space>& optimizer, Collection&& model, const Batch& batch,
                     const Gradient& d_out, const backward_update_options<typename Backend::space_type>& options = {}) {
  const schema& described = model.schema();
  optimizer.require_shape_of(model);
  detail::call work(backend);
  detail::feature_batches batches(batch);
  const auto features = detail::gradient_features(work, model, batches, d_out);
  detail::require_gradients_apart("the table", features,
                                  [&](std::int64_t index) { return model.table(described.table_of(index)); });
  const auto gradients = detail::gradients_of<detail::gradient_in<Gradient>>(work, features, described.stacked_rows(),
                                                                             detail::for_backward(options));
  detail::apply_updates(work, gradients, optimizer, detail::stacked_table_of(described),
                        detail::writable_tables<Backend>(model), detail::for_update(options));
}

/// The gradient by each weight. `d_weights` is an array of floats like a jagged batch's ids, or else has such an array
/// for each feature's bags. Throws as a table's does, naming the feature.
template <back_end Backend, collection_like Collection, collection_batch Batch, collection_matrices Gradient,
          contiguous_array Weights>
void weight_gradient(Backend& backend, const Collection& model, const Batch& batch, const Gradient& d_out,
                     Weights&& d_weights, const weight_gradient_options& options = {}) {
  detail::call work(backend);
  detail::feature_batches batches(batch);
  const auto features = detail::gradient_features(work, model, batches, d_out);
  detail::write_weight_gradients<detail::gradient_in<Gradient>>(
      backend, detail::weighted_features<Backend, Batch>(features, d_weights, options));
}

/// Sorts the ids of all features for a later backward() or backward_update(). Otherwise as for a table.
template <back_end Backend, collection_like Collection, collection_batch Batch, memory_space Space>
void sort_batch(Backend& backend, const Collection& model, const Batch& batch, sorted_batch<Space>& sorted) {
  const detail::no_matrices none;
  detail::call work(backend);
  detail::feature_batches batches(batch);
  detail::require(detail::check_features(work, model.schema(), batches, "", none));
  sorted.sort(backend, detail::features_of<Backend>(model, batches, none), model.schema().stacked_rows());
}

/// Scales each row that any feature uses, once, if its norm is over max_norm. Frozen tables stay. Throws as a table's
/// renorm() does.
template <back_end Backend, collection_like Collection, collection_batch Batch>
void renorm(Backend& backend, Collection&& model, const Batch& batch, const renorm_options& options) {
  const schema& described = model.schema();
  const detail::no_matrices none;
  detail::call work(backend);
  detail::feature_batches batches(batch);
  detail::require(detail::check_features(work, described, batches, "", none));
  detail::renorm_rows(backend, detail::features_of<Backend>(model, batches, none), described.stacked_rows(),
                      detail::stacked_table_of(described), detail::writable_tables<Backend>(model), options);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
