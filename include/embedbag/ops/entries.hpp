// Exports, restores and compacts the full contents of a dynamic table. These calls wait for the device.
#pragma once

#include <embedbag/ops/copy.hpp>
#include <embedbag/optimizer/basic.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

/// Keys, with everything that a dynamic table stores for them. Element or row i of each array belongs to keys[i].
template <row_layout Layout, memory_space Space = memory::host>
struct dynamic_entries {
  buffer<std::int64_t, Space> keys = {};
  table<Layout, Space> rows = {};
  /// The table's clock at each key's last use, and the key's use count, which saturates at 2^24 - 1.
  buffer<std::int64_t, Space> last_used = {};
  buffer<std::int64_t, Space> uses = {};
  /// The optimizer state, in the layout of optimizer::basic::state(). Without an optimizer it has no columns.
  matrix<float, Space> state = {};
  std::int64_t clock = 0;
};

namespace EMBEDBAG_DETAIL {

/// A dynamic table, with the optimizer that has its state or with none.
struct table_with_state {
  model_ref table;
  optimizer_core* optimizer = nullptr;
  std::int64_t index = 0;  // of the table, in the optimizer

  template <back_end Backend, row_layout Layout, memory_space Space>
  static table_with_state of(const dynamic_table<Layout, Space>& owner) {
    require_reachable<Backend, dynamic_table<Layout, Space>>();
    return {ref_of(owner)};
  }

  template <back_end Backend, row_layout Layout, memory_space Space, class Optimizer>
  static table_with_state of(const dynamic_table<Layout, Space>& owner, const Optimizer& state, std::int64_t number) {
    require_reachable<Backend, Optimizer>();
    require_trainable<Layout>();
    return {of<Backend>(owner).table, const_cast<optimizer_core*>(&internals(state)), number};
  }
};

/// A dynamic_entries of any layout. Nothing here has been checked.
struct any_entries {
  array_view<std::int64_t> keys;
  any_rows rows;
  array_view<std::int64_t> last_used;
  array_view<std::int64_t> uses;
  any_matrix state;
  std::int64_t clock;

  template <back_end Backend, row_layout Layout, memory_space Space>
  static any_entries of(const dynamic_entries<Layout, Space>& entries) {
    require_reachable<Backend, buffer<std::int64_t, Space>>();
    const auto numbers = [](const buffer<std::int64_t, Space>& all) {
      return array_view<std::int64_t>(const_cast<std::int64_t*>(all.data()), all.size());
    };
    return {numbers(entries.keys), any_rows::of(entries.rows),           numbers(entries.last_used),
            numbers(entries.uses), any_matrix::of(entries.state.view()), entries.clock};
  }
};

enum class entries_of : std::uint8_t { keys, evicted_keys };

template <back_end Backend>
struct gather_entries {
  static void run(Backend& backend, const table_with_state& from, entries_of which, const any_entries& entries);
};

template <back_end Backend>
struct scatter_entries {
  static void run(Backend& backend, const table_with_state& to, const any_entries& entries);
};

template <back_end Backend>
struct compact_table {
  static void run(Backend& backend, const table_with_state& compacted);
};

template <back_end Backend, row_layout Layout, memory_space Space>
dynamic_entries<Layout, typename Backend::space_type> entries_in(Backend& backend,
                                                                 const dynamic_table<Layout, Space>& table,
                                                                 const table_with_state& from, entries_of which) {
  using numbers = buffer<std::int64_t, typename Backend::space_type>;
  const std::int64_t size = which == entries_of::keys ? table.size() : table.evicted_count();
  const std::int64_t state_width = from.optimizer != nullptr ? from.optimizer->at(from.index).state_width() : 0;
  dynamic_entries<Layout, typename Backend::space_type> entries = {numbers(size), {size, table.dim()}, numbers(size),
                                                                   numbers(size), {size, state_width}, table.clock()};
  entry<gather_entries<Backend>>()(backend, from, which, any_entries::of<Backend>(entries));
  return entries;
}

}  // namespace EMBEDBAG_DETAIL

/// Returns a copy of all the table's entries, in ascending order of their keys as signed integers.
template <back_end Backend, row_layout Layout, memory_space Space>
[[nodiscard]] EMBEDBAG_API auto export_entries(Backend& backend, const dynamic_table<Layout, Space>& table) {
  return detail::entries_in(backend, table, detail::table_with_state::of<Backend>(table), detail::entries_of::keys);
}

/// Also exports the optimizer's state. If the optimizer is for a mixed_collection, `index` is the table's number in it.
template <back_end Backend, row_layout Layout, memory_space Space, update_rule Rule, memory_space OptimizerSpace>
[[nodiscard]] EMBEDBAG_API auto export_entries(Backend& backend, const dynamic_table<Layout, Space>& table,
                                               const optimizer::basic<Rule, OptimizerSpace>& optimizer,
                                               std::int64_t index = 0) {
  return detail::entries_in(backend, table, detail::table_with_state::of<Backend>(table, optimizer, index),
                            detail::entries_of::keys);
}

/// Like assign_rows(), but takes the rows in their stored layout, and also sets their usage. It does not count as a use
/// of the keys. The table's clock becomes `max(table.clock(), entries.clock)`. The keys' optimizer state is reset.
/// Throws as assign_rows() does, and errc::bad_argument if `last_used`, `uses` or `clock` is out of range.
template <back_end Backend, row_layout Layout, memory_space Space, memory_space EntriesSpace>
EMBEDBAG_API void assign_entries(Backend& backend, dynamic_table<Layout, Space>& table,
                                 const dynamic_entries<Layout, EntriesSpace>& entries) {
  detail::entry<detail::scatter_entries<Backend>>()(backend, detail::table_with_state::of<Backend>(table),
                                                    detail::any_entries::of<Backend>(entries));
}

/// Also sets the optimizer's state for the keys.
template <back_end Backend, row_layout Layout, memory_space Space, memory_space EntriesSpace, update_rule Rule,
          memory_space OptimizerSpace>
EMBEDBAG_API void assign_entries(Backend& backend, dynamic_table<Layout, Space>& table,
                                 const dynamic_entries<Layout, EntriesSpace>& entries,
                                 optimizer::basic<Rule, OptimizerSpace>& optimizer, std::int64_t index = 0) {
  detail::entry<detail::scatter_entries<Backend>>()(backend,
                                                    detail::table_with_state::of<Backend>(table, optimizer, index),
                                                    detail::any_entries::of<Backend>(entries));
}

/// Copies the entries into the back end's memory space.
template <back_end Backend, row_layout Layout, memory_space Space>
[[nodiscard]] EMBEDBAG_API dynamic_entries<Layout, typename Backend::space_type> copy_to(
    Backend& backend, const dynamic_entries<Layout, Space>& from) {
  return {copy_to(backend, from.keys), copy_to(backend, from.rows),  copy_to(backend, from.last_used),
          copy_to(backend, from.uses), copy_to(backend, from.state), from.clock};
}

/// Returns the entries evicted or expired since the last such call, and frees their rows. They are in ascending key
/// order. A key that was evicted twice appears twice, with the later entry last. Throws errc::bad_argument unless the
/// table has `keep_evicted` set.
template <back_end Backend, row_layout Layout, memory_space Space>
[[nodiscard]] EMBEDBAG_API auto take_evicted(Backend& backend, dynamic_table<Layout, Space>& table) {
  return detail::entries_in(backend, table, detail::table_with_state::of<Backend>(table),
                            detail::entries_of::evicted_keys);
}

/// Also returns the optimizer's state. If the optimizer is for a mixed_collection, `index` is the table's number in it.
template <back_end Backend, row_layout Layout, memory_space Space, update_rule Rule, memory_space OptimizerSpace>
[[nodiscard]] EMBEDBAG_API auto take_evicted(Backend& backend, dynamic_table<Layout, Space>& table,
                                             const optimizer::basic<Rule, OptimizerSpace>& optimizer,
                                             std::int64_t index = 0) {
  return detail::entries_in(backend, table, detail::table_with_state::of<Backend>(table, optimizer, index),
                            detail::entries_of::evicted_keys);
}

/// Frees the memory of removed keys, by copying the remaining ones into smaller arrays. Throws errc::bad_argument if an
/// optimizer has state for the table, or if evicted entries are waiting for take_evicted().
template <back_end Backend, row_layout Layout, memory_space Space>
EMBEDBAG_API void shrink_to_fit(Backend& backend, dynamic_table<Layout, Space>& table) {
  detail::entry<detail::compact_table<Backend>>()(backend, detail::table_with_state::of<Backend>(table));
}

/// Also compacts the optimizer's state to match the rows.
template <back_end Backend, row_layout Layout, memory_space Space, update_rule Rule, memory_space OptimizerSpace>
EMBEDBAG_API void shrink_to_fit(Backend& backend, dynamic_table<Layout, Space>& table,
                                optimizer::basic<Rule, OptimizerSpace>& optimizer, std::int64_t index = 0) {
  detail::entry<detail::compact_table<Backend>>()(backend,
                                                  detail::table_with_state::of<Backend>(table, optimizer, index));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
