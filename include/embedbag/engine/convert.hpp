// Writes rows in a table's layout: all of them from another table, or some from a matrix.
#pragma once

#include <embedbag/core/prefetch.hpp>
#include <embedbag/engine/grouping.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

template <simd::team Team, class From, class To>
EMBEDBAG_INLINE bool convert_row(const Team& team, const From& from, std::int64_t from_id, const To& to,
                                 std::int64_t to_id) {
  using value = std::conditional_t<std::same_as<value_of<From>, value_of<To>>, value_of<To>, float>;
  const auto* const row = from.row_data(from_id);
  return encode_row<value>(team, to.layout(), to.row_data(to_id), to.dim(),
                           [&](auto at) EMBEDBAG_LAMBDA { return from.layout().load(row, from.dim(), at); });
}

template <class From, class To>
struct convert_each_row {
  From from;
  To to;
  fault_reporter faults;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t id) const {
    // The processor's own prefetching stops at the end of each page.
    constexpr std::size_t lead_bytes = 2048;
    prefetch(from.row_data(id), row_bytes_of(from), lead_bytes);
    prefetch_lines<1>(to.row_data(id), lead_bytes);
    if (!convert_row(team, from, id, to, id) && team.rank() == 0)
      faults.report(fault{.kind = fault_kind::unencodable_row, .position = id});
  }
};

/// Between equal layouts bytes are copied, since quantising again would change them.
template <class From, class To>
struct copy_each_row {
  From from;
  To to;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t id) const {
    const auto* const source = from.row_data(id);
    auto* const target = to.row_data(id);
    for (std::int64_t i = team.rank(), size = to.layout().row_size(to.dim()); i < size; i += team.size())
      target[i] = source[i];
  }
};

template <class Values, class Layout>
struct check_encodable {
  Values values;
  Layout layout;
  fault_reporter faults;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t id) const {
    const auto encoding = quantizer<Layout>::fit(team, values.dim(),
                                                 [&](auto at) EMBEDBAG_LAMBDA { return at.load(values.row_data(id)); });
    if (!encoding.valid && team.rank() == 0) faults.report(fault{.kind = fault_kind::unencodable_row, .position = id});
  }
};

template <class Values, class Table>
struct assign_run {
  Values values;
  Table table;
  id_runs runs;
  fault_reporter faults;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t run) const {
    if (faults.any() || run >= *runs.count) return;
    convert_row(team, values, runs.positions[runs.span(run).end - 1], table, runs.ids[run]);
  }
};

template <back_end Backend, table_like Table>
auto table_to_encode(Table& table) {
  static_assert(encodable_layout<layout_of<Table>>, "this layout can only be read: it has no store()");
  return writable<Backend>(table);
}

}  // namespace detail

/// convert(), with a failure returned and not thrown.
template <back_end Backend, table_like From, table_like To>
status try_convert(Backend& backend, const From& from, To&& to) {
  auto source = detail::readable<Backend>(from);
  auto target = detail::table_to_encode<Backend>(to);
  EMBEDBAG_TRY(detail::check_table("from", source));
  EMBEDBAG_TRY(detail::check_table("to", target));
  if (source.rows() != target.rows() || source.dim() != target.dim()) {
    return {errc::bad_shape,
            {"to is ", target.rows(), " by ", target.dim(), ", but from is ", source.rows(), " by ", source.dim()}};
  }
  EMBEDBAG_TRY(detail::check_apart("to", detail::footprint::of(target), "from", detail::footprint::of(source)));

  const trace_scope scope(backend, "convert");
  using layout = detail::layout_of<To>;
  return detail::try_primitives(backend, [&]([[maybe_unused]] detail::fault_reporter faults) {
    if constexpr (std::same_as<detail::layout_of<From>, layout> && detail::affine_layout<layout>) {
      detail::primitives_of(backend).for_each_row(
          source.rows(), source.dim(), detail::copy_each_row<decltype(source), decltype(target)>{source, target});
    } else {
      detail::primitives_of(backend).for_each_row(
          source.rows(), source.dim(),
          detail::convert_each_row<decltype(source), decltype(target)>{source, target, faults});
    }
  });
}

/// Writes every row of `from` into `to`, a table of the same shape in any layout, rounding to nearest. Throws
/// errc::bad_value, with the row's number, if one cannot be quantised; `to` is then unspecified.
template <back_end Backend, table_like From, table_like To>
void convert(Backend& backend, const From& from, To&& to) {
  detail::require(try_convert(backend, from, to));
}

/// Encodes row i of `values` into row ids[i] of the table; of repeated ids, the last counts. Throws on a bad id, or a
/// row of `values` that cannot be quantised, and then changes nothing.
template <back_end Backend, table_like Table, integer_array Ids, matrix_like Values>
void assign_rows(Backend& backend, Table&& table, const Ids& ids, const Values& values) {
  auto target = detail::table_to_encode<Backend>(table);
  auto source = detail::readable<Backend>(detail::as_table(values.view()));
  detail::require(detail::check_table("the table", target));
  const auto feature = detail::ids_feature<Backend>("ids", ids, target.rows(), {});
  detail::require(
      detail::check_matrix("values", detail::any_matrix::of(values.view()), feature.bags.ids.size, target.dim()));
  detail::require(
      detail::check_apart("the table", detail::footprint::of(target), "values", detail::footprint::of(source)));

  detail::call work(backend);
  const detail::id_runs runs = detail::distinct_ids(work, detail::list_of_one(feature), target.rows());
  using layout = detail::layout_of<Table>;
  if constexpr (!trainable_layout<layout>) {
    detail::primitives_of(backend).for_each_row(
        source.rows(), source.dim(),
        detail::check_encodable<decltype(source), layout>{source, target.layout(), work.faults});
    work.stop_on_fault();
  }
  detail::primitives_of(backend).for_each_row(
      runs.capacity, source.dim(),
      detail::assign_run<decltype(source), decltype(target)>{source, target, runs, work.faults});
}

}  // namespace embedbag::inline EMBEDBAG_ABI
