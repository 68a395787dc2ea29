// The lookups of a sharded collection. Each rank passes its own part of the batch, of any size. A lone rank has
// nothing to route, so its training step is a local one.
#pragma once

#include <embedbag/model/mixed_calls.hpp>
#include <embedbag/sharding/shard_owner.hpp>
#include <embedbag/sharding/sharded_batch.hpp>
#include <embedbag/sharding/sharded_collection.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

template <back_end Backend, sharded_like Model>
auto exchange_for(call<Backend>& work, const Model& model) {
  require_reachable<Backend, Model>();
  return exchange<value_of<Model>, Backend, std::remove_reference_t<decltype(model.group())>>(work, model.group());
}

enum class owner_task : std::uint8_t { read, look_up, insert };

/// Collective. Fills the matrices of the requests that have been counted.
template <owner_task Task, back_end Backend, sharded_like Model, class Exchange>
void fetch_results(call<Backend>& work, Model& model, Exchange& moving, const signature& mine) {
  if (moving.empty()) return;
  moving.send_ids(mine);
  model.group().commit_together(work.backend, mine, [&](const std::function<void()>& commit) {
    shard_owner owner(work, model.local(), moving.served());
    if constexpr (Task == owner_task::insert) owner.insert(commit);
    owner.pool();
    owner.tell_found();
    if constexpr (Task != owner_task::insert) commit();
    if constexpr (Task == owner_task::look_up) owner.keyed().count_misses();
  });
  moving.return_found();
  moving.return_results();
}

/// The lazy_list of the features as the caller gave them, with this rank's shards, for the checks of a local call.
template <back_end Backend, sharded_like Model>
auto with_shards(const Model& model, const std::vector<feature_base>& given) {
  return lazy_list{model.schema().feature_count(), [&](std::int64_t index) {
                     auto rows = readable<Backend>(model.local().parts()[model.schema().table_of(index)].rows);
                     return feature<decltype(rows), pooling::any>{given[static_cast<std::size_t>(index)], rows,
                                                                  model.schema().feature(index).pooling};
                   }};
}

template <owner_task Task, back_end Backend, sharded_like Model, collection_batch Batch, collection_matrices Out>
void look_up_shards(Backend& backend, Model& model, const Batch& batch, Out& out, const char* name) {
  require_output<Backend, matrix_in<Out>>();
  require_element_for<value_of<Model>, value_of<matrix_in<Out>>>();
  signature mine = model.sign(name);
  if (model.rank_count() == 1) {
    return model.group().together(backend, mine, [&] {
      if constexpr (Task == owner_task::insert) {
        lookup_or_insert(backend, model.local(), batch, out);
      } else {
        lookup(backend, model.local(), batch, out);
      }
    });
  }
  call work(backend);
  sharded_batch asked(work, std::as_const(model), batch_purpose::lookup);
  auto moving = exchange_for(work, model);
  model.group().together(backend, mine, [&] {
    require(check_outputs_apart(with_shards<Backend>(model, asked.describe(batch, "out", out))));
    asked.route(mine);
    moving.count(asked.requests);
  });
  fetch_results<Task>(work, model, moving, mine);
  if (!asked.row_features.empty()) require(look_up(backend, asked.row_feature_list()));
}

}  // namespace detail

/// As for a mixed collection, with outputs as wide as model.output_schema() says. It waits for the other ranks.
template <back_end Backend, sharded_like Model, collection_batch Batch, collection_matrices Out>
void lookup(Backend& backend, const Model& model, const Batch& batch, Out&& out) {
  detail::look_up_shards<detail::owner_task::look_up>(backend, model, batch, out, "lookup");
}

/// The same, but first gives rows to the keys that dynamic tables lack. If they do not fit on one rank, none takes any.
template <back_end Backend, sharded_like Model, collection_batch Batch, collection_matrices Out>
void lookup_or_insert(Backend& backend, Model& model, const Batch& batch, Out&& out) {
  detail::look_up_shards<detail::owner_task::insert>(backend, model, batch, out, "lookup_or_insert");
}

}  // namespace embedbag::inline EMBEDBAG_ABI
