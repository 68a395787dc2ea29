// Limits the norm of the rows that a batch uses, like PyTorch's max_norm.
#pragma once

#include <embedbag/core/number_checks.hpp>
#include <embedbag/seam/arguments.hpp>
#include <embedbag/seam/renorm_kernel.hpp>

namespace embedbag::inline EMBEDBAG_ABI {

/// Options for renorm().
struct renorm_options {
  double max_norm = 1;
  /// The p of the p-norm. It must be above 0, and may be infinite.
  double norm_type = 2;
};

namespace EMBEDBAG_DETAIL {

inline void check_renorm(const renorm_options& options) {
  require_at_least_zero("max_norm", options.max_norm);
  if (options.norm_type != infinity<double>()) require_above_zero("norm_type", options.norm_type);
}

template <back_end Backend>
struct limit_norms {
  static void run(Backend& backend, const batch_call& arguments, const renorm_options& options,
                  renorm_kernel<Backend> kernel, pass_ref<Backend> ranks);
};

}  // namespace EMBEDBAG_DETAIL

/// Scales down each row that the batch uses, once, if its norm exceeds `max_norm`. Frozen tables are unchanged, and
/// keys that have no row are ignored. Throws on a bad offset, id or option. A failed call changes nothing.
template <back_end Backend, model_like Model, collection_batch Batch>
EMBEDBAG_API void renorm(Backend& backend, Model&& model, const Batch& batch, const renorm_options& options) {
  static_assert(trainable_layout<detail::layout_of<Model>>, "renorm cannot rescale a quantised or read-only layout");
  detail::require_writable<Backend, Model>();
  if constexpr (trainable_layout<detail::layout_of<Model>>) {
    detail::entry<detail::limit_norms<Backend>>()(
        backend, detail::describe_call<Backend>(model, batch), options,
        detail::entry<detail::renorm_rows<Backend, detail::layout_of<Model>>>(),
        detail::pass_over(backend, model, "renorm"));
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI
