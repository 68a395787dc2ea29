// The kernels that work out what each id contributes to its row's gradient.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/tags.hpp>
#include <embedbag/core/entry.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Features in a list that is lent to primitives, with their totals over the call.
struct placed_features {
  shared_list<any_feature> features;
  std::int64_t positions = 0;
  std::int64_t segments = 0;
  std::int64_t winner_rows = 0;
  std::int64_t winner_dim = 0;
};

template <class Table, pooling_rule Pooling, back_end Backend>
auto lend_typed(call<Backend>& work, const placed_features& placed) {
  return work.lend(placed.features.size(),
                   [&](std::int64_t index) { return typed_feature<Table, Pooling>(placed.features.peek(index)); });
}

/// The host chooses a pooling at run time, once for each bag. A device's kernels are compiled for it.
template <back_end Backend, pooling_rule Pooling>
using kernel_pooling = std::conditional_t<is_synchronous<Backend>, pooling::of_features<>, Pooling>;

template <std::floating_point T, floating_element Gradient>
struct note_contributions {
  contribution<T, Gradient>* contributions;
  tag_form form;
  fault_reporter faults;

  template <simd::team Team, class Feature>
  EMBEDBAG_INLINE void operator()(const Team& team, const Feature& feature, std::int64_t segment) const {
    if (faults.any()) return;
    const range span = feature.positions(segment);
    const Gradient* const row = static_cast<const Gradient*>(feature.matrix.data) + feature.result_offset(segment);
    const T divisor = feature.divisor(span);
    const std::uint32_t winners =
        picks_a_row(feature.pooling.combines) ? static_cast<std::uint32_t>(feature.first_winner + segment) : no_winners;
    const auto divide = [divisor](T weight) { return divisor == 1 ? weight : (divisor == 0 ? 0 : weight / divisor); };
    const T unweighted = divide(1);
    if (form == tag_form::segment) {
      contributions[feature.first_segment + segment] = {row, unweighted, winners};
      return;
    }
    const float* const weights = feature.bags.weighted ? feature.bags.weights : nullptr;
    contribution<T, Gradient>* const noted = contributions + feature.first_position;
    for (std::int64_t position = span.begin + team.rank(); position < span.end; position += team.size()) {
      noted[position] = {row, weights != nullptr ? divide(weights[position]) : unweighted, winners};
    }
  }
};

template <back_end Backend, class Gradients, pooling_rule Pooling>
struct contribute {
  static void run(call<Backend>& work, const placed_features& placed, tag_form form, any_gradients& gradients) {
    using value = typename Gradients::value_type;
    work.primitives.template prepare_sums<Gradients>(gradients);
    if (form == tag_form::gradient) return;
    auto* const contributions = work.template scratch<typename Gradients::contribution_type>(
        form == tag_form::segment ? placed.segments : placed.positions);
    work.primitives.for_each_segment(
        lend_typed<no_table<value>, Pooling>(work, placed),
        note_contributions<value, typename Gradients::element_type>{contributions, form, work.faults});
    gradients.contributions = contributions;
  }
};

/// For each column of a max or min bag, tags the first position that holds the result.
template <std::floating_point T>
struct find_winners {
  T* winners;
  std::int64_t stride;
  fault_reporter faults;

  template <simd::team Team, class Feature>
  EMBEDBAG_INLINE void operator()(const Team& team, const Feature& feature, std::int64_t segment) const {
    if (!picks_a_row(feature.pooling.combines) || faults.any()) return;
    const range span = feature.positions(segment);
    const T sign = feature.pooling.combines == combiner::max ? 1 : -1;
    team.template for_columns<T>(feature.dim, [&](auto at) EMBEDBAG_LAMBDA {
      simd::pack_of<decltype(at)> best(-infinity<T>());
      simd::pack_of<decltype(at)> winner(0);
      for (std::int64_t position = span.begin; position < span.end; ++position) {
        const std::int64_t id = feature.bags.ids[position];
        if (!feature.is_row(id)) continue;
        const auto next =
            maximum(best, feature.table.layout().load(feature.table.row_data(id), feature.dim, at) * sign);
        const T tag = position_tag<T>(feature.first_position + position);
        const auto leader = if_equal(winner, 0, tag, winner);
        winner = if_equal(best, best, if_equal(next, best, leader, tag), leader);
        best = next;
      }
      at.store(winners + (feature.first_winner + segment) * stride, winner);
    });
  }
};

template <back_end Backend, row_layout Layout>
struct note_winners {
  static void run(call<Backend>& work, const placed_features& placed, any_gradients& gradients) {
    using value = typename Layout::value_type;
    auto* const winners = work.template scratch<value>(element_count(placed.winner_rows, placed.winner_dim));
    work.primitives.for_each_segment_row(
        lend_typed<table_view<const Layout, typename Backend::space_type>, pooling::of_features<>>(work, placed),
        find_winners<value>{winners, placed.winner_dim, work.faults});
    gradients.winners = winners;
    gradients.winners_stride = placed.winner_dim;
  }
};

template <back_end Backend>
struct gradient_kernels {
  void (*contribute)(call<Backend>&, const placed_features&, tag_form, any_gradients&);
  void (*note_winners)(call<Backend>&, const placed_features&, any_gradients&) = nullptr;  // for max and min

  template <row_layout Layout, floating_element Gradient, pooling_rule Pooling>
  static gradient_kernels of() {
    gradient_kernels made = {entry<detail::contribute<Backend, run_gradients<Gradient, may_pick_a_row<Pooling>>,
                                                      kernel_pooling<Backend, Pooling>>>()};
    if constexpr (may_pick_a_row<Pooling>) made.note_winners = entry<detail::note_winners<Backend, Layout>>();
    return made;
  }

  /// Slices are the gradient of an unpooled lookup of their ids.
  template <std::floating_point T>
  static gradient_kernels of_slices() {
    return of<layout::floating<T>, T, pooling::none>();
  }
};

/// What a target's kernel is compiled for. The host sums in one kernel and delivers in another, so its targets need
/// only the type of the sums.
template <back_end Backend, floating_element Gradient, pooling_rule Pooling = pooling::none>
using delivered = std::conditional_t<is_synchronous<Backend>, run_gradients<arithmetic_of<Gradient>, false>,
                                     run_gradients<Gradient, may_pick_a_row<Pooling>>>;

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
