// The pooled lookup.
#pragma once

#include <embedbag/backend/host/host.hpp>
#include <embedbag/ops/broadcast.hpp>
#include <embedbag/seam/arguments.hpp>
#include <embedbag/seam/fill_kernels.hpp>
#include <embedbag/seam/one_sample.hpp>

#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

/// The fast paths for one sample of a collection. They return false if the arguments are not one valid sample.
struct look_up_sample {
  static bool run(backend::host& cpu, const sample_plan& plan, const sample_job& job, sample_pooler kernel);
};

struct look_up_keyed_sample {
  static bool run(backend::host& cpu, const model_ref& model, const sample_job& job, sample_pooler kernel);
};

template <model_like Model, pooling_rule Pooling>
bool look_up_one_sample(backend::host& cpu, const Model& model, const bag_arrays& batch, const any_matrix& out,
                        [[maybe_unused]] const Pooling& rule) {
  if constexpr (table_like<Model>) {
    return look_up_one_bag(cpu, model, batch, out, rule);
  } else if constexpr (schema_model<Model> && local_model<Model>) {
    const sample_plan* const plan = ref_of(model).plan;
    if (out.rows != 1 || plan == nullptr) return false;
    const sample_job job = {cpu.isa(), host_pooler_for<layout_of<Model>, Pooling>(), batch, out};
    const sample_pooler kernel = entry<pool_sample<layout_of<Model>>>();
    if constexpr (may_have_keys<Model>) {
      return entry<look_up_keyed_sample>()(cpu, ref_of(model), job, kernel);
    } else {
      return entry<look_up_sample>()(cpu, *plan, job, kernel);
    }
  } else {
    return false;
  }
}

template <back_end Backend>
struct look_up_table {
  static status run(Backend& backend, const any_rows& table, const bag_arrays& batch, const any_matrix& out,
                    const call_pooling& pooling, const pooler_of<Backend>& pooler);
};

/// For a collection of static tables.
template <back_end Backend>
struct look_up_rows {
  static status run(Backend& backend, const batch_call& arguments, const pooler_of<Backend>& pooler);
};

template <back_end Backend, bool Inserts>
struct look_up_keys {
  static status run(Backend& backend, const batch_call& arguments, const pooler_of<Backend>& pooler,
                    initialize_kernel<Backend> initialize, pass_ref<Backend> ranks);
};

template <bool Inserts, back_end Backend, model_like Model, lookup_batch Batch, collection_matrices Out,
          pooling_rule Pooling>
status look_up(Backend& backend, Model& model, const Batch& batch, Out& out, const Pooling& rule) {
  using layout_type = layout_of<Model>;
  require_output<Backend, item_in<Out>>();
  require_batch_call<Backend, Model, Batch, std::remove_const_t<Out>, Pooling>();
  if constexpr (pools_samples<Backend> && !Inserts && one_batch<Batch> && matrix_like<Out>) {
    if (look_up_one_sample(backend, model, internals(batch), any_matrix::of(out.view()), rule)) return {};
  }
  const pooler_of<Backend> pooler = internals_of<Backend>::template pooler_for<layout_type, Pooling>();
  if constexpr (may_have_keys<Model>) {
    initialize_kernel<Backend> initialize = nullptr;
    if constexpr (Inserts) initialize = initialize_kernel_for<Backend, layout_type>();
    return entry<look_up_keys<Backend, Inserts>>()(backend, describe_call<Backend>(model, batch, out, rule), pooler,
                                                   initialize,
                                                   pass_over(backend, model, Inserts ? "lookup_or_insert" : "lookup"));
  } else if constexpr (schema_model<Model>) {
    return entry<look_up_rows<Backend>>()(backend, describe_call<Backend>(model, batch, out, rule), pooler);
  } else if constexpr (one_batch<Batch> && matrix_like<Out>) {
    return entry<look_up_table<Backend>>()(backend, any_rows::of(model), internals(batch), any_matrix::of(out.view()),
                                           call_pooling::of<is_synchronous<Backend>>(rule), pooler);
  }
}

}  // namespace EMBEDBAG_DETAIL

/// Like lookup(), but returns a failure instead of throwing it.
template <pooling_rule Pooling = pooling::of_features<>, back_end Backend, model_like Model, lookup_batch Batch,
          collection_matrices Out>
EMBEDBAG_API status try_lookup(Backend& backend, const Model& model, const Batch& batch, Out&& out, Pooling rule = {}) {
  // A table's lookup on the host never throws, so a small program is spared the exception handler.
  if constexpr (table_like<Model> && detail::is_synchronous<Backend>) {
    return detail::look_up<false>(backend, model, batch, out, rule);
  } else {
    return detail::outcome_of([&] { return detail::look_up<false>(backend, model, batch, out, rule); });
  }
}

/// Pools each bag's rows into a row of `out`. Throws on a bad shape, offset or id, and `out` is then unspecified.
///
/// For a single table, name a pooling. `out` is `batch.size()` by `dim()`, or has one row per id with pooling::none.
/// For a collection, `out` is one wide matrix or one matrix per feature. Features may have different batch sizes only
/// in the second form.
///
/// A lookup never inserts a key, and does not update the recency or frequency that eviction uses. It needs scratch
/// memory only for keys and for jagged_lengths.
template <pooling_rule Pooling = pooling::of_features<>, back_end Backend, model_like Model, lookup_batch Batch,
          collection_matrices Out>
EMBEDBAG_API void lookup(Backend& backend, const Model& model, const Batch& batch, Out&& out, Pooling rule = {}) {
  detail::require(detail::look_up<false>(backend, model, batch, out, rule));
}

/// The lookup for training. It first inserts the keys that dynamic tables lack, lowest keys first if not all fit, and
/// counts as one use of each key. Nothing is inserted into a frozen table. Waits for the device.
///
/// Throws the same errors as lookup(), or errc::too_large under when_full::error. A failed call leaves the model
/// unchanged.
template <pooling_rule Pooling = pooling::of_features<>, back_end Backend, model_like Model, collection_batch Batch,
          collection_matrices Out>
EMBEDBAG_API void lookup_or_insert(Backend& backend, Model&& model, const Batch& batch, Out&& out, Pooling rule = {}) {
  static_assert(!table_like<Model>, "only a dynamic_table inserts keys: this table has all its rows, so use lookup");
  static_assert(!detail::may_have_keys<Model> || trainable_layout<detail::layout_of<Model>>,
                "a quantised table cannot make rows of its own: fill it with assign_rows(), and read it with lookup()");
  if constexpr (detail::may_have_keys<Model>) detail::require_writable<Backend, Model>();
  detail::require(detail::look_up<true>(backend, model, batch, out, rule));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
