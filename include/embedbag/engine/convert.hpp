// Writes all of a model's rows into another, in its layout.
#pragma once

#include <embedbag/core/prefetch.hpp>
#include <embedbag/core/trace.hpp>
#include <embedbag/engine/model.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

template <simd::team Team, class From, class To>
EMBEDBAG_INLINE bool convert_row(const Team& team, const From& from, std::int64_t from_id, const To& to,
                                 std::int64_t to_id) {
  const auto* const row = from.row_data(from_id);
  if constexpr (std::same_as<layout_of<From>, layout_of<To>> && affine_layout<layout_of<To>>) {
    // Quantising again would change the bytes.
    auto* const target = to.row_data(to_id);
    for (std::int64_t i = team.rank(), size = to.layout().row_size(to.dim()); i < size; i += team.size())
      target[i] = row[i];
    return true;
  } else {
    using value = std::conditional_t<std::same_as<value_of<From>, value_of<To>>, value_of<To>, float>;
    return encode_row<value>(team, to.layout(), to.row_data(to_id), to.dim(),
                             [&](auto at) EMBEDBAG_LAMBDA { return from.layout().load(row, from.dim(), at); });
  }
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

template <class Values, class Layout>
struct check_encodable {
  Values values;
  fault_reporter faults;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t id) const {
    const auto encoding = quantizer<Layout>::fit(team, values.dim(), [&](auto at) EMBEDBAG_LAMBDA {
      return values.layout().load(values.row_data(id), values.dim(), at);
    });
    if (!encoding.valid && team.rank() == 0) faults.report(fault{.kind = fault_kind::unencodable_row, .position = id});
  }
};

/// Reports each row that `Layout` cannot hold.
template <encodable_layout Layout, back_end Backend, class Values>
void check_rows_encodable([[maybe_unused]] call<Backend>& work, [[maybe_unused]] const Values& values) {
  if constexpr (!trainable_layout<Layout>) {
    work.primitives.for_each_row(values.rows(), values.dim(), check_encodable<Values, Layout>{values, work.faults});
  }
}

template <back_end Backend, table_like Table>
auto table_to_encode(const Table& table) {
  static_assert(encodable_layout<layout_of<Table>>, "this layout can only be read: it has no store()");
  return writable<Backend>(table);
}

/// Between sound views of one shape that lie apart.
template <back_end Backend, class From, class To>
status convert_rows(call<Backend>& work, const From& from, const To& to) {
  auto source = readable<Backend>(from);
  auto target = table_to_encode<Backend>(to);
  work.primitives.for_each_row(source.rows(), source.dim(),
                               convert_each_row<decltype(source), decltype(target)>{source, target, work.faults});
  return work.primitives.take_fault();
}

}  // namespace EMBEDBAG_DETAIL

/// convert(), with a failure returned and not thrown.
template <back_end Backend, model_like From, model_like To>
EMBEDBAG_API status try_convert(Backend& backend, const From& from, To&& to) {
  return detail::catching([&]() -> status {
    const auto targets = detail::tables_of(to);
    EMBEDBAG_TRY(detail::check_tables("from", from));
    EMBEDBAG_TRY(detail::check_same_tables("to", to, from));
    const trace_scope scope(backend, "convert");
    return detail::try_each_table(from, [&](std::int64_t index, const auto& source) {
      const auto target = targets[index];
      EMBEDBAG_TRY(
          detail::check_apart("to", detail::footprint::of(target.rows), "from", detail::footprint::of(source.rows)));
      detail::call work(backend);
      if constexpr (detail::may_have_keys<const From> && detail::may_have_keys<To>) {
        if (source.dynamic != nullptr) return convert_entries(work, *source.dynamic, *target.dynamic);
      }
      return detail::convert_rows(work, source.rows, target.rows);
    });
  });
}

/// Writes every row of `from` into `to`, which has tables of the same shapes in any layout, rounding to nearest. A
/// dynamic table gets the keys, the usage and the default row in place of its own, and keeps its options and counters.
/// Shards need the same plan, and no other rank. Throws errc::bad_shape if the tables differ, errc::too_large if the
/// keys do not fit, or errc::bad_value if a row cannot be quantised; `to` is then unspecified.
template <back_end Backend, model_like From, model_like To>
EMBEDBAG_API void convert(Backend& backend, const From& from, To&& to) {
  detail::require(try_convert(backend, from, to));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
