// A dynamic table's keys in bulk: find, assign, erase, export and copy. All but find_rows() wait for the device.
#pragma once

#include <embedbag/model/dynamic/insertion.hpp>
#include <embedbag/model/dynamic/state.hpp>
#include <embedbag/model/dynamic/transfer.hpp>
#include <embedbag/model/dynamic_calls.hpp>
#include <embedbag/ops/convert.hpp>
#include <embedbag/ops/copy.hpp>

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

/// The checked feature that looks each key up alone.
template <back_end Backend, integer_array Keys>
auto keys_feature(const Keys& keys) {
  const auto feature = ids_feature<Backend>("keys", keys, 0, {});
  if (feature.bags.ids.size > most_grouped_ids) {
    fail(errc::too_large, {"there are ", feature.bags.ids.size, " keys, and the limit is ", most_grouped_ids});
  }
  return feature;
}

struct note_found {
  const std::int32_t* rows;
  std::uint8_t* found;

  EMBEDBAG_INLINE void operator()(std::int64_t position) const { found[position] = rows[position] > 0 ? 1 : 0; }
};

struct was_found {
  const std::int32_t* rows;

  EMBEDBAG_INLINE bool operator()(std::int32_t position) const { return rows[position] > 0; }
};

template <class Values, class Table>
struct encode_keyed_row {
  Values values;
  Table table;
  item_list positions;
  const std::int32_t* rows;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t item) const {
    convert_row(team, values, positions[item], table, rows[positions[item]]);
  }
};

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
  backend.for_each(size, copy_key{records, rows, entries.keys.data()});
  backend.for_each(size, gather_usage{records, rows, entries.last_used.data(), entries.uses.data()});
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
  backend.for_each_row(positions.size, rows.stride(),
                       scatter_row<typename Layout::storage_type>{entries.rows.data(), rows.data(), rows.stride(),
                                                                  positions, keyed.rows()});
  backend.for_each_row(positions.size, state.width,
                       scatter_row<float>{entries.state.data(), state.values(), state.width, positions, keyed.rows()});
  backend.for_each(positions.size, scatter_usage{store.index().records, positions, keyed.rows(),
                                                 entries.last_used.data(), entries.uses.data(), state.width > 0});
  backend.synchronize();
}

}  // namespace detail

/// Copies the row of each key to `values`, and sets `found` to 1, or else to 0 and the row to zeros or the default
/// row, as on_miss says. Like lookup() it only reads, but it counts no misses.
template <back_end Backend, row_layout Layout, memory_space Space, integer_array Keys, matrix_like Values>
void find_rows(Backend& backend, const dynamic_table<Layout, Space>& table, const Keys& keys, Values&& values,
               array_view<std::uint8_t, typename Backend::space_type> found) {
  const bags<typename Backend::space_type> batch(detail::keys_feature<Backend>(keys).bags);
  const auto features = detail::checked_keyed_lookup<Backend>(table, batch, values, pooling::none{});
  detail::require(detail::check_array("found", found.data(), found.size()));
  if (found.size() != batch.id_count()) {
    detail::fail(errc::bad_shape, {"found has ", found.size(), " values, but there are ", batch.id_count(), " keys"});
  }
  detail::call work(backend);
  detail::keyed_batch keyed(work, detail::sole_part(table), features);
  keyed.find();
  backend.for_each(found.size(), detail::note_found{keyed.rows(), found.data()});
  detail::require(detail::look_up(backend, keyed.by_row(features)));
}

/// Encodes row i of `values` as the row of keys[i]; of repeated keys, the last counts. It is a use of each, and inserts
/// the new ones with no wait for admission. Throws errc::too_large if eviction cannot make room for them all, or
/// errc::bad_value if a row cannot be quantised, and then changes nothing.
template <back_end Backend, row_layout Layout, memory_space Space, integer_array Keys, matrix_like Values>
void assign_rows(Backend& backend, dynamic_table<Layout, Space>& table, const Keys& keys, const Values& values) {
  detail::require_reachable<Backend, dynamic_table<Layout, Space>>();
  auto source = detail::readable<Backend>(detail::as_table(values.view()));
  const auto feature = detail::keys_feature<Backend>(keys);
  detail::require(
      detail::check_matrix("values", detail::any_matrix::of(values.view()), feature.bags.ids.size, table.dim()));
  detail::require(detail::check_apart("the table", detail::footprint::of(table.stored_rows()), "values",
                                      detail::footprint::of(source)));

  detail::call work(backend);
  if constexpr (!trainable_layout<Layout>) {
    backend.for_each_row(source.rows(), source.dim(),
                         detail::check_encodable<decltype(source), Layout>{source, Layout{}, work.faults});
    work.stop_on_fault();
  }
  const detail::item_list positions = detail::distinct(work, feature.bags.ids).positions;
  detail::keyed_batch keyed(work, detail::sole_part(table), detail::list_of_one(feature));
  keyed.find();
  detail::insert_missed<detail::insertion_kind::assignment>(keyed, detail::sole_part(table));
  auto target = table.stored_rows();
  backend.for_each_row(
      positions.size, table.dim(),
      detail::encode_keyed_row<decltype(source), decltype(target)>{source, target, positions, keyed.rows()});
}

/// Removes those of the keys that the table has, and returns their number. Their rows are kept for new keys.
template <back_end Backend, row_layout Layout, memory_space Space, integer_array Keys>
std::int64_t erase_keys(Backend& backend, dynamic_table<Layout, Space>& table, const Keys& keys) {
  detail::require_reachable<Backend, dynamic_table<Layout, Space>>();
  const auto feature = detail::keys_feature<Backend>(keys);
  detail::call work(backend);
  const detail::item_list positions = detail::distinct(work, feature.bags.ids).positions;
  detail::keyed_batch keyed(work, detail::sole_part(table), detail::list_of_one(feature));
  keyed.find();
  const detail::item_list found = detail::selected(work, positions, detail::was_found{keyed.rows()});
  detail::key_change change = {detail::picked(work, {keyed.rows(), feature.bags.ids.size}, found)};
  table.prepare(work, change);
  table.store().make(backend, change);
  return found.size;
}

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
