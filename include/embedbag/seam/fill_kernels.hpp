// The kernels that write whole rows: with initial values, or from rows of another layout.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/feature.hpp>
#include <embedbag/core/entry.hpp>
#include <embedbag/model/type_checks.hpp>
#include <embedbag/table/initializer.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <type_traits>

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

/// Rows of the same quantised layout are copied as bytes, since quantising them again would change them.
template <class From, class To>
concept copies_bytes = std::same_as<From, To> && encodes_whole_rows<To> && std::is_empty_v<To>;

/// Whether layout To holds every row of layout From.
template <class From, class To>
concept always_fits = copies_bytes<From, To> ||
                      (!encodes_whole_rows<To> && greatest_finite<bound_of<From>> <= greatest_finite<bound_of<To>>);

/// How far ahead to prefetch. The hardware prefetcher stops at the end of each page.
inline constexpr std::size_t convert_lead_bytes = 2048;

struct row_move {
  std::int64_t from;
  std::int64_t to;  // or `skipped`
};

/// The rows must have passed check_encodable.
template <class From, class To>
struct convert_row {
  From from;
  To to;
  const row_move* moves;  // or null to keep each row's number
  fault_reporter faults;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t item) const {
    const row_move move = moves != nullptr ? moves[item] : row_move{item, item};
    if (faults.any() || move.to == skipped) return;
    const auto* const row = from.row_data(move.from);
    auto* const target = row_in(to, move.to);
    if (moves == nullptr) {
      prefetch(row, row_bytes_of(from), convert_lead_bytes);
      prefetch_lines<1>(target, convert_lead_bytes);
    }
    if constexpr (copies_bytes<layout_of<From>, layout_of<To>>) {
      for (std::int64_t i = team.rank(), size = to.layout().row_size(to.dim()); i < size; i += team.size())
        target[i] = row[i];
    } else {
      using value = std::conditional_t<std::same_as<value_of<From>, value_of<To>>, value_of<To>, float>;
      encode_row<value>(team, to.layout(), target, to.dim(),
                        [&](auto at) EMBEDBAG_LAMBDA { return from.layout().load(row, from.dim(), at); });
    }
  }
};

template <class Values, class Layout>
struct check_encodable {
  Values values;
  fault_reporter faults;
  const std::int32_t* rows;
  row_names names;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t item) const {
    constexpr bool as_floats = encodes_whole_rows<Layout> && std::same_as<typename Layout::value_type, float>;
    using value = std::conditional_t<as_floats, float, value_of<Values>>;
    const std::int64_t id = rows != nullptr ? rows[item] : item;
    const auto* const row = values.row_data(id);
    prefetch(row, row_bytes_of(values), convert_lead_bytes);
    const bool fits = can_encode_row<value, Layout>(
        team, values.dim(), [&](auto at) EMBEDBAG_LAMBDA { return values.layout().load(row, values.dim(), at); });
    if (!fits && team.rank() == 0)
      faults.report({fault_kind::unencodable_row, {}, id, names(id), names.are_keys() ? 1 : 0});
  }
};

template <back_end Backend>
struct conversion_kernels {
  /// Reports each row that does not fit, among the `count` listed in `rows`, or the first `count` if it is null.
  void (*check)(call<Backend>&, const any_rows& from, std::int64_t count, const std::int32_t* rows, row_names names);
  void (*convert)(call<Backend>&, const any_rows& from, const any_rows& to, std::int64_t count, const row_move* moves);
};

template <back_end Backend, row_layout From, row_layout To>
struct find_conversion_kernels {
  static conversion_kernels<Backend> run() {
    require_encodable<To>();
    if constexpr (encodable_layout<To>) return {check, convert};
    return {};
  }

 private:
  using space = typename Backend::space_type;
  using source = table_view<const From, space>;

  static void check([[maybe_unused]] call<Backend>& work, [[maybe_unused]] const any_rows& from,
                    [[maybe_unused]] std::int64_t count, [[maybe_unused]] const std::int32_t* rows,
                    [[maybe_unused]] row_names names) {
    if constexpr (!always_fits<From, To>)
      work.primitives.for_each_row(
          count, from.dim, check_encodable<source, To>{view_as<const From, space>(from), work.faults, rows, names});
  }

  static void convert(call<Backend>& work, const any_rows& from, const any_rows& to, std::int64_t count,
                      const row_move* moves) {
    work.primitives.for_each_row(count, from.dim,
                                 convert_row<source, table_view<To, space>>{
                                     view_as<const From, space>(from), view_as<To, space>(to), moves, work.faults});
  }
};

template <back_end Backend, row_layout From, row_layout To>
conversion_kernels<Backend> conversion_kernels_for() {
  return entry<find_conversion_kernels<Backend, From, To>>()();
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
