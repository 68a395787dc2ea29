// From features and the gradient of their results to what each id contributes: all that backward() and the fused
// update have in common.
#pragma once

#include <embedbag/ops/grouping.hpp>
#include <embedbag/ops/sorted_batch.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

/// For backward().
template <memory_space Space = memory::host>
struct backward_options {
  /// Divides a row's gradient by the number of times that its id is in the batch.
  bool scale_grad_by_freq = false;
  /// What sort_batch() made of this batch, to spare the sort.
  const sorted_batch<Space>* sorted = nullptr;
};

namespace detail {

template <std::floating_point T, floating_element Gradient>
struct note_contributions {
  contribution<T, Gradient>* contributions;

  template <class Feature>
  EMBEDBAG_INLINE auto of_segment(const Feature& feature, std::int64_t segment, range span) const {
    const Gradient* const row = static_cast<const Gradient*>(feature.matrix.data) + feature.result_offset(segment);
    const T divisor = feature.divisor(span);
    const std::uint32_t winners =
        picks_a_row(feature.pooling.combines) ? static_cast<std::uint32_t>(feature.first_winner + segment) : no_winners;
    const float* const weights = feature.bags.weighted ? feature.bags.weights : nullptr;
    const auto divide = [divisor](T weight) { return divisor == 1 ? weight : (divisor == 0 ? 0 : weight / divisor); };
    return [=, unweighted = divide(1), noted = contributions + feature.first_position](std::int64_t position) {
      const T coefficient = weights != nullptr ? divide(weights[position]) : unweighted;
      noted[position] = {row, coefficient, winners};
    };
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

/// Checks the offsets and ids of a lazy_list of features, whose matrices hold `Gradient`s, and readies their sum.
template <floating_element Gradient, back_end Backend, class Described>
auto gradients_of(call<Backend>& work, const Described& described, std::int64_t key_count,
                  const backward_options<typename Backend::space_type>& options = {}) {
  using value = typename item_of<Described>::value_type;
  constexpr bool may_pick = may_pick_a_row<typename item_of<Described>::pooling_type>();

  const auto placed = place(work, described);
  auto* const keys = work.template scratch<std::uint64_t>(placed.positions);
  auto* const contributions = work.template scratch<contribution<value, Gradient>>(placed.positions);
  make_keys(work, placed, key_count, note_contributions<value, Gradient>{contributions}, keys);

  run_gradients<value, Gradient, may_pick> gradients = {.runs = {}, .contributions = contributions};
  gradients.adjust.by_frequency = options.scale_grad_by_freq;
  if (options.sorted != nullptr) {
    gradients.runs = options.sorted->runs_for(work, keys, placed.positions, key_count);
  } else {
    gradients.runs = work.scratch_runs(placed.positions);
    group_by_key(work, keys, key_count, gradients.runs);
  }
  if constexpr (may_pick) {
    if (placed.winner_rows > 0) {
      auto* const winners = work.template scratch<value>(element_count(placed.winner_rows, placed.winner_dim));
      work.backend.for_each_segment_row(placed.features, find_winners<value>{winners, placed.winner_dim, work.faults});
      gradients.winners = winners;
      gradients.winners_stride = placed.winner_dim;
    }
  }
  return gradients;
}

/// What targets that write have in common.
struct guarded_keys : table_keys {
  fault_reporter faults;

  EMBEDBAG_INLINE bool blocked() const { return faults.any(); }
};

inline table_keys keys_of(const feature_base& feature) { return {0, feature.rows, feature.dim}; }

}  // namespace detail
}  // namespace embedbag::inline EMBEDBAG_ABI
