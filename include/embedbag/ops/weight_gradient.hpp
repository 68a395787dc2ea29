// The gradient of a lookup with respect to its weights.
#pragma once

#include <embedbag/seam/arguments.hpp>
#include <embedbag/seam/weight_kernel.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// Options for weight_gradient() on a collection.
struct weight_gradient_options {
  /// One flag for each feature, or empty for all features. A feature whose flag is false gets zero weight gradients.
  /// The flag must be false for features with max or min pooling.
  std::vector<bool> feature_requires_grad = {};
};

namespace EMBEDBAG_DETAIL {

struct weights_place {
  float* data;
  std::int64_t size;
};

template <back_end Backend>
struct weigh_ids {
  /// A jagged batch has one array in `d_weights`.
  static void run(Backend& backend, const batch_call& arguments, list_ref<weights_place> d_weights,
                  const std::vector<bool>* wanted, weight_kernel<Backend> kernel, pass_ref<Backend> ranks);
};

template <back_end Backend, model_like Model, collection_batch Batch, collection_matrices Gradient, class Weights,
          pooling_rule Pooling>
void differentiate_by_weights(Backend& backend, const Model& model, const Batch& batch, const Gradient& d_out,
                              Weights& d_weights, const std::vector<bool>* wanted, const Pooling& rule) {
  static_assert(!copied_batch<Batch>, "weight_gradient() takes the batch itself, not its routed_batch");
  const batch_call arguments = describe_call<Backend>(model, batch, d_out, rule);
  const auto place_of_feature = [](const void* source, [[maybe_unused]] std::int64_t index) {
    auto& given = *static_cast<Weights*>(const_cast<void*>(source));
    array_view<float, typename Backend::space_type> own;
    if constexpr (jagged_batch<Batch>) {
      own = given;
    } else {
      own = std::data(given)[index];
    }
    return weights_place{own.data(), own.size()};
  };
  // Other ranks' rows arrive decoded.
  using layout_type = std::conditional_t<local_model<Model>, layout_of<Model>, layout::floating<value_of<Model>>>;
  using given_element = value_of<item_in<const Gradient>>;
  using element =
      std::conditional_t<std::same_as<arithmetic_of<given_element>, value_of<Model>>, given_element, value_of<Model>>;
  entry<weigh_ids<Backend>>()(
      backend, arguments, {&d_weights, jagged_batch<Batch> ? 1 : count_of(d_weights), place_of_feature}, wanted,
      entry<find_weight_gradients<Backend, layout_type, element, kernel_pooling<Backend, Pooling>>>(),
      pass_over(backend, model, "weight_gradient"));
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
