// A collection whose tables are spread over ranks.
#pragma once

#include <embedbag/engine/initialize.hpp>
#include <embedbag/io/checkpoint/optimizer_progress.hpp>
#include <embedbag/model/dynamic/mixed_collection.hpp>
#include <embedbag/sharding/rank_group.hpp>
#include <embedbag/sharding/shard_map.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// Owns this rank's shard of each table, and borrows the communicator. Making one, and every free function that takes
/// one, is collective: all ranks make the same calls in the same order, one at a time. If a call is refused on one
/// rank, all throw the same error and no table changes.
template <row_layout Layout, class Communicator, memory_space Space = memory::host>
class sharded_collection {
 public:
  using space_type = Space;
  using layout_type = Layout;
  using value_type = typename Layout::value_type;

  /// Static shards are zeroed, and dynamic ones empty. Throws errc::bad_argument if the plan does not fit the schema
  /// and the ranks, or if the ranks' schemas or plans differ.
  template <back_end Backend>
    requires communicator<Communicator, Backend> && communicator<Communicator, Backend, typename Backend::space_type>
  sharded_collection(Backend& backend, Communicator& ranks, embedbag::schema described, sharding_plan plan,
                     allocator_ref<Space> allocator = {})
      : group_(ranks), schema_(std::move(described)), plan_(std::move(plan)), output_schema_(schema_) {
    detail::signature mine = sign("sharded_collection");
    group_.together(backend, mine, [&] {
      maps_ = detail::map_shards(schema_, plan_, rank_count());
      mine.model = identity_ = identify();
      std::vector<table_spec> shards = schema_.tables();
      std::vector<table_spec> outputs = schema_.tables();
      for (std::size_t index = 0; index < maps_.size(); ++index) {
        const table_shard own = maps_[index].shard(rank());
        shards[index].rows = own.rows;
        shards[index].dim = own.dim;
        if (maps_[index].split_output) outputs[index].dim = own.dim;
      }
      output_schema_ = {std::move(outputs), schema_.features()};
      local_.emplace(std::move(shards), schema_.features(), allocator);
    });
    reset_traffic();
  }

  int rank() const { return group_.rank(); }
  int rank_count() const { return group_.size(); }
  const sharding_plan& plan() const { return plan_; }

  /// The whole tables.
  const embedbag::schema& schema() const { return schema_; }
  std::int64_t table_count() const { return schema_.table_count(); }
  /// The widths and columns of this rank's outputs: schema(), unless a table has split_output.
  const embedbag::schema& output_schema() const { return output_schema_; }

  /// This rank's shards, as tables of the same names. Whoever writes a replicated one must do so on all ranks.
  mixed_collection<Layout, Space>& local() & { return *local_; }
  const mixed_collection<Layout, Space>& local() const& { return *local_; }
  EMBEDBAG_NOT_ON_TEMPORARY(local);

  /// Where this rank's shard lies in the whole table. Throws errc::bad_argument if there is no such table.
  table_shard shard(std::int64_t table) const { return map(table).shard(rank()); }
  table_shard shard(std::string_view table) const { return shard(schema_.table_index(table)); }

  /// This rank's, since it was made or reset.
  shard_traffic traffic() const { return group_.traffic; }
  void reset_traffic() { group_.traffic = {}; }

  // The rest is for the library.

  detail::table_shape table_shape(std::int64_t index) const { return local_->table_shape(index); }
  detail::rank_group<Communicator>& group() const { return group_; }

  const detail::shard_map& map(std::int64_t table) const {
    schema_.table(table);
    return maps_[static_cast<std::size_t>(table)];
  }

  detail::signature sign(std::string_view call) const { return {detail::digest().add(call), identity_, {}, {}}; }

 private:
  detail::digest identify() const {
    detail::digest all;
    if constexpr (requires { Layout{}.name(); }) all.add(Layout{}.name());
    for (const table_spec& spec : schema_.tables()) {
      const table_placement& placed = plan_[spec.name];
      all.add(spec.name, spec.rows, spec.dim, spec.initializer.fingerprint(), spec.frozen, spec.learning_rate);
      all.add(placed.kind, placed.rank, placed.rotation, placed.same_batch, placed.split_output);
      if (const auto& keyed = spec.dynamic) {
        all.add(keyed->on_full, keyed->on_miss, keyed->admit_after, keyed->admission_counters, keyed->calls_in_flight);
      }
    }
    for (const feature_spec& spec : schema_.features()) {
      all.add(spec.name, spec.table, spec.pooling.name(), spec.max_length);
    }
    return all;
  }

  mutable detail::rank_group<Communicator> group_;
  embedbag::schema schema_;
  sharding_plan plan_;
  embedbag::schema output_schema_;
  std::vector<detail::shard_map> maps_;
  detail::digest identity_;
  std::optional<mixed_collection<Layout, Space>> local_;
};

/// A sharded_collection.
template <class Model>
concept sharded_like = requires(Model& model, std::int64_t table) {
  { model.shard(table) } -> std::same_as<table_shard>;
  model.local();
};

namespace detail {

template <sharded_like Model, update_rule Rule, memory_space Space>
void sign_optimizer(signature& mine, const Model& model, const optimizer::basic<Rule, Space>& optimizer) {
  optimizer.require_shape_of(model);
  mine.settings.add(name_of_rule<Rule>(), optimizer.step(), optimizer.learning_rate(), optimizer.seed(),
                    optimizer.rounding());
}

}  // namespace detail

/// Every rank's traffic(), in rank order, without that of this call. Unequal ids_served show skew.
template <back_end Backend, sharded_like Model>
[[nodiscard]] std::vector<shard_traffic> gather_traffic(Backend& backend, const Model& model) {
  auto uncounted = model.group();
  uncounted.together(backend, model.sign("gather_traffic"), [] {});
  return detail::from_every_rank(backend, uncounted, model.traffic());
}

/// Fills each static shard with the values that its part of the whole table would get. It needs no other rank.
template <back_end Backend, sharded_like Model>
void initialize(Backend& backend, Model& model) {
  for (std::int64_t index = 0; index < model.table_count(); ++index) {
    if (model.schema().table(index).dynamic) continue;
    const table_shard own = model.shard(index);
    auto rows = model.local().static_table(index);
    detail::initialize_rows(backend, rows, model.schema().table(index).initializer,
                            {own.first_row, own.row_step, own.first_column});
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI
