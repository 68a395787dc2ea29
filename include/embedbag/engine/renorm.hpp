// Keeps the rows that a batch uses inside a ball: PyTorch's max_norm.
#pragma once

#include <embedbag/engine/gradients.hpp>
#include <embedbag/optimizer/rule.hpp>

#include <math.h>  // NOLINT(modernize-deprecated-headers): nvcc gives device code the global names only

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

/// For renorm().
struct renorm_options {
  double max_norm = 1;
  /// The p of the p-norm: above 0, and perhaps infinite.
  double norm_type = 2;
};

namespace detail {

inline void check_renorm(const renorm_options& options) {
  require_at_least_zero("max_norm", options.max_norm);
  if (options.norm_type != infinity<double>()) require_above_zero("norm_type", options.norm_type);
}

/// The greatest magnitude in a row if p is infinite, and else the sum of the magnitudes to the power p.
template <simd::team Team, class Table>
EMBEDBAG_INLINE double power_sum(const Team& team, const Table& table, std::int64_t id, double p) {
  double sum = 0;
  team.template for_columns<typename Table::value_type>(table.dim(), [&](auto at) EMBEDBAG_LAMBDA {
    const auto values = at.padded(table.layout().load(table.row_data(id), table.dim(), at), 0);
    EMBEDBAG_UNROLL
    for (int lane = 0; lane < simd::pack_of<decltype(at)>::width; ++lane) {
      const double size = ::fabs(double{values[lane]});
      if (p == 2) {
        sum += size * size;
      } else {
        sum = p == infinity<double>() ? simd::greater_of{}(sum, size) : sum + ::pow(size, p);
      }
    }
  });
  return p == infinity<double>() ? team.combine(sum, simd::greater_of{}) : team.combine(sum, simd::plus{});
}

/// What a row with that power_sum() is multiplied by.
EMBEDBAG_INLINE double renorm_factor(double sum, const renorm_options& options) {
  double norm = sum;
  if (options.norm_type != infinity<double>())
    norm = options.norm_type == 2 ? ::sqrt(sum) : ::pow(sum, 1 / options.norm_type);
  return norm > options.max_norm ? options.max_norm / (norm + 1e-7) : 1;
}

template <simd::team Team, class Table>
EMBEDBAG_INLINE void scale_row(const Team& team, const Table& table, std::int64_t id, double factor) {
  if (factor == 1) return;
  auto* const row = table.row_data(id);
  team.template for_columns<typename Table::value_type>(table.dim(), [&](auto at) EMBEDBAG_LAMBDA {
    table.layout().store(row, table.dim(), at, table.layout().load(row, table.dim(), at) * factor);
  });
}

template <class Table>
struct stacked_view : stacked_table {
  Table table;
};

template <class Tables>
struct renorm_run {
  Tables tables;
  id_runs runs;
  renorm_options options;
  fault_reporter faults;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t run) const {
    if (faults.any() || run >= *runs.count) return;
    const auto& keyed = tables[table_of_row(tables, runs.ids[run])];
    const std::int64_t id = runs.ids[run] - keyed.first_stacked_row;
    scale_row(team, keyed.table, id, renorm_factor(power_sum(team, keyed.table, id, options.norm_type), options));
  }
};

/// `tables` is a lazy_list of stacked_table, whose rows are view_of(0), view_of(1) and so on.
template <back_end Backend, class Described, class Tables, class ViewOf>
void renorm_rows(Backend& backend, const Described& features, std::int64_t stacked_rows, const Tables& tables,
                 const ViewOf& view_of, const renorm_options& options) {
  using view = decltype(view_of(0));
  static_assert(trainable_layout<layout_of<view>>, "renorm cannot rescale a quantised or read-only layout");
  check_renorm(options);
  const trace_scope scope(backend, "renorm");
  call work(backend);
  const id_runs runs = distinct_ids(work, features, stacked_rows);
  std::int64_t widest = 0;
  auto keyed = work.share(tables.count, [&](std::int64_t table) {
    widest = larger(widest, tables[table].dim);
    return stacked_view<view>{tables[table], view_of(table)};
  });
  primitives_of(backend).for_each_row(runs.capacity, widest,
                                      renorm_run<decltype(keyed)>{keyed, runs, options, work.faults});
}

}  // namespace detail

/// Scales each row that the batch uses, once, if its norm is over max_norm. Throws on a bad offset, id or option, and
/// then changes nothing.
template <back_end Backend, table_like Table, memory_space Space>
void renorm(Backend& backend, Table&& table, const bags<Space>& batch, const renorm_options& options) {
  const auto feature = detail::sole_feature<Backend>(table, batch, {}, pooling::sum{});
  detail::require(detail::check_inputs(feature));
  detail::renorm_rows(
      backend, detail::list_of_one(feature), feature.rows, detail::list_of_one(detail::stacked_table_of(feature)),
      [&](std::int64_t /*table*/) { return detail::writable<Backend>(table); }, options);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
