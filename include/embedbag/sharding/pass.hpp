// A call on a sharded collection: engine/pass.hpp, with the ids, rows and gradients moved between the ranks.
#pragma once

#include <embedbag/engine/weight_gradient.hpp>
#include <embedbag/io/checkpoint/optimizer_progress.hpp>
#include <embedbag/sharding/served.hpp>
#include <embedbag/sharding/sharded_batch.hpp>
#include <embedbag/sharding/shared_runs.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <type_traits>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <update_rule Rule, memory_space Space>
void sign_optimizer(digest& all, const optimizer::basic<Rule, Space>& optimizer) {
  all.add(name_of_rule<Rule>(), optimizer.step(), optimizer.learning_rate(), optimizer.seed(), optimizer.rounding());
}

template <back_end Backend, class Model>
class sharded_pass : public local_pass<Backend, Model> {
  using local = local_pass<Backend, Model>;
  using space = typename Backend::space_type;
  using value = value_of<Model>;
  using routed_batch = sharded_batch<Backend, internals_of<Model>>;
  using exchange_type = exchange<value, Backend, decltype(internals_of<Model>::group)>;

 public:
  using local::tables;
  using local::work;

  static constexpr bool may_split_columns = true;

  sharded_pass(Backend& backend, Model& model, const char* name)
      : local(backend, model, name), shards_(internals(model)), signature_(shards_.sign(name)) {}

  template <class... Values>
  void agree_on(const Values&... values) {
    signature_.settings.add(values...);
  }

  template <update_rule Rule, memory_space Space>
  void agree_on(const optimizer::basic<Rule, Space>& optimizer) {
    sign_optimizer(signature_.settings, optimizer);
  }

  template <class Stack>
  void agree_on_ids(const Stack& stack, const id_runs& runs) {
    sign_shared_runs(work, shards_, stack, runs, signature_.shared_ids);
  }

  void together(const std::function<void()>& step) {
    if (works_alone_) return step();
    shards_.group.together(work.backend, signature_, step);
  }

  template <class Step>
  void commit_together(const Step& step) {
    if (works_alone_) return step(std::function<void()>(do_nothing{}));
    shards_.group.commit_together(work.backend, signature_, step);
  }

  template <given_batch<Backend> Given, class Check, class Serve>
  status look_up(Given& given, const Check& check, const Serve& serve) {
    if (run_if_alone([&] { require(local::look_up(given, check, serve)); })) return {};
    routed_batch routed(work, shards_, batch_purpose::lookup);
    exchange_type ids(work, shards_.group);
    together([&] {
      require(given.check(work, "out"));
      require(check_each_feature(features_of<Backend>(tables, given), check));
      routed.route(given, signature_);
      ids.count(routed.requests);
    });
    fetch_results</*MayInsert=*/!std::is_const_v<Model>>(ids, serve);
    return routed.row_features.empty() ? status() : pool_rows(work, routed.row_feature_list());
  }

  template <class Gradient, given_batch<Backend> Given, class Check, class Take>
  void deliver(Given& given, const backward_options<space>& options, const Check& check, const Take& take) {
    if (options.sorted == nullptr &&
        run_if_alone([&] { local::template deliver<Gradient>(given, options, check, take); }))
      return;
    const auto purpose = options.scale_grad_by_freq ? batch_purpose::backward_by_frequency : batch_purpose::backward;
    routed_batch routed(work, shards_, Given::has_matrices ? purpose : batch_purpose::renorm);
    exchange_type ids(work, shards_.group);
    exchange_type winners(work, shards_.group);
    agree_on(options.scale_grad_by_freq);
    together([&] {
      if (options.sorted != nullptr) {
        fail(errc::bad_argument, {"sorted is given, but the owners of a sharded collection sort what they are sent"});
      }
      require(given.check(work, "d_out"));
      check(features_of<Backend>(tables, given));
      routed.route(given, signature_);
      ids.count(routed.requests);
      winners.count(routed.winner_requests);
    });
    if constexpr (Given::has_matrices) read_rows(winners);
    ids.send_ids(signature_);
    const auto features = served_features<Backend>(tables, ids.served());
    found_batch found(work, tables, features);
    together([&] {
      require(found.find());
      if constexpr (Given::has_matrices) {
        total_found_keys(found, ids.served());
        routed.skip_missing_keys();
        routed.template sum_row_gradients<Gradient>();
      }
    });
    if constexpr (Given::has_matrices) {
      ids.return_found();
      ids.send_gradients();
    }
    take(found, value{});
  }

  /// The batch's distinct rows travel.
  template <given_batch<Backend> Given, class AddWeights, class Take>
  void fetch_rows(Given& given, const AddWeights& add_weights, const Take& take) {
    routed_batch routed(work, shards_, batch_purpose::weight_gradient);
    exchange_type ids(work, shards_.group);
    std::vector<float*> d_weights;
    together([&] {
      require(given.check(work, "d_out"));
      const auto weighted = add_weights(features_of<Backend>(tables, given));
      std::vector<bool> wanted;
      for (std::int64_t index = 0; index < weighted.size(); ++index) {
        const auto feature = weighted[index];
        if (!feature.shares_ids)
          work.primitives.for_each(feature.bags.ids.size, fill_with<float>{feature.d_weights, 0});
        d_weights.push_back(feature.d_weights);
        wanted.push_back(feature.wanted);
        agree_on(feature.wanted);
      }
      routed.route(given, signature_, wanted);
      ids.count(routed.requests);
    });
    read_rows(ids);

    // Each rank has the dot products of its own columns of a split output, and the gradient is linear in them.
    std::vector<array_view<float, space>> split;
    together([&] {
      if (routed.row_features.empty()) return;
      routed.skip_missing_keys();
      const auto features = routed.row_feature_list();
      const auto weights_of = [&](const auto& made) {
        return d_weights[static_cast<std::size_t>(made.index)] + made.first_id;
      };
      take(lazy_list{features.count, [&](std::int64_t index) {
                       return weighted_feature<decltype(features[0])>{
                           features[index], weights_of(routed.row_features[static_cast<std::size_t>(index)]), true};
                     }});
      for (const auto& made : routed.row_features) {
        if (shards_.map(made.table_index).split_output)
          split.emplace_back(weights_of(made) + made.slots.begin, made.slots.size());
      }
    });
    sum_across_ranks(work, shards_.group, split);
  }

  /// Notes the runs whose rows have columns on other ranks too. False if no table is split so.
  bool find_split_runs(const id_runs& runs) {
    bool any_split = false;
    for (const shard_map& map : shards_.maps) any_split = any_split || map.kind == sharding::columns;
    if (!any_split || works_alone_) return false;
    split_runs_ = runs_of_kind(work, shards_, this->stack(), runs, sharding::columns);
    return true;
  }

  /// Collective. `by_run` has a value for each run, and those of the split ones become sums over the ranks.
  template <class T>
  void sum_split_runs(T* by_run) {
    std::vector<array_view<T, space>> pieces;
    pieces.reserve(split_runs_.size());
    for (const range span : split_runs_) pieces.emplace_back(by_run + span.begin, span.size());
    sum_across_ranks(work, shards_.group, pieces);
  }

  whole_rows whole_rows_of(std::int64_t table, const double* squares) const {
    return {shards_.map(table).kind == sharding::columns ? squares : nullptr, shards_.whole.table(table).dim};
  }

 private:
  /// A lone rank has nothing to route.
  bool run_if_alone(const std::function<void()>& whole_call) {
    works_alone_ = shards_.group.size() == 1;
    if (works_alone_) shards_.group.together(work.backend, signature_, whole_call);
    return works_alone_;
  }

  /// Collective. Fills the matrices of the requests that have been counted.
  template <bool MayInsert, class Serve>
  void fetch_results(exchange_type& ids, const Serve& serve) {
    if (ids.empty()) return;
    ids.send_ids(signature_);
    commit_together([&](const std::function<void()>& commit) {
      const auto features = served_features<Backend>(tables, ids.served());
      found_batch found(work, tables, features);
      // An insertion commits before the keys have their rows.
      require(serve(found, [&] {
        if constexpr (!MayInsert) total_found_keys(found, ids.served());
        commit();
      }));
      if constexpr (MayInsert) total_found_keys(found, ids.served());
    });
    ids.return_found();
    ids.return_results();
  }

  void read_rows(exchange_type& ids) {
    fetch_results</*MayInsert=*/false>(ids, [&](auto& found, const auto& commit) -> status {
      EMBEDBAG_TRY(found.find());
      EMBEDBAG_TRY(pool_rows(work, found.by_row()));
      commit();
      return {};
    });
  }

  const internals_of<Model>& shards_;
  signature signature_;
  std::vector<range> split_runs_;
  bool works_alone_ = false;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
