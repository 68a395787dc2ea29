// The batches, matrices and slices that calls take, and the plain descriptions that they are lowered to.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/core/bags.hpp>
#include <embedbag/core/indexed_slices.hpp>
#include <embedbag/model/type_checks.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

/// One batch for all features: `bags` or jagged_lengths. With B samples, bag `f * B + b` is sample `b` of feature `f`.
template <class Batch>
concept jagged_batch = std::derived_from<detail::internals_of<Batch>, detail::bag_arrays>;

/// A jagged batch, or an array with one `bags` for each feature.
template <class Batch>
concept collection_batch = jagged_batch<Batch> || requires(const Batch& batch) {
  { *std::data(batch) } -> std::convertible_to<const bags<typename Batch::value_type::space_type>&>;
};

/// One matrix of schema().total_width() columns, or an array with one matrix or matrix_view for each feature.
template <class Matrices>
concept collection_matrices = matrix_like<Matrices> || matrix_like<detail::element_of<Matrices>>;

/// An array with one indexed_slices or slices_view for each table.
template <class Slices>
concept slices_per_table = slices_like<detail::element_of<Slices>>;

namespace EMBEDBAG_DETAIL {

template <class Batch>
concept one_batch = std::same_as<internals_of<Batch>, bag_arrays>;

/// A sorted_batch: an array of `bags`, which may be the parts of one jagged batch.
template <class Batch>
concept copied_batch = requires(const Batch& batch) { internals(batch).was_jagged; };

template <class Slices>
concept model_slices = slices_like<Slices> || slices_per_table<Slices>;

/// Constrains the overloads whose last argument is a pooling. They must not match `{}`, which means default options.
template <class Named, class Pooling>
concept names_or_omits = std::is_void_v<Named> || std::same_as<Named, Pooling>;

/// For a call that has neither output nor gradient.
struct no_matrices {};

/// A matrix or slices, or the first in an array of them.
template <class Items>
auto* first_of(Items& items) {
  if constexpr (matrix_like<Items> || slices_like<Items>) {
    return &items;
  } else {
    return std::data(items);
  }
}

template <class Items>
using item_in = std::remove_pointer_t<decltype(first_of(std::declval<Items&>()))>;

template <class Items>
std::int64_t count_of(const Items& items) {
  if constexpr (matrix_like<const Items> || slices_like<const Items>) {
    return 1;
  } else {
    return static_cast<std::int64_t>(std::size(items));
  }
}

struct kept_batch;

/// One jagged batch, or else `parts`, one for each feature.
struct batch_ref {
  const bag_arrays* jagged = nullptr;
  const index_array* lengths = nullptr;  // if they stand for the jagged batch's offsets
  list_ref<bag_arrays> parts = {};
  /// Whether all the features read one array of ids.
  bool shares_ids = false;
  /// The features that have a single bag, which goes with the first row of a wide matrix.
  index_array broadcast = {};
  const kept_batch* kept = nullptr;  // of a sorted_batch
};

template <back_end Backend, collection_batch Batch>
batch_ref describe_batch(const Batch& batch) {
  batch_ref made;
  if constexpr (jagged_batch<Batch>) {
    require_reachable<Backend, Batch>();
    made = batch_ref{.jagged = &internals(batch), .shares_ids = true};
    if constexpr (!one_batch<Batch>) made.lengths = &internals(batch).lengths;
  } else {
    using part = typename Batch::value_type;
    require_reachable<Backend, part>();
    made.parts = {std::data(batch), count_of(batch), [](const void* first, std::int64_t index) {
                    return internals(static_cast<const part*>(first)[index]);
                  }};
    if constexpr (copied_batch<Batch>) {
      made.shares_ids = internals(batch).was_jagged;
      made.kept = &internals(batch);
    }
  }
  return made;
}

template <class Batch>
concept broadcasting = requires(const Batch& batch) { internals(batch).features; };

template <back_end Backend, broadcasting Batch>
batch_ref describe_batch(const Batch& batch) {
  batch_ref made = describe_batch<Backend>(internals(batch).batch);
  made.broadcast = internals(batch).features;
  return made;
}

enum class matrix_form : std::uint8_t { none, wide, per_feature };

struct matrices_ref {
  matrix_form form = matrix_form::none;
  any_matrix wide = {};
  list_ref<any_matrix> each = {};

  static matrices_ref of(no_matrices /*none*/) { return {}; }

  template <collection_matrices Matrices>
  static matrices_ref of(const Matrices& matrices) {
    if constexpr (matrix_like<Matrices>) {
      return {matrix_form::wide, any_matrix::of(matrices.view())};
    } else {
      const auto item = [](const void* first, std::int64_t index) {
        return any_matrix::of(static_cast<const item_in<const Matrices>*>(first)[index].view());
      };
      return {matrix_form::per_feature, {}, {std::data(matrices), count_of(matrices), item}};
    }
  }
};

/// The arguments of a call that reads a batch. It borrows them all.
struct batch_call {
  model_ref model;
  batch_ref batch;
  matrices_ref matrices;
  call_pooling pooling;
};

template <back_end Backend, model_like Model, class Batch, class Matrices, pooling_rule Pooling>
constexpr auto require_batch_call() {
  constexpr bool has_matrices = !std::same_as<Matrices, no_matrices>;
  require_reachable<Backend, Model>();
  static_assert(!has_matrices || schema_model<Model> || !is_of_features<Pooling>,
                "a call on one table needs a pooling, as in lookup<pooling::sum>(...)");
  static_assert(!has_matrices || !schema_model<Model> || is_of_features<Pooling>,
                "a collection's features have their own poolings: leave out the <pooling>");
  static_assert(!broadcasting<Batch> || (schema_model<Model> && matrix_like<Matrices>),
                "broadcast() is for a collection's lookup into one wide matrix");
  static_assert(
      schema_model<Model> || broadcasting<Batch> || (one_batch<Batch> && (matrix_like<Matrices> || !has_matrices)),
      "a call on one table takes one `bags` and one matrix");
  static_assert(local_model<Model> || is_synchronous<Backend> || std::same_as<Pooling, pooling::of_features<>>,
                "on a device, a sharded collection takes only the shipped poolings");
  if constexpr (has_matrices) {
    require_reachable<Backend, item_in<const Matrices>>();
    require_element_for<value_of<Model>, value_of<item_in<const Matrices>>>();
  }
}

/// Checks the types of a call's arguments, and lowers them.
template <back_end Backend, model_like Model, class Batch, class Matrices = no_matrices,
          pooling_rule Pooling = pooling::of_features<>>
batch_call describe_call(Model& model, const Batch& batch, const Matrices& matrices = {}, const Pooling& rule = {}) {
  require_batch_call<Backend, Model, Batch, Matrices, Pooling>();
  batch_call made = {ref_of(model), describe_batch<Backend>(batch), matrices_ref::of(matrices), {}};
  if constexpr (!std::same_as<Matrices, no_matrices>) made.pooling = call_pooling::of<is_synchronous<Backend>>(rule);
  return made;
}

/// A slices_view of any type.
struct any_slices {
  std::int64_t* ids = nullptr;
  std::int64_t capacity = 0;
  any_matrix values = {};
  std::int64_t dense_rows = 0;
  std::int64_t* count = nullptr;

  template <class T, memory_space Space>
  static any_slices of(const slices_view<T, Space>& view) {
    return {const_cast<std::int64_t*>(view.ids.data()), view.ids.size(), any_matrix::of(view.values), view.dense_rows,
            const_cast<std::int64_t*>(view.count)};
  }
};

/// The slices of each table.
struct slices_list : list_ref<any_slices> {
  /// Set if the slices are to be filled, and own their storage.
  void (*reshape)(const void* source, std::int64_t index, std::int64_t capacity, std::int64_t dim,
                  std::int64_t dense_rows) = nullptr;

  template <back_end Backend, model_slices Slices>
  static slices_list of(const Slices& slices) {
    using one = item_in<const Slices>;
    require_reachable<Backend, one>();
    return {{first_of(slices), count_of(slices), [](const void* first, std::int64_t index) {
               return any_slices::of(static_cast<const one*>(first)[index].view());
             }}};
  }

  template <back_end Backend, std::floating_point T, model_slices Slices>
  static slices_list to_fill(Slices& slices) {
    using one = item_in<Slices>;
    static_assert(std::same_as<T, value_of<one>>, "the slices of an f64 table hold double, and others float");
    static_assert(writable_matrix<decltype(std::declval<one&>().view().values)>,
                  "this call writes the slices, which are const");
    slices_list made = of<Backend>(slices);
    if constexpr (requires(one& owner) { internals(owner); }) {
      made.reshape = [](const void* first, std::int64_t index, std::int64_t capacity, std::int64_t dim,
                        std::int64_t dense_rows) {
        internals(static_cast<one*>(const_cast<void*>(first))[index]).reshape(capacity, dim, dense_rows);
      };
    }
    return made;
  }
};

/// The steps of a call that involve other ranks: see engine/pass.hpp.
template <back_end Backend>
class pass;

/// Borrows a sharded model's pass, or is null for a local model.
template <back_end Backend>
struct pass_ref {
  pass<Backend>* remote = nullptr;

  pass_ref(std::nullptr_t /*local*/) {}
  pass_ref(pass<Backend>&& steps) : remote(&steps) {}
};

/// Begins a call. `Gradient` and `Rule` are void unless it has them.
template <class Gradient = void, class Rule = void, back_end Backend, model_like Model>
auto pass_over([[maybe_unused]] Backend& backend, [[maybe_unused]] const Model& model,
               [[maybe_unused]] const char* name) {
  if constexpr (local_model<Model>) {
    return nullptr;
  } else {
    return begin_pass<Gradient, Rule>(backend, internals(model), name);
  }
}

/// Returns kernels_for(element), for the gradients that reach a model's rows. Those from other ranks are never narrow.
template <class Gradient, model_like Model, class KernelsFor>
auto for_gradients_at([[maybe_unused]] const Model& model, const KernelsFor& kernels_for) {
  if constexpr (!local_model<Model>) {
    if (model.rank_count() > 1) return kernels_for(value_of<Model>{});
  }
  // A mistaken type has had its message already.
  return kernels_for(
      std::conditional_t<std::same_as<arithmetic_of<Gradient>, value_of<Model>>, Gradient, value_of<Model>>{});
}

/// One bag for each id, for calls that only check or group ids.
template <back_end Backend, integer_array Ids>
bag_arrays single_ids(const Ids& ids, const bag_options<typename Backend::space_type>& options = {}) {
  return with_fixed_length(describe_bags(indices_in<typename Backend::space_type>(ids), {}, 0, options), 1);
}

}  // namespace EMBEDBAG_DETAIL

}  // namespace embedbag::inline EMBEDBAG_ABI
