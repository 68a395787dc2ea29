// The kernel for the gradient of a lookup with respect to its weights.
#pragma once

#include <embedbag/seam/gradient_kernels.hpp>

#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <class Feature>
struct weighted_feature : Feature {
  float* d_weights;  // by position
  bool wanted;
};

/// For a result `S / D` with gradient `g`, the derivative by weight `w` is `dot(row, g) / D - dot(S, g) * D'(w) / D^2`.
template <floating_element Gradient>
struct differentiate_weights {
  fault_reporter faults;

  template <simd::team Team, class Feature>
  EMBEDBAG_INLINE void operator()(const Team& team, const Feature& feature, std::int64_t segment) const {
    using value = typename Feature::value_type;
    if (!feature.wanted || faults.any_before(fault_kind::bad_id)) return;
    const range span = feature.positions(segment);
    const Gradient* const g = static_cast<const Gradient*>(feature.matrix.data) + feature.result_offset(segment);
    bag_totals totals = {};
    double sum_dot_g = 0;
    for (std::int64_t position = span.begin; position < span.end; ++position) {
      const std::int64_t id = feature.bags.ids[position];
      if (!feature.is_row(id)) {
        if (team.rank() == 0) feature.reject(position, id, faults);
        continue;
      }
      prefetch_ahead(feature, position);
      const auto* const row = feature.table.row_data(id);
      simd::team_pack<Team, value> products(0);
      team.template for_columns<value>(feature.dim, [&](auto at) EMBEDBAG_LAMBDA {
        products = fma(at.padded(feature.table.layout().load(row, feature.dim, at), 0), at.load(g), products);
      });
      const auto dot = static_cast<float>(simd::fold(team, products));
      if (team.rank() == 0) feature.d_weights[position] = dot;
      add_weight(totals, feature.bags.weight(position));
      sum_dot_g += double{dot} * feature.bags.weight(position);
    }
    if constexpr (has_divisor<typename Feature::pooling_type>) {
      if (team.rank() == 0 && needs_divisor(feature.pooling)) divide(feature, span, totals, sum_dot_g);
    }
  }

 private:
  template <class Feature>
  EMBEDBAG_INLINE static void prefetch_ahead(const Feature& feature, std::int64_t position) {
    constexpr std::int64_t distance = 16;
    const std::int64_t id = feature.bags.ids[smaller(position + distance, feature.bags.ids.size - 1)];
    if (feature.is_row(id)) prefetch(feature.table.row_data(id), row_bytes_of(feature.table));
  }

  template <class Feature>
  EMBEDBAG_INLINE static void divide(const Feature& feature, range span, const bag_totals& totals, double sum_dot_g) {
    const auto divisor = divisor_of<double>(feature.pooling, totals);
    for (std::int64_t position = span.begin; position < span.end; ++position) {
      if (!feature.is_row(feature.bags.ids[position])) continue;
      const double slope = feature.pooling.divisor_slope(totals, feature.bags.weight(position));
      float& result = feature.d_weights[position];
      result = divisor == 0 ? 0 : static_cast<float>((result - sum_dot_g * slope / divisor) / divisor);
    }
  }
};

template <back_end Backend, row_layout Layout, floating_element Gradient, pooling_rule Pooling>
struct find_weight_gradients {
  static void run(call<Backend>& work, const placed_features& placed) {
    const auto features = work.lend(placed.features.size(), [&](std::int64_t index) {
      const any_feature& plain = placed.features.peek(index);
      const auto typed = typed_feature<table_view<const Layout, typename Backend::space_type>, Pooling>(plain);
      return weighted_feature<std::remove_const_t<decltype(typed)>>{typed, plain.d_weights, plain.wants_d_weights};
    });
    work.primitives.for_each_segment_row(features, differentiate_weights<Gradient>{work.faults});
  }
};

template <back_end Backend>
using weight_kernel = void (*)(call<Backend>&, const placed_features&);

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
