// The kernel that measures rows and scales them down.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/core/entry.hpp>
#include <embedbag/core/math.hpp>
#include <embedbag/table/any_rows.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The p-norm of some of a row's columns; `+=` merges in more. Its value is `unit * pow(sum, 1 / p)`. Using the
/// greatest magnitude as the unit keeps the powers from overflowing or underflowing.
struct partial_norm {
  double unit;
  double sum;
  double p;

  EMBEDBAG_INLINE partial_norm& operator+=(const partial_norm& other) {
    const double joint = simd::greater_of{}(unit, other.unit);
    if (joint != 0) sum = sum * power(unit / joint, p) + other.sum * power(other.unit / joint, p);
    unit = joint;
    return *this;
  }

  EMBEDBAG_INLINE double value() const {
    if (p == infinity<double>()) return unit;
    return unit * (p == 2 ? square_root(sum) : power(sum, 1 / p));
  }
};

/// Folds term(magnitude) over a row's values.
template <simd::team Team, class Table, class Operation, class Term>
EMBEDBAG_INLINE double fold_magnitudes(const Team& team, const Table& table, std::int64_t id, Operation operation,
                                       const Term& term) {
  double total = 0;
  team.template for_columns<typename Table::value_type>(table.dim(), [&](auto at) EMBEDBAG_LAMBDA {
    const auto values = at.padded(table.layout().load(row_in(table, id), table.dim(), at), 0);
    EMBEDBAG_UNROLL
    for (int lane = 0; lane < simd::pack_of<decltype(at)>::width; ++lane)
      total = operation(total, term(magnitude(double{values[lane]})));
  });
  return team.combine(total, operation);
}

template <simd::team Team, class Table>
EMBEDBAG_INLINE partial_norm norm_of_row(const Team& team, const Table& table, std::int64_t id, double p) {
  // The square of any float fits a double.
  if (p == 2 && sizeof(typename Table::value_type) == sizeof(float)) {
    return {1, fold_magnitudes(team, table, id, simd::plus{}, [](double size) EMBEDBAG_LAMBDA { return size * size; }),
            p};
  }
  const double unit =
      fold_magnitudes(team, table, id, simd::greater_of{}, [](double size) EMBEDBAG_LAMBDA { return size; });
  if (unit == 0 || !is_finite(unit) || p == infinity<double>()) return {unit, 1, p};
  const auto term = [&](double size)
                        EMBEDBAG_LAMBDA { return p == 2 ? size / unit * (size / unit) : power(size / unit, p); };
  return {unit, fold_magnitudes(team, table, id, simd::plus{}, term), p};
}

template <simd::team Team, class Table>
EMBEDBAG_INLINE void scale_row(const Team& team, const Table& table, std::int64_t id, double factor) {
  auto* const row = row_in(table, id);
  team.template for_columns<typename Table::value_type>(table.dim(), [&](auto at) EMBEDBAG_LAMBDA {
    table.layout().store(row, table.dim(), at, table.layout().load(row, table.dim(), at) * factor);
  });
}

template <class Table>
struct stacked_view : stacked_table {
  Table table;
};

/// If other ranks hold other columns, this takes two passes: the first fills `norms`, and the second scales by the
/// norms merged over the ranks.
struct renorm_job {
  id_runs runs;
  double max_norm;
  double norm_type;
  partial_norm* norms = nullptr;
  bool scales = false;
};

template <class Table>
struct renorm_run : renorm_job {
  shared_list<stacked_view<Table>> tables;
  fault_reporter faults;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t run) const {
    if (faults.any() || run >= *runs.count) return;
    const auto& stacked = tables[table_of_row(tables, runs.ids[run])];
    const std::int64_t id = runs.ids[run] - stacked.first_stacked_row;
    const partial_norm measured =
        scales && norms != nullptr ? norms[run] : norm_of_row(team, stacked.table, id, norm_type);
    if (!scales) {
      if (team.rank() == 0) norms[run] = measured;
    } else if (const double norm = measured.value(); norm > max_norm) {
      scale_row(team, stacked.table, id, max_norm / (norm + 1e-7));
    }
  }
};

/// Calls commit() once nothing is left to allocate.
template <back_end Backend, trainable_layout Layout>
struct renorm_rows {
  static void run(call<Backend>& work, array_view<stacked_view<any_rows>> tables, const renorm_job& job,
                  step_ref commit) {
    using view = table_view<Layout, typename Backend::space_type>;
    std::int64_t widest = 0;
    const auto typed = work.share(tables.size(), [&](std::int64_t index) {
      widest = larger(widest, tables[index].dim);
      return stacked_view<view>{tables[index], view_as<Layout, typename Backend::space_type>(tables[index].table)};
    });
    commit();
    work.primitives.for_each_row(job.runs.capacity, widest, renorm_run<view>{job, typed, work.faults});
  }
};

template <back_end Backend>
using renorm_kernel = void (*)(call<Backend>&, array_view<stacked_view<any_rows>>, const renorm_job&, step_ref);

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
