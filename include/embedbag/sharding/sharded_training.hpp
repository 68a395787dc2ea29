// Gradients and updates of a sharded collection: those of one unsharded collection on the ranks' batches joined in
// rank order. Each rank makes an optimizer for the sharded collection, which holds the state of its shards.
#pragma once

#include <embedbag/sharding/column_sums.hpp>
#include <embedbag/sharding/sharded_lookup.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

/// Overwrites the small table of each feature that goes by rows with its gradient.
template <floating_element Gradient, back_end Backend, class Model>
void sum_row_gradients(call<Backend>& work, const sharded_batch<Backend, Model>& asked) {
  if (asked.row_features.empty()) return;
  const auto features = asked.row_feature_list();
  const auto gradients = gradients_of<Gradient>(work, features, asked.row_count);
  for (const auto& made : asked.row_features) zero_matrix(work.backend, made.small_table());
  const lazy_list tables{features.count, [&](std::int64_t index) {
                           return stacked_table{features[index].first_stacked_row, features[index].rows,
                                                features[index].dim};
                         }};
  add_runs_to_dense(work, gradients, tables, [&](std::int64_t index) {
    return asked.row_features[static_cast<std::size_t>(index)].small_table();
  });
}

/// Collective. After `check`, sends ids and gradient rows to their owners, and calls take(this rank as an owner).
template <back_end Backend, sharded_like Model, collection_batch Batch, collection_matrices Gradient, class Take>
void deliver_gradients(call<Backend>& work, Model& model, const Batch& batch, const Gradient& d_out,
                       const backward_options<typename Backend::space_type>& options, signature& mine,
                       const std::function<void()>& check, const Take& take) {
  require_reachable<Backend, matrix_in<const Gradient>>();
  require_element_for<value_of<Model>, gradient_in<Gradient>>();
  sharded_batch asked(work, std::as_const(model),
                      options.scale_grad_by_freq ? batch_purpose::backward_by_frequency : batch_purpose::backward);
  auto moving = exchange_for(work, model);
  auto winners = exchange_for(work, model);
  mine.settings.add(options.scale_grad_by_freq);
  model.group().together(work.backend, mine, [&] {
    if (options.sorted != nullptr) {
      fail(errc::bad_argument, {"sorted is given, but the owners of a sharded collection sort what they are sent"});
    }
    check();
    asked.describe(batch, "d_out", d_out);
    asked.route(mine);
    moving.count(asked.requests);
    winners.count(asked.winner_requests);
  });
  fetch_results<owner_task::read>(work, std::as_const(model), winners, mine);
  moving.send_ids(mine);
  shard_owner owner(work, model.local(), moving.served());
  model.group().together(work.backend, mine, [&] {
    owner.tell_found();
    asked.skip_missing_keys();
    sum_row_gradients<gradient_in<Gradient>>(work, asked);
  });
  moving.return_found();
  moving.send_gradients();
  take(owner);
}

inline void sign_options(signature& mine, const update_options& options) {
  mine.settings.add(options.gradient_scale, options.clip, options.refuse_non_finite);
}

/// Collective. Steps the optimizer on this rank's shards, by the gradients that make() returns.
template <back_end Backend, update_rule Rule, memory_space Space, sharded_like Model, class Owner, class Make>
void update_shards(call<Backend>& work, optimizer::basic<Rule, Space>& optimizer, const Model& model, Owner& owner,
                   const signature& mine, const update_options& options, const Make& make) {
  decltype(make()) gradients = {};
  double* squares = nullptr;
  std::vector<range> column_runs;
  model.group().together(work.backend, mine, [&] {
    const auto tables = owner.stacked().keys();
    gradients = adjusted_gradients(work, make(), tables, options);
    if constexpr (row_states_of<Rule> > 0) {
      if (!has_column_shards(model)) return;
      squares = work.template scratch<double>(gradients.runs.capacity);
      work.primitives.reduce_runs(gradients, work.share(tables.count, [&](std::int64_t table) {
        return squares_target<value_of<Model>>{{tables[table], work.faults}, squares};
      }));
      work.backend.synchronize();
      column_runs = runs_of_kind(work, model, tables, gradients.runs, sharding::columns);
    }
  });
  sum_runs_across_ranks(work, model, column_runs, squares);
  const auto whole_rows_of = [&](std::int64_t table) {
    return whole_rows{model.map(table).kind == sharding::columns ? squares : nullptr, model.schema().table(table).dim};
  };
  model.group().commit_together(work.backend, mine, [&](const std::function<void()>& commit) {
    const trace_scope scope(work.backend, "update");
    step_by_key(work, gradients, optimizer, owner.stacked(), whole_rows_of, commit);
  });
}

}  // namespace detail

/// Fills a slices for each table with the gradient of this rank's shard, whose rows and columns they count. A dynamic
/// table's are by key.
template <back_end Backend, sharded_like Model, collection_batch Batch, collection_matrices Gradient,
          slices_per_table Slices>
void backward(Backend& backend, const Model& model, const Batch& batch, const Gradient& d_out, Slices&& grads,
              const backward_options<typename Backend::space_type>& options = {}) {
  detail::call work(backend);
  detail::signature mine = model.sign("backward");
  const auto check = [&] { detail::require_one_per_table(grads, model); };
  detail::deliver_gradients(work, model, batch, d_out, options, mine, check, [&](auto& owner) {
    model.group().together(backend, mine, [&] {
      detail::write_slices_by_key(work, owner.stacked(), owner.gradients(options.scale_grad_by_freq), std::data(grads));
    });
  });
}

/// The same, into new slices.
template <back_end Backend, sharded_like Model, collection_batch Batch, collection_matrices Gradient>
[[nodiscard]] auto backward(Backend& backend, const Model& model, const Batch& batch, const Gradient& d_out,
                            const backward_options<typename Backend::space_type>& options = {}) {
  auto grads = detail::new_slices_for<Backend>(model);
  backward(backend, model, batch, d_out, grads, options);
  return grads;
}

/// One step of the optimizer, from slices of this rank's shards. Those of a replicated table must be the same on all
/// ranks, and those of a table sharded by columns must have the same ids, as backward() leaves them.
template <back_end Backend, update_rule Rule, memory_space Space, sharded_like Model, slices_per_table Slices>
void update(Backend& backend, optimizer::basic<Rule, Space>& optimizer, Model& model, const Slices& grads,
            const update_options& options = {}) {
  detail::require_reachable<Backend, Model>();
  detail::require_element_for<detail::value_of<Model>, detail::value_of<detail::element_of<const Slices>>>();
  detail::call work(backend);
  detail::signature mine = model.sign("update");
  detail::sign_options(mine, options);
  const std::vector<detail::served_bags> none;
  detail::shard_owner owner(work, model.local(), none);
  detail::update_shards(work, optimizer, model, owner, mine, options, [&] {
    detail::require_one_per_table(grads, model);
    detail::sign_optimizer(mine, model, optimizer);
    const auto gradients = detail::keyed_gradients_of_slices(work, owner.stacked(), std::data(grads));
    detail::sign_shared_runs(work, model, owner.stacked().keys(), gradients.runs, mine.shared_ids);
    return gradients;
  });
}

/// backward() and update() in one pass. The ranks must give the same options, and `sorted` is refused.
template <back_end Backend, update_rule Rule, memory_space Space, sharded_like Model, collection_batch Batch,
          collection_matrices Gradient>
void backward_update(Backend& backend, optimizer::basic<Rule, Space>& optimizer, Model& model, const Batch& batch,
                     const Gradient& d_out, const backward_update_options<typename Backend::space_type>& options = {}) {
  detail::signature mine = model.sign("backward_update");
  if (model.rank_count() == 1 && options.sorted == nullptr) {
    return model.group().together(backend, mine,
                                  [&] { backward_update(backend, optimizer, model.local(), batch, d_out, options); });
  }
  detail::call work(backend);
  detail::sign_options(mine, detail::for_update(options));
  const auto check = [&] { detail::sign_optimizer(mine, model, optimizer); };
  detail::deliver_gradients(work, model, batch, d_out, detail::for_backward(options), mine, check, [&](auto& owner) {
    detail::update_shards(work, optimizer, model, owner, mine, detail::for_update(options),
                          [&] { return owner.gradients(options.scale_grad_by_freq); });
  });
}

/// As for a collection: each rank gets the gradient of its own weights. The batch's distinct rows travel.
template <back_end Backend, sharded_like Model, collection_batch Batch, collection_matrices Gradient,
          contiguous_array Weights>
void weight_gradient(Backend& backend, const Model& model, const Batch& batch, const Gradient& d_out,
                     Weights&& d_weights, const weight_gradient_options& options = {}) {
  using floats = array_view<float, typename Backend::space_type>;
  detail::require_reachable<Backend, detail::matrix_in<const Gradient>>();
  detail::require_element_for<detail::value_of<Model>, detail::gradient_in<Gradient>>();
  detail::call work(backend);
  detail::sharded_batch asked(work, model, detail::batch_purpose::weight_gradient);
  auto moving = detail::exchange_for(work, model);
  detail::signature mine = model.sign("weight_gradient");
  std::vector<floats> arrays;
  model.group().together(backend, mine, [&] {
    const auto given = detail::with_shards<Backend>(model, asked.describe(batch, "d_out", d_out));
    const auto weighted = detail::weighted_features<Backend, Batch>(given, d_weights, options);
    for (std::int64_t index = 0; index < weighted.size(); ++index) {
      const auto checked = weighted[index];
      arrays.emplace_back(checked.d_weights, checked.bags.ids.size);
      mine.settings.add(checked.wanted);
    }
    asked.route(mine, options.feature_requires_grad);
    moving.count(asked.requests);
  });
  detail::fetch_results<detail::owner_task::read>(work, model, moving, mine);

  // Each rank has the dot products of its own columns of a split output, and the gradient is linear in them.
  std::vector<floats> split;
  model.group().together(backend, mine, [&] {
    for (std::size_t index = 0; index < (jagged_batch<Batch> ? 1 : arrays.size()); ++index) {
      detail::primitives_of(backend).for_each(arrays[index].size(), detail::fill_with<float>{arrays[index].data(), 0});
    }
    if (asked.row_features.empty()) return;
    asked.skip_missing_keys();
    const auto features = asked.row_feature_list();
    const auto weights_of = [&](const auto& made) {
      return arrays[static_cast<std::size_t>(made.index)].data() + made.first_id;
    };
    detail::write_weight_gradients<detail::gradient_in<Gradient>>(
        backend, detail::lazy_list{features.count, [&](std::int64_t index) {
                                     float* const own = weights_of(asked.row_features[static_cast<std::size_t>(index)]);
                                     return detail::weighted_feature<decltype(features[0])>{features[index], own, true};
                                   }});
    for (const auto& made : asked.row_features) {
      if (!model.map(model.schema().table_of(made.index)).split_output) continue;
      split.emplace_back(weights_of(made) + made.slots.begin, made.slots.size());
    }
  });
  detail::sum_across_ranks(work, model.group(), split);
}

/// Scales each row that any rank's batch uses, once, if the norm of the whole row is over max_norm.
template <back_end Backend, sharded_like Model, collection_batch Batch>
void renorm(Backend& backend, Model& model, const Batch& batch, const renorm_options& options) {
  static_assert(trainable_layout<detail::layout_of<Model>>, "renorm cannot rescale a quantised or read-only layout");
  detail::call work(backend);
  detail::sharded_batch asked(work, model, detail::batch_purpose::renorm);
  auto moving = detail::exchange_for(work, model);
  detail::signature mine = model.sign("renorm");
  mine.settings.add(options.max_norm, options.norm_type);
  model.group().together(backend, mine, [&] {
    detail::check_renorm(options);
    asked.describe(batch, "", detail::no_matrices{});
    asked.route(mine);
    moving.count(asked.requests);
  });
  moving.send_ids(mine);

  const trace_scope scope(backend, "renorm");
  detail::shard_owner owner(work, model.local(), moving.served());
  using keyed = detail::stacked_view<table_view<detail::layout_of<Model>, typename Model::space_type>>;
  detail::renorm_pass<detail::shared_list<keyed>> pass = {};
  detail::shared_list<detail::written_rows> written = {};
  std::int64_t widest = 0;
  std::vector<detail::range> column_runs;
  model.group().together(backend, mine, [&] {
    const auto& stacked = owner.stacked();
    pass.runs = detail::distinct_ids(work, owner.stacked_features(), stacked.stacked_rows());
    pass.tables = work.share(model.table_count(), [&](std::int64_t table) {
      widest = detail::larger(widest, stacked.keys()[table].dim);
      return keyed{stacked.keys()[table], stacked.views()(table)};
    });
    pass.options = options;
    pass.norms = work.template scratch<detail::partial_norm>(pass.runs.capacity);
    detail::primitives_of(backend).for_each_row(pass.runs.capacity, widest, pass);
    column_runs = detail::runs_of_kind(work, model, stacked.keys(), pass.runs, sharding::columns);
    written = work.share(model.table_count(), [&](std::int64_t table) { return stacked.written(table); });
  });
  detail::sum_runs_across_ranks(work, model, column_runs, pass.norms);
  pass.scales = true;
  detail::primitives_of(backend).for_each_row(pass.runs.capacity, widest, pass);
  owner.stacked().note_change();
  owner.keyed().run(detail::mark_changed{written, work.faults}, owner.keyed().tables_at_find());
}

}  // namespace embedbag::inline EMBEDBAG_ABI
