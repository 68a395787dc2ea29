// An optimizer's step, from slices or straight from the gradient of a lookup's output.
#pragma once

#include <embedbag/ops/backward.hpp>
#include <embedbag/optimizer/basic.hpp>
#include <embedbag/seam/step_kernel.hpp>

#include <optional>

namespace embedbag::inline EMBEDBAG_ABI {

/// Options for update().
struct update_options {
  /// Multiplies each row's summed gradient, for example by the inverse of the loss scale.
  double gradient_scale = 1;
  /// Clamps each value of the scaled gradient to [-clip, clip].
  std::optional<double> clip = std::nullopt;
  /// Also fails with errc::bad_value if a summed and scaled gradient, a row or its state would overflow, where
  /// otherwise they saturate. This costs a second pass.
  bool refuse_non_finite = false;
};

/// Options for backward_update(): the members of update_options, then those of backward_options.
template <memory_space Space = memory::host>
struct backward_update_options {
  double gradient_scale = 1;
  std::optional<double> clip = std::nullopt;
  bool refuse_non_finite = false;
  bool scale_grad_by_freq = false;
  const sorted_batch<Space>* sorted = nullptr;
};

namespace EMBEDBAG_DETAIL {

template <back_end Backend>
struct step_call {
  optimizer_core& optimizer;
  update_options options;
  step_kernels<Backend> kernels;

  template <class Gradient, pooling_rule Pooling, model_like Model, update_rule Rule, memory_space Space>
  static step_call of(Model& model, optimizer::basic<Rule, Space>& stepped, const update_options& chosen) {
    require_reachable<Backend, optimizer::basic<Rule, Space>>();
    require_writable<Backend, Model>();
    return {internals(stepped), chosen, for_gradients_at<Gradient>(model, []<class Element>(Element) {
              return step_kernels<Backend>::template of<layout_of<Model>, Rule, Element, Pooling>();
            })};
  }
};

template <back_end Backend>
struct step_by_slices {
  static void run(Backend& backend, const model_ref& model, const slices_list& grad, const step_call<Backend>& step,
                  pass_ref<Backend> ranks);
};

template <back_end Backend>
struct step_by_batch {
  static void run(Backend& backend, const batch_call& arguments, const summing_options& options,
                  const step_call<Backend>& step, pass_ref<Backend> ranks);
};

}  // namespace EMBEDBAG_DETAIL

/// Runs one optimizer step on the rows in `grad`, which is slices, or for a collection an array with slices for each
/// table. Ids may be in any order and may repeat. Keys that have no row are ignored.
///
/// In a sharded collection, a replicated table's slices must be the same on all ranks, and a column-sharded table's
/// slices must have the same ids on all ranks. The output of backward() meets both conditions.
///
/// Throws on a bad id, shape or option, and errc::bad_value if a value that is not finite would reach a row. A failed
/// call changes nothing.
template <back_end Backend, update_rule Rule, memory_space Space, model_like Model, detail::model_slices Slices>
EMBEDBAG_API void update(Backend& backend, optimizer::basic<Rule, Space>& optimizer, Model&& model, const Slices& grad,
                         const update_options& options = {}) {
  using value = detail::value_of<Model>;
  detail::require_element_for<value, detail::value_of<detail::item_in<const Slices>>>();
  detail::entry<detail::step_by_slices<Backend>>()(
      backend, detail::ref_of(model), detail::slices_list::of<Backend>(grad),
      detail::step_call<Backend>::template of<value, pooling::none>(model, optimizer, options),
      detail::pass_over<void, Rule>(backend, model, "update"));
}

/// Fuses backward() and update() into one pass that never materialises the gradient. Throws as they do, and a failed
/// call changes nothing. For a sharded collection, every rank must pass the same options.
template <pooling_rule Pooling = pooling::of_features<>, back_end Backend, update_rule Rule, memory_space Space,
          model_like Model, collection_batch Batch, collection_matrices Gradient>
EMBEDBAG_API void backward_update(Backend& backend, optimizer::basic<Rule, Space>& optimizer, Model&& model,
                                  const Batch& batch, const Gradient& d_out,
                                  const backward_update_options<typename Backend::space_type>& options = {},
                                  Pooling rule = {}) {
  using gradient = detail::value_of<detail::item_in<const Gradient>>;
  const detail::batch_call arguments = detail::describe_call<Backend>(model, batch, d_out, rule);
  const auto step = detail::step_call<Backend>::template of<gradient, Pooling>(
      model, optimizer, {options.gradient_scale, options.clip, options.refuse_non_finite});
  detail::entry<detail::step_by_batch<Backend>>()(backend, arguments, detail::summing_options::of(options), step,
                                                  detail::pass_over<gradient, Rule>(backend, model, "backward_update"));
}

/// This overload takes a pooling as the last argument, and uses the default options.
template <class Named = void, back_end Backend, update_rule Rule, memory_space Space, model_like Model,
          collection_batch Batch, collection_matrices Gradient, pooling_rule Pooling>
  requires detail::names_or_omits<Named, Pooling>
EMBEDBAG_API void backward_update(Backend& backend, optimizer::basic<Rule, Space>& optimizer, Model&& model,
                                  const Batch& batch, const Gradient& d_out, Pooling rule) {
  backward_update(backend, optimizer, model, batch, d_out, {}, rule);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
