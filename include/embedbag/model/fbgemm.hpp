// A collection over the arrays of FBGEMM's table-batched operator, without a copy.
#pragma once

#include <embedbag/core/index_array.hpp>
#include <embedbag/model/collection.hpp>

#include <concepts>
#include <cstdint>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

struct fbgemm_tables {
  schema described;
  std::vector<std::int64_t> starts;
};

/// A template, so that files that never call it do not compile its maps.
template <std::integral Index = std::int64_t>
struct read_fbgemm_arrays {
  static fbgemm_tables run(index_array starts, index_array columns, index_array rows_before, int pooling_code);
};

}  // namespace EMBEDBAG_DETAIL

/// Returns a collection_view that borrows the flat `weights`, which may be in any memory space. The other arrays are
/// read during the call, and must be on the host. Tables are named "table0", "table1" and so on, and features
/// "feature0" and so on. `pooling_code` is FBGEMM's: 0 for sum, 1 for mean (by count), 2 for none. Throws if the arrays
/// are inconsistent, if tables overlap, or if a table does not lie inside `weights`.
template <contiguous_array Weights, integer_array Starts, integer_array Columns, integer_array Rows>
EMBEDBAG_API auto collection_from_fbgemm(Weights&& weights, const Starts& weights_offsets, const Columns& d_offsets,
                                         const Rows& hash_size_cumsum, int pooling_code) {
  using space = detail::space_of<Weights>;
  const array_view<detail::element_of<Weights>, space> flat(std::forward<Weights>(weights));
  using view = decltype(detail::as_table(matrix_view<detail::element_of<Weights>, space>()));
  detail::fbgemm_tables read = detail::entry<detail::read_fbgemm_arrays<>>()(
      detail::indices_in<memory::host>(weights_offsets), detail::indices_in<memory::host>(d_offsets),
      detail::indices_in<memory::host>(hash_size_cumsum), pooling_code);
  std::vector<view> tables;
  for (const table_spec& spec : read.described.tables()) {
    const std::int64_t start = read.starts[tables.size()];
    if (detail::element_count(spec.rows, spec.dim) > flat.size() - start) {
      detail::fail(errc::bad_shape, {spec.name, " is ", spec.rows, " by ", spec.dim, " from element ", start,
                                     ", but weights has ", flat.size()});
    }
    tables.emplace_back(flat.data() + start, spec.rows, spec.dim);
  }
  // A read-only collection_view allows overlapping tables, but in FBGEMM's arrays an overlap is a mistake.
  detail::borrow_tables::of(read.described, tables, /*must_be_apart=*/true);
  return collection_view(std::move(read.described), std::move(tables));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
