// The host kernels that EMBEDBAG_SEPARATE_KERNELS compiles in one file. Any other kernel is compiled where it is used.
#pragma once

#include <embedbag/backend/host/host.hpp>
#include <embedbag/engine/backward.hpp>
#include <embedbag/engine/convert.hpp>
#include <embedbag/engine/initialize.hpp>
#include <embedbag/engine/optimizers.hpp>
#include <embedbag/engine/update.hpp>
#include <embedbag/layout/shipped.hpp>
#include <embedbag/model/dynamic/dynamic_rows.hpp>
#include <embedbag/model/dynamic/insertion.hpp>
#include <embedbag/pooling/of_features.hpp>
#include <embedbag/retrieval/one_query.hpp>

#include <concepts>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <class... Kernels>
struct kernel_list {
  /// Negative for a kernel that is not listed.
  template <class Kernel>
  static constexpr int index_of() {
    int index = 0;
    return ((__is_same(Kernel, Kernels) || (++index, false)) || ...) ? index : -1;
  }

  template <class... More>
  kernel_list<Kernels..., More...> operator+(kernel_list<More...>) const;
};

template <class Function>
using on_rows = dispatched<rows_kernel<Function>>;

template <class T, class Table, class Pooling>
using on_winners = dispatched<segments_kernel<find_winners<T>, feature<Table, Pooling>>>;

template <row_layout Layout>
using lookup_kernels = kernel_list<find_pool_kernels<Layout, combiner::add>, find_pool_kernels<Layout, combiner::max>,
                                   find_pool_kernels<Layout, combiner::min>>;

template <row_layout Layout>
using serving_kernels =
    kernel_list<pool_sample<table_view<const Layout>>, on_rows<check_encodable<table_view<const layout::f32>, Layout>>,
                on_rows<convert_each_row<table_view<const layout::f32>, table_view<Layout>>>>;

template <class Table>
using scoring_kernel =
    dispatched<std::conditional_t<affine_layout<layout_of<Table>>, score_codes<Table>, score_floats<Table>>,
               block_summary>;

template <row_layout Layout, class Table = table_view<const Layout>>
using retrieval_kernels = std::conditional_t<
    std::same_as<value_of<Table>, float>,
    kernel_list<dispatched<decode_items<Table>, float>, dispatched<decode_item<Table>>, scoring_kernel<Table>>,
    kernel_list<>>;

template <row_layout... Shipped, row_layout... Common>
auto layout_kernels(layout_list<Shipped...>, layout_list<Common...>)
    -> decltype((lookup_kernels<Shipped>{} + ...) + (serving_kernels<Common>{} + ...) +
                (retrieval_kernels<Common>{} + ...));

template <floating_element Element, class T = arithmetic_of<Element>,
          class Table = table_view<layout::floating<Element>>, class Read = table_view<const layout::floating<Element>>>
using training_kernels = kernel_list<
    find_sum_kernels<run_gradients<T, Element, false>>, find_sum_kernels<run_gradients<T, Element, true>>,
    on_winners<T, Read, pooling::any>, on_winners<T, Read, pooling::max>, on_winners<T, Read, pooling::min>,
    deliver<rule_target<Table, optimizer::sgd_rule>, T>, deliver<rule_target<Table, optimizer::adagrad_rule>, T>,
    deliver<rule_target<Table, optimizer::rowwise_adagrad_rule>, T>,
    deliver<rule_target<Table, optimizer::adam_rule>, T>, deliver<rule_target<Table, optimizer::ftrl_rule>, T>,
    deliver<dense_target<Element>, T>, on_rows<initialize_row<Table>>, on_rows<initialize_new_row<Table>>,
    insertion_planner<backend::host, dynamic_rows<layout::floating<Element>, memory::host>>>;

template <class... Rules>
using f32_only_kernels = kernel_list<deliver<rule_target<table_view<layout::f32>, Rules>, float>...>;

using rarer_rule_kernels = f32_only_kernels<optimizer::momentum_rule, optimizer::partial_rowwise_adam_rule,
                                            optimizer::lamb_rule, optimizer::lars_rule>;

template <std::floating_point T>
using arithmetic_kernels =
    kernel_list<find_divisors<T, pooling::any>, find_divisors<T, pooling::mean>,
                find_divisors<T, pooling::mean_by_count>, find_divisors<T, pooling::sqrtn>, run_reducer<T>,
                deliver<slices_target<T>, T>, deliver<finite_check<T>, T>, deliver<squares_target<T>, T>>;

using common_kernels =
    kernel_list<pool_share, dispatched<score_for_many>, group_array, id_grouper, on_rows<for_each_span<find_keys>>,
                on_rows<for_each_span<find_inserted>>, on_rows<for_each_span<gather_misses>>,
                on_rows<for_each_span<use_rows>>, on_rows<note_runs>, insertion_maker<backend::host, memory::host>>;

using f32_training_kernels = decltype(common_kernels{} + arithmetic_kernels<float>{} + training_kernels<float>{});

// The project's checks of a platform or a compiler define this, as one more layout would tell them nothing new.
#ifdef EMBEDBAG_TEST_FEW_KERNELS
using few_layouts = layout_list<layout::f32, layout::q8>;
using shipped_kernels = decltype(f32_training_kernels{} + layout_kernels(few_layouts{}, few_layouts{}));
#else
using shipped_kernels = decltype(f32_training_kernels{} + layout_kernels(shipped_layouts{}, common_layouts{}) +
                                 arithmetic_kernels<double>{} + training_kernels<double>{} +
                                 training_kernels<float16>{} + training_kernels<bfloat16>{} + rarer_rule_kernels{});
#endif

template <class Kernel>
  requires(shipped_kernels::index_of<Kernel>() >= 0)
inline constexpr int compiled_index<Kernel> = shipped_kernels::index_of<Kernel>();

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
