// Tells a published model about rows that were written behind the library's back.
#pragma once

#include <embedbag/seam/arguments.hpp>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

template <back_end Backend>
struct log_rows {
  /// With no ids, it logs every row.
  static void run(Backend& backend, const any_rows& table, const bag_arrays* ids);
};

template <back_end Backend, table_like Table>
void mark_rows(Backend& backend, const Table& table, const bag_arrays* ids) {
  require_reachable<Backend, Table>();
  static_assert(writable_table<const Table>, "these rows are const or a read-only view, so they were not written");
  entry<log_rows<Backend>>()(backend, any_rows::of(table), ids);
}

}  // namespace EMBEDBAG_DETAIL

/// Includes rows in the next publish_delta() that you wrote through a pointer from before the last one. Other writes
/// are noticed automatically. `table` must be a view that a collection returned, or the call throws errc::bad_argument.
/// It also throws on a bad id.
template <back_end Backend, table_like Table, integer_array Ids>
EMBEDBAG_API void mark_written(Backend& backend, const Table& table, const Ids& ids) {
  const detail::bag_arrays listed = detail::single_ids<Backend>(ids);
  detail::mark_rows(backend, table, &listed);
}

/// Includes all of the table's rows in the next publish_delta().
template <back_end Backend, table_like Table>
EMBEDBAG_API void mark_written(Backend& backend, const Table& table) {
  detail::mark_rows(backend, table, nullptr);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
