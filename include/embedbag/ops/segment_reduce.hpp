// Pools the rows of a matrix by segment id.
#pragma once

#include <embedbag/seam/arguments.hpp>
#include <embedbag/seam/target_kernels.hpp>

#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

struct segments_call {
  any_matrix values;
  bag_arrays segment_ids;
  any_matrix results;  // or their gradient
  call_pooling pooling;

  template <back_end Backend, matrix_like Values, integer_array Ids, matrix_like Results, pooling_rule Pooling>
  static segments_call of(const Values& rows, const Ids& ids, const Results& pooled,
                          const bag_options<typename Backend::space_type>& options, const Pooling& rule) {
    require_reachable<Backend, Values, Results>();
    require_element_for<arithmetic_of<value_of<Values>>, value_of<Results>>();
    return {any_matrix::of(rows.view()), single_ids<Backend>(ids, options), any_matrix::of(pooled.view()),
            call_pooling::of<is_synchronous<Backend>>(rule)};
  }
};

template <back_end Backend>
struct pool_segments {
  static void run(Backend& backend, const segments_call& arguments, const pooler_of<Backend>& pooler);
};

template <back_end Backend>
struct spread_segments {
  static void run(Backend& backend, const segments_call& arguments, const any_matrix& d_values,
                  const gradient_kernels<Backend>& kernels, dense_kernel<Backend> into_dense);
};

}  // namespace EMBEDBAG_DETAIL

/// Pools row `j` of `values` into row `segment_ids[j]` of `out`. The number of segments is `out.rows()`. The ids may be
/// in any order, and empty segments give zeros. The options and errors are the same as for lookup().
template <pooling_rule Pooling, back_end Backend, matrix_like Values, integer_array Ids, matrix_like Out>
EMBEDBAG_API void segment_reduce(Backend& backend, const Values& values, const Ids& segment_ids, Out&& out,
                                 const bag_options<typename Backend::space_type>& options = {}, Pooling rule = {}) {
  detail::require_output<Backend, std::remove_reference_t<Out>>();
  detail::entry<detail::pool_segments<Backend>>()(
      backend, detail::segments_call::of<Backend>(values, segment_ids, out, options, rule),
      detail::internals_of<Backend>::template pooler_for<layout::floating<detail::value_of<Values>>, Pooling>());
}

/// Fills `d_values`, which has the shape of `values`, with the gradient of segment_reduce(). Throws the same errors.
template <pooling_rule Pooling, back_end Backend, matrix_like Values, integer_array Ids, matrix_like Gradient,
          matrix_like Result>
EMBEDBAG_API void segment_reduce_backward(Backend& backend, const Values& values, const Ids& segment_ids,
                                          const Gradient& d_out, Result&& d_values,
                                          const bag_options<typename Backend::space_type>& options = {},
                                          Pooling rule = {}) {
  using gradient = detail::value_of<Gradient>;
  detail::require_element_for<detail::arithmetic_of<detail::value_of<Values>>, detail::value_of<Result>>();
  detail::entry<detail::spread_segments<Backend>>()(
      backend, detail::segments_call::of<Backend>(values, segment_ids, d_out, options, rule),
      detail::output_of<Backend>(d_values),
      detail::gradient_kernels<Backend>::template of<layout::floating<detail::value_of<Values>>, gradient, Pooling>(),
      detail::dense_kernel_for<Backend, detail::delivered<Backend, gradient, Pooling>, detail::value_of<Result>>());
}

}  // namespace embedbag::inline EMBEDBAG_ABI
