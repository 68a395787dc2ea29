// The calls on a collection that need no gradient.
#pragma once

#include <embedbag/engine/convert.hpp>
#include <embedbag/engine/copy.hpp>
#include <embedbag/engine/initialize.hpp>
#include <embedbag/engine/lookup.hpp>
#include <embedbag/model/collection/batch.hpp>
#include <embedbag/model/collection/collection.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

/// Checks that what a call writes is apart from what it reads: each feature's matrix, table and bags.
template <class Features>
status check_outputs_apart(const Features& features) {
  for (std::int64_t index = 0; index < features.size(); ++index) {
    const auto feature = features[index];
    if (const status apart = check_output_apart(feature); !apart.ok()) return located(feature.site, apart);
  }
  return {};
}

inline void require_same_tables(const char* name, const schema& given, const schema& needed) {
  require(check_count(name, given.tables().size(), "tables", needed.table_count(), "in the collection"));
  for (std::int64_t index = 0; index < needed.table_count(); ++index) {
    const table_spec& has = given.table(index);
    const table_spec& needs = needed.table(index);
    if (has.rows != needs.rows || has.dim != needs.dim) {
      fail(errc::bad_shape, {"table \"", needs.name, "\" is ", needs.rows, " by ", needs.dim, ", but in ", name,
                             " it is ", has.rows, " by ", has.dim});
    }
  }
}

}  // namespace detail

/// lookup(), with a failure returned and not thrown.
template <back_end Backend, collection_like Collection, collection_batch Batch, collection_matrices Out>
status try_lookup(Backend& backend, const Collection& model, const Batch& batch, Out&& out) {
  detail::require_output<Backend, detail::matrix_in<Out>>();
  detail::require_element_for<detail::value_of<Collection>, detail::value_of<detail::matrix_in<Out>>>();
  if constexpr (detail::pools_samples<Backend> && matrix_like<Out> && requires {
                  model.sample_plan();
                  requires std::same_as<Batch, bags<typename Batch::space_type>>;
                }) {
    if (model.sample_plan().look_up(backend, detail::internals(batch), detail::output_of<Backend>(out))) return {};
  }
  detail::call work(backend);
  detail::feature_batches batches(batch);
  EMBEDBAG_TRY(detail::check_features(work, model.schema(), batches, "out", out));
  const auto features = detail::features_of<Backend>(model, batches, out);
  EMBEDBAG_TRY(detail::check_outputs_apart(features));
  return detail::look_up(backend, features);
}

/// Looks up all features at once, into one wide matrix or a matrix for each; only with the latter may their batch sizes
/// differ. It allocates nothing but the scratch for jagged_lengths. Throws as a table's lookup does, naming the
/// feature.
template <back_end Backend, collection_like Collection, collection_batch Batch, collection_matrices Out>
void lookup(Backend& backend, const Collection& model, const Batch& batch, Out&& out) {
  detail::require(try_lookup(backend, model, batch, out));
}

/// Fills each table from its own initializer.
template <back_end Backend, collection_like Collection>
void initialize(Backend& backend, Collection&& model) {
  for (std::int64_t index = 0; index < model.table_count(); ++index) {
    initialize(backend, model.table(index), model.schema().table(index).initializer);
  }
}

/// Converts each table into its like in `to`. Throws errc::bad_shape unless the shapes agree, or as a table's convert()
/// does.
template <back_end Backend, collection_like From, collection_like To>
void convert(Backend& backend, const From& from, To&& to) {
  detail::require_same_tables("to", to.schema(), from.schema());
  for (std::int64_t index = 0; index < from.table_count(); ++index) {
    detail::require(detail::located(from.schema().stacked_table_of(index).site,
                                    try_convert(backend, from.table(index), to.table(index))));
  }
}

/// A new collection in the back end's space, with the same schema and rows. It waits for the device.
template <back_end Backend, collection_like Collection>
[[nodiscard]] collection<detail::layout_of<Collection>, typename Backend::space_type> copy_to(Backend& /*backend*/,
                                                                                              const Collection& from) {
  static_assert(std::is_empty_v<detail::layout_of<Collection>> && !paged_layout<detail::layout_of<Collection>>,
                "a collection owns tables of one plain layout: copy these one by one, and make a view of the copies");
  collection<detail::layout_of<Collection>, typename Backend::space_type> copy(from.schema());
  for (std::int64_t index = 0; index < from.table_count(); ++index) {
    detail::copy_packed<typename Backend::space_type, typename Collection::space_type>(
        copy.table(index).data(), detail::footprint::of(from.table(index)));
  }
  return copy;
}

}  // namespace embedbag::inline EMBEDBAG_ABI
