// The implementation of a sharded collection: the plan, and this rank's shard of each table.
#pragma once

#include <embedbag/model/mixed_collection.hpp>
#include <embedbag/sharding/plan.hpp>
#include <embedbag/sharding/rank_group.hpp>
#include <embedbag/sharding/recent_batches.hpp>
#include <embedbag/sharding/shard_map.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

template <row_layout Layout, class Communicator, memory_space Space = memory::host>
class sharded_collection;

namespace EMBEDBAG_DETAIL {

template <row_layout Layout, class Communicator, memory_space Space>
struct shards {
  using layout_type = Layout;
  using value_type = typename Layout::value_type;
  static constexpr model_traits traits = {.has_schema = true, .may_have_keys = true, .is_local = false};

  mutable rank_group<Communicator> group;
  schema whole;
  sharding_plan plan;
  schema outputs = whole;
  std::vector<shard_map> maps = {};
  std::vector<table_origin> origins = {};
  digest identity = {};
  std::optional<mixed_collection<Layout, Space>> local = {};
  mutable recent_batches recent = {};

  /// Checks the plan, and creates this rank's tables. It is not a collective.
  void place(allocator_ref<Space> allocator) {
    maps = map_shards(whole, plan, group.size());
    identity = identify();
    std::vector<table_spec> own_tables = whole.tables();
    std::vector<table_spec> output_tables = whole.tables();
    for (std::size_t index = 0; index < maps.size(); ++index) {
      const table_shard own = maps[index].shard(group.rank());
      origins.push_back({own.first_row, own.row_step, own.first_column});
      own_tables[index].rows = own.rows;
      own_tables[index].dim = own.dim;
      if (maps[index].split_output) output_tables[index].dim = own.dim;
    }
    outputs = {std::move(output_tables), whole.features()};
    std::vector<feature_spec> own_features = whole.features();
    for (feature_spec& spec : own_features) {
      // A shard numbers its rows afresh, so there the padding id would name another row.
      const std::int64_t table = whole.table_index(spec.table);
      if (map(table).row_parts() > 1 && !whole.table(table).dynamic) spec.padding_id.reset();
    }
    local.emplace(std::move(own_tables), std::move(own_features), allocator);
  }

  /// This rank's shards.
  model_ref ref() const {
    model_ref own = ref_of(*local);
    own.origins = origins.data();
    own.outputs = &outputs;
    return own;
  }

  template <memory_space To>
  auto empty_like() const {
    return access::make<sharded_collection<Layout, Communicator, To>>(*this);
  }

  const shard_map& map(std::int64_t table) const {
    whole.table(table);
    return maps[static_cast<std::size_t>(table)];
  }

  signature sign(std::string_view call) const { return {digest().add(call), identity, {}, {}}; }

 private:
  digest identify() const {
    digest all;
    if constexpr (requires { Layout{}.name(); }) all.add(Layout{}.name());
    for (const table_placement* const found : placements_of(whole, plan)) {
      const table_placement& placed = *found;
      const table_spec& spec = whole.table(whole.table_index(placed.table));
      all.add(spec.name, spec.rows, spec.dim, internals(spec.initializer).fingerprint(), spec.frozen,
              spec.learning_rate);
      all.add(placed.kind, placed.rank, placed.rotation, placed.same_batch, placed.split_output);
      if (const auto& keyed = spec.dynamic) {
        all.add(keyed->on_full, keyed->on_miss, keyed->admit_after, keyed->admission_counters, keyed->calls_in_flight,
                keyed->count_repeats, keyed->keep_evicted);
      }
    }
    for (const feature_spec& spec : whole.features()) {
      all.add(spec.name, spec.table, spec.pooling.name(), spec.max_length, spec.padding_id);
    }
    return all;
  }
};

}  // namespace EMBEDBAG_DETAIL

}  // namespace embedbag::inline EMBEDBAG_ABI
