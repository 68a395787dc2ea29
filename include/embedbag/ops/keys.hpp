// Finds and removes a dynamic table's keys in bulk.
#pragma once

#include <embedbag/model/dynamic_table.hpp>
#include <embedbag/seam/arguments.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

template <back_end Backend>
struct copy_found_rows {
  static void run(Backend& backend, const batch_call& arguments, std::uint8_t* found, std::int64_t found_size,
                  const pooler_of<Backend>& pooler);
};

template <back_end Backend, model_like Table, integer_array Keys, matrix_like Values>
void find_rows_in(Backend& backend, const Table& table, const Keys& keys, Values& values,
                  array_view<std::uint8_t, typename Backend::space_type> found) {
  require_output<Backend, Values>();
  const auto batch = access::make<bags<typename Backend::space_type>>(single_ids<Backend>(keys));
  entry<copy_found_rows<Backend>>()(backend, describe_call<Backend>(table, batch, values, pooling::none{}),
                                    found.data(), found.size(),
                                    internals_of<Backend>::template pooler_for<layout_of<Table>, pooling::none>());
}

template <back_end Backend>
struct remove_keys {
  static std::int64_t run(Backend& backend, const model_ref& table, const bag_arrays& keys);
};

template <back_end Backend>
struct remove_idle_keys {
  static std::int64_t run(Backend& backend, const model_ref& table, std::int64_t time);
};

}  // namespace EMBEDBAG_DETAIL

/// Copies each key's row to `values`, and sets its entry of `found` to 1. For a missing key, `found` is 0, and the row
/// is zeros or the default row, according to on_miss. It is read-only like lookup(), but does not count misses.
template <back_end Backend, row_layout Layout, memory_space Space, integer_array Keys, matrix_like Values>
EMBEDBAG_API void find_rows(Backend& backend, const dynamic_table<Layout, Space>& table, const Keys& keys,
                            Values&& values, array_view<std::uint8_t, typename Backend::space_type> found) {
  detail::find_rows_in(backend, table, keys, values, found);
}

/// Removes the given keys, ignoring absent ones, and returns how many it removed. Their rows are kept for reuse by new
/// keys. It waits for the device.
template <back_end Backend, row_layout Layout, memory_space Space, integer_array Keys>
EMBEDBAG_API std::int64_t erase_keys(Backend& backend, dynamic_table<Layout, Space>& table, const Keys& keys) {
  detail::require_reachable<Backend, dynamic_table<Layout, Space>>();
  return detail::entry<detail::remove_keys<Backend>>()(backend, detail::ref_of(table),
                                                       detail::single_ids<Backend>(keys));
}

/// Removes the keys whose last use was before `time` on the table's clock(), and returns how many it removed. A key
/// last used exactly at `time` is kept.
template <back_end Backend, row_layout Layout, memory_space Space>
EMBEDBAG_API std::int64_t expire_keys(Backend& backend, dynamic_table<Layout, Space>& table, std::int64_t time) {
  detail::require_reachable<Backend, dynamic_table<Layout, Space>>();
  return detail::entry<detail::remove_idle_keys<Backend>>()(backend, detail::ref_of(table), time);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
