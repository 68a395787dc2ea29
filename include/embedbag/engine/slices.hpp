// Arithmetic on sparse gradients.
#pragma once

#include <embedbag/backend/copies.hpp>
#include <embedbag/core/math.hpp>
#include <embedbag/core/number_checks.hpp>
#include <embedbag/engine/slice_ranks.hpp>
#include <embedbag/engine/targets.hpp>
#include <embedbag/ops/slices.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct slices_count {
  const std::int64_t* used;  // or null for all
  std::int64_t capacity;
  fault_site site;
};

/// For each table, writes the two offsets of one bag that covers the slices in use.

struct bag_of_slices {
  shared_list<slices_count> counts;
  std::int64_t* offsets;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t table) const {
    const slices_count& count = counts[table];
    const std::int64_t used = count.used != nullptr ? *count.used : count.capacity;
    const bool fits = used >= 0 && used <= count.capacity;
    if (!fits) faults.report({fault_kind::slices_capacity, count.site, 0, used, count.capacity});
    offsets[2 * table] = 0;
    offsets[2 * table + 1] = fits ? used : 0;
  }
};

/// Slices are the gradient of an unpooled lookup of their ids, so summing repeated ids is a backward pass. Returns
/// those lookups, one for each of `slices` and `tables`.
template <back_end Backend>
feature_list slices_features(call<Backend>& work, array_view<stacked_table> tables, list_ref<any_slices> slices) {
  const auto counts = work.share(tables.size(), [&](std::int64_t table) {
    const any_slices view = slices[table];
    require(located(tables[table].site, check_slices("the gradient", view, tables[table])));
    return slices_count{view.count, view.capacity, tables[table].site};
  });
  auto* const offsets = work.template scratch<std::int64_t>(2 * tables.size());
  work.primitives.for_each(tables.size(), bag_of_slices{counts, offsets, work.faults});
  work.stop_on_fault();
  return work.list(tables.size(), [&](std::int64_t table) {
    const any_slices view = slices[table];
    const bag_arrays batch = {.ids = {view.ids, view.capacity}, .offsets = {offsets + 2 * table, 2}, .count = 1};
    any_feature feature =
        sole_feature({.rows = tables[table].rows, .dim = tables[table].dim}, batch, view.values, pooling::none{});
    feature.table_index = static_cast<std::int32_t>(table);
    feature.site = tables[table].site;
    feature.site.ids_name = "the gradient's ids";
    return feature;
  });
}

/// The slices must have the dense shape of `like`.
template <back_end Backend>
any_feature slices_feature(call<Backend>& work, const any_slices& slices, const any_slices& like) {
  stacked_table stacked = stacked_table_of(like);
  return slices_features(work, {&stacked, 1}, list_ref<any_slices>::of(&slices, 1))[0];
}

template <back_end Backend, std::floating_point T>
void merge_slices<Backend, T>::run(Backend& backend, const any_slices& first, const any_slices* second,
                                   const slices_list& sum) {
  call work(backend);
  any_feature both[2] = {slices_feature(work, first, first)};
  if (second != nullptr) both[1] = slices_feature(work, *second, first);
  const feature_list features(both, second != nullptr ? 2 : 1);
  for (const any_feature& feature : features) require_slices_apart(sum[0], feature);
  stacked_table stacked = rank_keys(work, features);
  const any_gradients gradients =
      gradients_of(work, features, stacked.rows, gradient_kernels<Backend>::template of_slices<T>());
  write_slices(work, gradients, {&stacked, 1}, sum, entry<sum_into_slices<Backend, delivered<Backend, T>>>());
}

template <std::floating_point T>
struct scale_slice {
  T* values;
  std::int64_t cols;
  std::int64_t stride;
  const std::int64_t* count;
  T factor;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t slice) const {
    if (count != nullptr && slice >= *count) return;
    T* const row = values + slice * stride;
    team.template for_columns<T>(cols, [&](auto at) EMBEDBAG_LAMBDA { at.store(row, at.load(row) * factor); });
  }
};

template <back_end Backend, std::floating_point T>
void scale_slices<Backend, T>::run(Backend& backend, const any_slices& slices, double factor) {
  require(check_slices("the gradient", slices, stacked_table_of(slices)));
  const any_matrix& values = slices.values;
  primitives_of(backend).for_each_row(values.rows, values.cols,
                                      scale_slice<T>{static_cast<T*>(values.data), values.cols, values.stride,
                                                     slices.count, narrowed<T>("factor", factor)});
}

template <std::floating_point T>
struct squares_target : guarded_table {
  double* squares;

  template <simd::team Team, class Gradient>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t run, std::int64_t /*id*/,
                                  const Gradient& gradient) const {
    // Sum in double, where a float's square cannot overflow.
    double sum = 0;
    team.template for_columns<T>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      const auto values = at.padded(gradient(at), 0);
      EMBEDBAG_UNROLL
      for (int lane = 0; lane < simd::pack_of<decltype(at)>::width; ++lane) sum += double{values[lane]} * values[lane];
    });
    sum = team.combine(sum, simd::plus{});
    if (team.rank() == 0) squares[run] = sum;
  }
};

/// Sums every `parts`-th value starting at `part`, so that the order of additions is fixed.
struct sum_part {
  const double* values;
  const std::int64_t* count;
  double* sums;
  fault_reporter faults;

  static constexpr std::int64_t parts = 1024;

  EMBEDBAG_INLINE void operator()(std::int64_t part) const {
    sums[part] = 0;
    for (std::int64_t index = part; !faults.any() && index < *count; index += parts) sums[part] += values[index];
  }
};

template <back_end Backend, std::floating_point T>
double measure_slices<Backend, T>::run(Backend& backend, const any_slices& slices) {
  call work(backend);
  any_feature feature = slices_feature(work, slices, slices);
  rank_keys(work, {&feature, 1});
  const any_gradients gradients =
      gradients_of(work, {&feature, 1}, feature.rows, gradient_kernels<Backend>::template of_slices<T>());
  auto* const squares = work.template scratch<double>(gradients.runs.capacity);
  work.primitives.template reduce_runs<delivered<Backend, T>>(gradients, work.lend(1, [&](std::int64_t /*table*/) {
    return squares_target<T>{{stacked_table_of(feature), work.faults}, squares};
  }));
  auto* const sums = work.template scratch<double>(sum_part::parts);
  work.primitives.for_each(sum_part::parts, sum_part{squares, gradients.runs.count, sums, work.faults});
  backend.synchronize();
  double parts[sum_part::parts];
  copy_and_wait(backend, parts, sums, sum_part::parts);
  double total = 0;
  for (const double part : parts) total += part;
  return square_root(total);
}

template <back_end Backend, std::floating_point T>
void spread_slices<Backend, T>::run(Backend& backend, const any_slices& slices, const any_matrix& dense,
                                    dense_kernel<Backend> kernel) {
  call work(backend);
  any_feature feature = slices_feature(work, slices, slices);
  require(check_matrix("dense", dense, feature.rows, feature.dim));
  require(check_apart("dense", footprint::of(dense), "the gradient", footprint::of(feature.matrix)));
  const any_gradients gradients =
      gradients_of(work, {&feature, 1}, feature.rows, gradient_kernels<Backend>::template of_slices<T>());
  write_dense(work, gradients, feature, dense, kernel, dense_start::as_it_is);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
