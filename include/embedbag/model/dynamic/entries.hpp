// Exports, restores and copies all that a dynamic table holds. These calls wait for the device.
#pragma once

#include <embedbag/engine/convert.hpp>
#include <embedbag/engine/copy.hpp>
#include <embedbag/model/dynamic/insertion.hpp>
#include <embedbag/model/dynamic/keys.hpp>
#include <embedbag/model/dynamic/state.hpp>
#include <embedbag/model/dynamic/transfer.hpp>
#include <embedbag/model/dynamic_calls.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

/// Keys with all that a dynamic table holds for them: element or row i of each member belongs to keys[i].
template <row_layout Layout, memory_space Space = memory::host>
struct dynamic_entries {
  buffer<std::int64_t, Space> keys = {};
  table<Layout, Space> rows = {};
  /// The table's clock at a key's last use, and the number of calls that used it, which stops at 2^24 - 1.
  buffer<std::int64_t, Space> last_used = {};
  buffer<std::int64_t, Space> uses = {};
  /// As optimizer::basic::state() lays it out; without an optimizer it has no columns.
  matrix<float, Space> state = {};
  std::int64_t clock = 0;
};

namespace detail {

template <back_end Backend, row_layout Layout, memory_space Space, class State>
dynamic_entries<Layout, typename Backend::space_type> export_with(Backend& backend,
                                                                  const dynamic_table<Layout, Space>& table,
                                                                  const State& state) {
  require_reachable<Backend, dynamic_table<Layout, Space>>();
  using numbers = buffer<std::int64_t, typename Backend::space_type>;
  const std::int64_t size = table.size();
  dynamic_entries<Layout, typename Backend::space_type> entries = {numbers(size), {size, table.dim()}, numbers(size),
                                                                   numbers(size), {size, state.width}, table.clock()};
  call work(backend);
  const key_record* const records = table.store().index().records;
  const item_list rows = rows_by_key(work, table.store(), row_is_live{records});
  gather_state(backend, table, state, rows, entries.state.data());
  gather_rows(backend, table, rows, entries.rows.data());
  primitives_of(backend).for_each(size, copy_key{records, rows, entries.keys.data()});
  primitives_of(backend).for_each(size, gather_usage{records, rows, entries.last_used.data(), entries.uses.data()});
  backend.synchronize();
  return entries;
}

template <row_layout Layout, memory_space Space>
status check_entries(const dynamic_entries<Layout, Space>& entries, std::int64_t dim, std::int64_t state_width) {
  const std::int64_t size = entries.keys.size();
  if (entries.last_used.size() != size || entries.uses.size() != size) {
    return {errc::bad_shape,
            {"there are ", size, " keys, but last_used has ", entries.last_used.size(), " values and uses has ",
             entries.uses.size()}};
  }
  if (entries.rows.rows() != size || entries.rows.dim() != dim) {
    return {errc::bad_shape,
            {"rows is ", entries.rows.rows(), " by ", entries.rows.dim(), ", but must be ", size, " by ", dim}};
  }
  return state_width == 0 ? status() : check_matrix("state", any_matrix::of(entries.state.view()), size, state_width);
}

template <back_end Backend, row_layout Layout, memory_space Space, memory_space EntriesSpace, class State>
void assign_with(Backend& backend, dynamic_table<Layout, Space>& table,
                 const dynamic_entries<Layout, EntriesSpace>& entries, const State& state) {
  require_reachable<Backend, dynamic_table<Layout, Space>>();
  const auto feature = keys_feature<Backend>(entries.keys);
  const std::int64_t size = entries.keys.size();
  require(check_entries(entries, table.dim(), state.width));
  require(
      check_usage(backend, {entries.last_used.data(), entries.uses.data(), entries.clock}, size, errc::bad_argument));

  call work(backend);
  const item_list positions = distinct(work, feature.bags.ids).positions;
  keyed_batch keyed(work, sole_part(table), list_of_one(feature));
  keyed.find();
  insert_missed<insertion_kind::restoration>(keyed, sole_part(table), [&] { state.prepare(backend, table); });

  auto& store = table.store();
  state.adopt(backend, table);
  store.clock = larger(store.clock, entries.clock);
  store.pool.size = 0;
  const auto rows = table.stored_rows();
  primitives_of(backend).for_each_row(
      positions.size, rows.stride(),
      scatter_row<typename Layout::storage_type>{entries.rows.data(), rows.data(), rows.stride(), positions,
                                                 keyed.rows(), entries.rows.stride()});
  primitives_of(backend).for_each_row(
      positions.size, state.width,
      scatter_row<float>{entries.state.data(), state.values(), state.width, positions, keyed.rows()});
  primitives_of(backend).for_each(
      positions.size, scatter_usage{store.index().records, positions, keyed.rows(), entries.last_used.data(),
                                    entries.uses.data(), state.width > 0});
  backend.synchronize();
}

}  // namespace detail

/// A copy of all that the table holds, with the keys ascending as signed numbers.
template <back_end Backend, row_layout Layout, memory_space Space>
[[nodiscard]] auto export_entries(Backend& backend, const dynamic_table<Layout, Space>& table) {
  return detail::export_with(backend, table, detail::state_ref<const detail::growing_state<Space>>{});
}

/// The same, with the optimizer's state. `index` is the table's number, if the optimizer is a mixed_collection's.
template <back_end Backend, row_layout Layout, memory_space Space, update_rule Rule, memory_space OptimizerSpace>
[[nodiscard]] auto export_entries(Backend& backend, const dynamic_table<Layout, Space>& table,
                                  const optimizer::basic<Rule, OptimizerSpace>& optimizer, std::int64_t index = 0) {
  detail::require_reachable<Backend, optimizer::basic<Rule, OptimizerSpace>>();
  optimizer.require_table_shape(index, table.table_shape(0));
  return detail::export_with(backend, table, detail::state_for(optimizer, index));
}

/// assign_rows() with the rows as they are stored, and with their usage. It is no use, and moves the clock only up to
/// that of the entries. The keys' optimizer state starts afresh. Also throws errc::bad_argument on an impossible usage.
template <back_end Backend, row_layout Layout, memory_space Space, memory_space EntriesSpace>
void assign_entries(Backend& backend, dynamic_table<Layout, Space>& table,
                    const dynamic_entries<Layout, EntriesSpace>& entries) {
  detail::assign_with(backend, table, entries, detail::state_ref<detail::growing_state<Space>>{});
}

/// The same, and sets the optimizer's state for the keys.
template <back_end Backend, row_layout Layout, memory_space Space, memory_space EntriesSpace, update_rule Rule,
          memory_space OptimizerSpace>
void assign_entries(Backend& backend, dynamic_table<Layout, Space>& table,
                    const dynamic_entries<Layout, EntriesSpace>& entries,
                    optimizer::basic<Rule, OptimizerSpace>& optimizer, std::int64_t index = 0) {
  detail::require_reachable<Backend, optimizer::basic<Rule, OptimizerSpace>>();
  optimizer.require_table_shape(index, table.table_shape(0));
  detail::assign_with(backend, table, entries, detail::state_for(optimizer, index));
}

/// New entries in the back end's space.
template <back_end Backend, row_layout Layout, memory_space Space>
[[nodiscard]] dynamic_entries<Layout, typename Backend::space_type> copy_to(
    Backend& backend, const dynamic_entries<Layout, Space>& from) {
  return {copy_to(backend, from.keys), copy_to(backend, from.rows),  copy_to(backend, from.last_used),
          copy_to(backend, from.uses), copy_to(backend, from.state), from.clock};
}

/// A new table in the back end's space, with the same options, keys, rows, usage, sightings and counters.
template <back_end Backend, row_layout Layout, memory_space Space>
[[nodiscard]] dynamic_table<Layout, typename Backend::space_type> copy_to(Backend& /*backend*/,
                                                                          const dynamic_table<Layout, Space>& from) {
  dynamic_table<Layout, typename Backend::space_type> copy(0, 0);
  copy.copy_from(from);
  return copy;
}

}  // namespace embedbag::inline EMBEDBAG_ABI
