// The gradient of a lookup with respect to its weights.
#pragma once

#include <embedbag/seam/score_kernels.hpp>

#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// Options for weight_gradient() on a collection.
struct weight_gradient_options {
  /// One flag for each feature, or empty for all features. A feature whose flag is false gets zero weight gradients.
  /// The flag must be false for features with max or min pooling.
  std::vector<bool> feature_requires_grad = {};
};

namespace EMBEDBAG_DETAIL {

template <back_end Backend, model_like Model, collection_batch Batch, collection_matrices Gradient, class Weights,
          pooling_rule Pooling>
void differentiate_by_weights(Backend& backend, const Model& model, const Batch& batch, const Gradient& d_out,
                              Weights& d_weights, const std::vector<bool>* wanted, const Pooling& rule) {
  const batch_call arguments = describe_call<Backend>(model, batch, d_out, rule);
  auto scoring = score_call<Backend>::template of<Model, Batch, Gradient>(d_weights);
  scoring.divide = entry<divide_scores<Backend, kernel_pooling<Backend, Pooling>>>();
  scoring.wanted = wanted;
  entry<score_ids<Backend>>()(backend, arguments, scoring, pass_over(backend, model, "weight_gradient"));
}

}  // namespace EMBEDBAG_DETAIL

/// Fills `d_weights`, one float per id, with the exact gradient of the lookup with respect to each weight. A skipped id
/// gets 0, and absent weights count as 1. It reads the table, so call it before the update. Throws the same errors as
/// lookup().
template <pooling_rule Pooling = pooling::of_features<>, back_end Backend, model_like Model, collection_batch Batch,
          matrix_like Gradient>
  requires(!detail::schema_model<Model>)
EMBEDBAG_API void weight_gradient(Backend& backend, const Model& model, const Batch& batch, const Gradient& d_out,
                                  array_view<float, typename Backend::space_type> d_weights, Pooling rule = {}) {
  static_assert(!table_like<Model> || !detail::fixed_combiner<Pooling> || !detail::may_pick_a_row<Pooling> ||
                    detail::is_of_features<Pooling>,
                "max and min pooling take no weights, so have no weight gradient");
  static_assert(!detail::has_divisor<Pooling> || detail::has_slope<Pooling>,
                "a weight gradient needs the pooling's divisor_slope()");
  detail::differentiate_by_weights(backend, model, batch, d_out, d_weights, nullptr, rule);
}

/// The weight gradient for a collection. With a jagged batch, `d_weights` is one float array as long as the ids.
/// Otherwise it holds one such array for each feature.
template <pooling_rule Pooling = pooling::of_features<>, back_end Backend, detail::schema_model Model,
          collection_batch Batch, collection_matrices Gradient, contiguous_array Weights>
EMBEDBAG_API void weight_gradient(Backend& backend, const Model& model, const Batch& batch, const Gradient& d_out,
                                  Weights&& d_weights, const weight_gradient_options& options = {}) {
  detail::differentiate_by_weights(backend, model, batch, d_out, d_weights, &options.feature_requires_grad, Pooling{});
}

}  // namespace embedbag::inline EMBEDBAG_ABI
