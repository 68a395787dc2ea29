// The gradient of a lookup with respect to its weights.
#pragma once

#include <embedbag/engine/grouping.hpp>
#include <embedbag/engine/pass.hpp>
#include <embedbag/ops/weight_gradient.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Skipped positions, and those in no bag, keep this zero.

struct zero_weight_gradient {
  shared_list<any_feature> features;

  EMBEDBAG_INLINE void operator()(std::int64_t position) const {
    const auto& feature = features[partition_point(std::int64_t{0}, features.size() - 1, [&](std::int64_t index) {
      return features[index].first_position + features[index].bags.ids.size <= position;
    })];
    feature.d_weights[position - feature.first_position] = 0;
  }
};

inline status check_weight_gradient(const any_feature& feature, std::int64_t size) {
  if (feature.wants_d_weights && picks_a_row(feature.pooling.combines)) {
    return {errc::bad_argument, {"max and min pooling take no weights, so have no weight gradient"}};
  }
  if (feature.wants_d_weights && lacks_slope(feature.pooling)) {
    return {errc::bad_argument, {"a weight gradient needs the pooling's divisor_slope(), and this one has none"}};
  }
  EMBEDBAG_TRY(check_array("d_weights", feature.d_weights, size));
  if (size != feature.bags.ids.size)
    return {errc::bad_shape, {"d_weights has ", size, " values, but there are ", feature.bags.ids.size, " ids"}};
  const footprint written = {feature.d_weights, 1, size, size, sizeof(float)};
  EMBEDBAG_TRY(check_apart("d_weights", written, feature.bags));
  EMBEDBAG_TRY(check_apart("d_weights", written, "d_out", footprint::of(feature.matrix)));
  return check_apart("d_weights", written, "the table", footprint::of(feature.table));
}

template <back_end Backend>
void weigh_ids<Backend>::run(Backend& backend, const batch_call& arguments, list_ref<weights_place> d_weights,
                             const std::vector<bool>* wanted, weight_kernel<Backend> kernel, pass_ref<Backend> ranks) {
  require(together(backend, ranks, [&](pass<Backend>& steps, call<Backend>& work) {
    given_batch given(arguments);
    require(given.check(work, "d_out"));
    const bool wants_all = wanted == nullptr || wanted->empty();
    if (!wants_all) require(check_count("feature_requires_grad", wanted->size(), "values", given.count(), "features"));
    if (arguments.batch.jagged == nullptr)
      require(check_count("d_weights", d_weights.size(), "arrays", given.count(), "features"));
    const feature_list listed = given.list(work);
    for (std::int64_t index = 0; any_feature & feature : listed) {
      const weights_place own = d_weights[index];
      feature.d_weights = own.data;
      feature.wants_d_weights = wants_all || (*wanted)[static_cast<std::size_t>(index)];
      require(located(feature.site, check_weight_gradient(feature, own.size)));
      ++index;
    }
    const feature_list features = steps.fetch_rows(work, given, listed);
    if (features.empty()) return status();
    {
      const trace_scope scope(backend, "weight_gradient");
      const placed_features placed = place(work, features);
      work.primitives.check_bags(placed.features, work.faults);
      work.stop_on_fault();
      work.primitives.for_each(placed.positions, zero_weight_gradient{work.share(features)});
      kernel(work, placed);
      work.stop_on_fault();
    }
    steps.sum_weight_gradients(work);
    return status();
  }));
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
