// Where summed gradients go when no optimizer takes them: into slices, or onto a dense matrix.
#pragma once

#include <embedbag/seam/gradient_kernels.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct slices_place : guarded_table {
  std::int64_t* ids;
  void* values;
  std::int64_t stride;
  std::int64_t capacity;
  std::int64_t* count;
  std::int64_t* first_run;
  const std::int32_t* places;  // each run's index, if the slices are not in run order
};

template <std::floating_point T>
struct slices_target : slices_place {
  template <simd::team Team, class Gradient>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t run, std::int64_t id, const Gradient& gradient) const {
    const std::int64_t slice = (places != nullptr ? places[run] : run) - *first_run;
    if (team.rank() == 0) ids[slice] = names(id);
    T* const row = static_cast<T*>(values) + slice * stride;
    team.template for_columns<T>(dim, [&](auto at) EMBEDBAG_LAMBDA { at.store(row, gradient(at)); });
  }
};

template <class Targets>
struct count_slices {
  Targets targets;
  id_runs runs;

  EMBEDBAG_INLINE void operator()(std::int64_t table) const {
    const auto& target = targets[table];
    *target.count = 0;
    if (target.faults.any_before(fault_kind::slices_capacity)) return;
    const range found = runs_of_table(runs, target);
    *target.first_run = found.begin;
    if (found.size() > target.capacity) {
      return target.faults.report({fault_kind::slices_capacity, target.site, 0, found.size(), target.capacity});
    }
    *target.count = found.size();
  }
};

template <back_end Backend, class Gradients>
struct sum_into_slices {
  static void run(call<Backend>& work, const any_gradients& gradients, array_view<slices_place> places) {
    using target = slices_target<typename Gradients::value_type>;
    const shared_list<target> targets =
        work.share(places.size(), [&](std::int64_t table) { return target{places[table]}; });
    work.primitives.for_each(targets.size(), count_slices<shared_list<target>>{targets, gradients.runs});
    work.stop_on_fault();
    work.primitives.template reduce_runs<Gradients>(gradients, targets);
  }
};

template <back_end Backend>
using slices_kernel = void (*)(call<Backend>&, const any_gradients&, array_view<slices_place>);

struct dense_place : stacked_table {
  void* values;
  std::int64_t stride;
};

template <floating_element Element>
struct dense_target : guarded_table {
  Element* values;
  std::int64_t stride;

  EMBEDBAG_INLINE touched_rows touched() const { return {strided_rows::of(values, stride, dim)}; }

  template <simd::team Team, class Gradient>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t /*run*/, std::int64_t id,
                                  const Gradient& gradient) const {
    Element* const row = values + id * stride;
    team.template for_columns<arithmetic_of<Element>>(
        dim, [&](auto at) EMBEDBAG_LAMBDA { at.store(row, at.load(row) + gradient(at)); });
  }
};

template <floating_element Element>
struct zero_stacked_row {
  shared_list<dense_target<Element>> targets;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t stacked_row) const {
    const dense_target<Element>& target = targets[table_of_row(targets, stacked_row)];
    Element* const row = target.values + (stacked_row - target.first_stacked_row) * target.stride;
    team.template for_columns<arithmetic_of<Element>>(target.dim, [&](auto at) EMBEDBAG_LAMBDA { at.store(row, 0); });
  }
};

enum class dense_start : std::uint8_t { as_it_is, zeros };

template <back_end Backend, class Gradients, floating_element Element>
struct sum_into_dense {
  static void run(call<Backend>& work, const any_gradients& gradients, array_view<dense_place> places,
                  dense_start start) {
    std::int64_t rows = 0;
    std::int64_t widest = 0;
    const auto targets = work.share(places.size(), [&](std::int64_t table) {
      const dense_place& place = places[table];
      rows += place.rows;
      widest = larger(widest, place.dim);
      return dense_target<Element>{{place, work.faults}, static_cast<Element*>(place.values), place.stride};
    });
    if (start == dense_start::zeros) work.primitives.for_each_row(rows, widest, zero_stacked_row<Element>{targets});
    work.primitives.template reduce_runs<Gradients>(gradients, targets);
  }
};

template <back_end Backend>
using dense_kernel = void (*)(call<Backend>&, const any_gradients&, array_view<dense_place>, dense_start);

/// A mistaken element type has had its message already.
template <back_end Backend, class Gradients, class Element, class T = typename Gradients::value_type>
dense_kernel<Backend> dense_kernel_for() {
  if constexpr (floating_element<Element> && std::same_as<arithmetic_of<Element>, T>)
    return entry<sum_into_dense<Backend, Gradients, Element>>();
  return nullptr;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
