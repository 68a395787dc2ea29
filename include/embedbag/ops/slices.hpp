// Arithmetic on sparse gradients, for accumulating and clipping them.
#pragma once

#include <embedbag/seam/arguments.hpp>
#include <embedbag/seam/target_kernels.hpp>

#include <concepts>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

template <class Slices>
using owned_slices = indexed_slices<value_of<Slices>, typename Slices::space_type>;

/// Fills `sum` with the sum of one or two gradients.
template <back_end Backend, std::floating_point T>
struct merge_slices {
  static void run(Backend& backend, const any_slices& first, const any_slices* second, const slices_list& sum);
};

template <back_end Backend, std::floating_point T>
struct scale_slices {
  static void run(Backend& backend, const any_slices& slices, double factor);
};

template <back_end Backend, std::floating_point T>
struct measure_slices {
  static double run(Backend& backend, const any_slices& slices);
};

template <back_end Backend, std::floating_point T>
struct spread_slices {
  static void run(Backend& backend, const any_slices& slices, const any_matrix& dense, dense_kernel<Backend> kernel);
};

template <back_end Backend, slices_like Slices>
any_slices describe_slices(const Slices& slices) {
  require_reachable<Backend, Slices>();
  return any_slices::of(slices.view());
}

}  // namespace EMBEDBAG_DETAIL

/// Fills `merged` with the same gradient as `slices`, with ids ascending and repeated ids summed. The two must not
/// overlap. Like the other calls on slices, throws on a bad shape, or on an id outside the dense rows.
template <back_end Backend, slices_like Slices, slices_like Merged>
EMBEDBAG_API void coalesce(Backend& backend, const Slices& slices, Merged&& merged) {
  using value = detail::value_of<Slices>;
  detail::entry<detail::merge_slices<Backend, value>>()(backend, detail::describe_slices<Backend>(slices), nullptr,
                                                        detail::slices_list::to_fill<Backend, value>(merged));
}

/// Returns the coalesced gradient as new slices.
template <back_end Backend, slices_like Slices>
[[nodiscard]] EMBEDBAG_API detail::owned_slices<Slices> coalesce(Backend& backend, const Slices& slices) {
  detail::owned_slices<Slices> merged;
  coalesce(backend, slices, merged);
  return merged;
}

/// Fills `sum` with `a + b`, coalesced. It must not overlap `a` or `b`. Throws unless both have the same dense shape.
template <back_end Backend, slices_like A, slices_like B, slices_like Sum>
EMBEDBAG_API void add(Backend& backend, const A& a, const B& b, Sum&& sum) {
  using value = detail::value_of<A>;
  static_assert(std::same_as<value, detail::value_of<B>>, "both slices must hold the same type");
  const detail::any_slices second = detail::describe_slices<Backend>(b);
  detail::entry<detail::merge_slices<Backend, value>>()(backend, detail::describe_slices<Backend>(a), &second,
                                                        detail::slices_list::to_fill<Backend, value>(sum));
}

/// Returns `a + b`, coalesced, as new slices.
template <back_end Backend, slices_like A, slices_like B>
[[nodiscard]] EMBEDBAG_API detail::owned_slices<A> add(Backend& backend, const A& a, const B& b) {
  detail::owned_slices<A> sum;
  add(backend, a, b, sum);
  return sum;
}

/// Multiplies every value by `factor`, which must be finite.
template <back_end Backend, slices_like Slices>
EMBEDBAG_API void scale(Backend& backend, Slices&& slices, double factor) {
  static_assert(writable_matrix<decltype(slices.view().values)>, "this call writes the slices, which are const");
  detail::entry<detail::scale_slices<Backend, detail::value_of<Slices>>>()(
      backend, detail::describe_slices<Backend>(slices), factor);
}

/// Returns the Euclidean norm of the dense gradient, so repeated ids are summed first. Synchronizes the back end.
template <back_end Backend, slices_like Slices>
[[nodiscard]] EMBEDBAG_API double norm(Backend& backend, const Slices& slices) {
  return detail::entry<detail::measure_slices<Backend, detail::value_of<Slices>>>()(
      backend, detail::describe_slices<Backend>(slices));
}

/// Adds the slices to their rows of `dense`, which must have their dense shape. A failed call leaves `dense` unchanged.
template <back_end Backend, slices_like Slices, matrix_like Dense>
EMBEDBAG_API void add_to_dense(Backend& backend, const Slices& slices, Dense&& dense) {
  using value = detail::value_of<Slices>;
  detail::require_element_for<value, detail::value_of<Dense>>();
  detail::entry<detail::spread_slices<Backend, value>>()(
      backend, detail::describe_slices<Backend>(slices), detail::output_of<Backend>(dense),
      detail::dense_kernel_for<Backend, detail::delivered<Backend, value>, detail::value_of<Dense>>());
}

}  // namespace embedbag::inline EMBEDBAG_ABI
