// The gradient of a lookup with respect to the tables. `d_out` has the form and the shape of the lookup's output, and a
// table that features share gets the sum over them.
#pragma once

#include <embedbag/ops/sort_batch.hpp>
#include <embedbag/seam/target_kernels.hpp>

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// Options for backward().
template <memory_space Space = memory::host>
struct backward_options {
  /// Divides a row's gradient by the number of times that its id occurs in the batch.
  bool scale_grad_by_freq = false;
  /// The result of sort_batch() on this batch. If it is given, the call skips its own sort.
  const sorted_batch<Space>* sorted = nullptr;
};

namespace EMBEDBAG_DETAIL {

template <class Target>
concept gradient_target = model_slices<Target> || model_like<Target> || matrix_like<Target>;

struct summing_options {
  bool by_frequency = false;
  const kept_batch* sorted = nullptr;

  template <class Options>
  static summing_options of(const Options& options) {
    return {options.scale_grad_by_freq, options.sorted != nullptr ? &internals(*options.sorted) : nullptr};
  }
};

/// A gradient goes into `slices`, or else into the tables of `dense`.
template <back_end Backend>
struct gradient_place {
  gradient_kernels<Backend> gradients;
  slices_kernel<Backend> into_slices = nullptr;
  slices_list slices = {};
  dense_kernel<Backend> into_dense = nullptr;
  model_ref dense = {};

  template <model_like Model, floating_element Gradient, pooling_rule Pooling, class Target>
  static gradient_place of(Target& grad) {
    using sums = delivered<Backend, Gradient, Pooling>;
    gradient_place made = {gradient_kernels<Backend>::template of<layout_of<Model>, Gradient, Pooling>()};
    if constexpr (model_like<Target>) {
      using element = typename layout_of<Target>::storage_type;
      static_assert(std::same_as<layout_of<Target>, layout::floating<element>>, "a dense gradient holds plain floats");
      require_element_for<value_of<Model>, element>();
      require_writable<Backend, Target>();
      made.into_dense = dense_kernel_for<Backend, sums, element>();
      made.dense = ref_of(grad);
    } else {
      made.into_slices = entry<sum_into_slices<Backend, sums>>();
      made.slices = slices_list::to_fill<Backend, value_of<Model>>(grad);
    }
    return made;
  }
};

template <back_end Backend>
struct find_gradient {
  static void run(Backend& backend, const batch_call& arguments, const summing_options& options,
                  const gradient_place<Backend>& place, pass_ref<Backend> ranks);
};

}  // namespace EMBEDBAG_DETAIL

/// Fills `grad` with the gradient of a lookup with respect to the tables. With max or min pooling, the tables must not
/// have changed since the lookup.
///
/// For a sparse gradient, `grad` is owned or borrowed slices, or for a collection an array with slices for each table.
/// They receive the rows that the batch uses, with ascending, distinct ids. A frozen table's slices are empty. A
/// dynamic table's ids are its keys, as signed numbers, and its `dense_rows` is any_key. A sharded collection gives the
/// gradient of this rank's shards, with rows and columns numbered within each shard.
///
/// For a dense gradient, `grad` is a matrix, or a floating-point model with the same static tables. Rows that the batch
/// does not use are set to zero.
///
/// Throws on a bad shape, offset or id, or if borrowed slices are too small.
template <pooling_rule Pooling = pooling::of_features<>, back_end Backend, model_like Model, collection_batch Batch,
          collection_matrices Gradient, detail::gradient_target Target>
EMBEDBAG_API void backward(Backend& backend, const Model& model, const Batch& batch, const Gradient& d_out,
                           Target&& grad, const backward_options<typename Backend::space_type>& options = {},
                           Pooling rule = {}) {
  if constexpr (matrix_like<Target>) {
    backward(backend, model, batch, d_out, detail::as_table(grad.view()), options, rule);
  } else {
    using gradient = detail::value_of<detail::item_in<const Gradient>>;
    const detail::batch_call arguments = detail::describe_call<Backend>(model, batch, d_out, rule);
    const auto place = detail::for_gradients_at<gradient>(model, [&]<class Element>(Element) {
      return detail::gradient_place<Backend>::template of<Model, Element, Pooling>(grad);
    });
    detail::entry<detail::find_gradient<Backend>>()(backend, arguments, detail::summing_options::of(options), place,
                                                    detail::pass_over<gradient>(backend, model, "backward"));
  }
}

/// Returns the gradient as new slices, or for a collection as a vector with slices for each table.
template <pooling_rule Pooling = pooling::of_features<>, back_end Backend, model_like Model, collection_batch Batch,
          collection_matrices Gradient>
[[nodiscard]] EMBEDBAG_API auto backward(Backend& backend, const Model& model, const Batch& batch,
                                         const Gradient& d_out,
                                         const backward_options<typename Backend::space_type>& options = {},
                                         Pooling rule = {}) {
  using slices = indexed_slices<detail::value_of<Model>, typename Backend::space_type>;
  std::conditional_t<detail::schema_model<Model>, std::vector<slices>, slices> grad;
  if constexpr (detail::schema_model<Model>) grad.resize(static_cast<std::size_t>(model.table_count()));
  backward(backend, model, batch, d_out, grad, options, rule);
  return grad;
}

/// These two overloads take a pooling as the last argument, and use the default options.
template <class Named = void, back_end Backend, model_like Model, collection_batch Batch, collection_matrices Gradient,
          detail::gradient_target Target, pooling_rule Pooling>
  requires detail::names_or_omits<Named, Pooling>
EMBEDBAG_API void backward(Backend& backend, const Model& model, const Batch& batch, const Gradient& d_out,
                           Target&& grad, Pooling rule) {
  backward(backend, model, batch, d_out, grad, {}, rule);
}

template <class Named = void, back_end Backend, model_like Model, collection_batch Batch, collection_matrices Gradient,
          pooling_rule Pooling>
  requires detail::names_or_omits<Named, Pooling>
[[nodiscard]] EMBEDBAG_API auto backward(Backend& backend, const Model& model, const Batch& batch,
                                         const Gradient& d_out, Pooling rule) {
  return backward(backend, model, batch, d_out, backward_options<typename Backend::space_type>{}, rule);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
