// The kernels that write whole rows with initial values.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/feature.hpp>
#include <embedbag/core/entry.hpp>
#include <embedbag/model/type_checks.hpp>
#include <embedbag/table/initializer.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The first `count` rows, or else the rows that `keys[arriving[i]]` have just been given.
struct rows_to_initialize {
  std::int64_t count = 0;
  table_origin origin = {};
  const std::int32_t* rows = nullptr;
  const std::int64_t* keys = nullptr;
  item_list arriving = {};
};

template <class Table>
struct initialize_row {
  Table table;
  random_rows values;
  rows_to_initialize chosen;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t item) const {
    const bool is_new = chosen.rows != nullptr;
    const std::int64_t number =
        is_new ? chosen.keys[chosen.arriving[item]] : chosen.origin.first_row + item * chosen.origin.row_step;
    values.fill_row(team, table.layout(), row_in(table, is_new ? chosen.rows[item] : item), table.dim(), number,
                    chosen.origin.first_column);
  }
};

template <back_end Backend, trainable_layout Layout>
struct initialize_rows {
  static void run(Backend& backend, const any_rows& table, const random_rows& values,
                  const rows_to_initialize& chosen) {
    primitives_of(backend).for_each_row(chosen.count, table.dim,
                                        initialize_row<table_view<Layout, typename Backend::space_type>>{
                                            view_as<Layout, typename Backend::space_type>(table), values, chosen});
  }
};

template <back_end Backend>
using initialize_kernel = void (*)(Backend&, const any_rows&, const random_rows&, const rows_to_initialize&);

/// Null for a layout that cannot be initialised, which the caller refuses.
template <back_end Backend, row_layout Layout>
initialize_kernel<Backend> initialize_kernel_for() {
  if constexpr (trainable_layout<Layout>) return entry<initialize_rows<Backend, Layout>>();
  return nullptr;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
