// Chooses the lookup kernels for one call's features, and launches them.
#pragma once

#include <embedbag/backend/cuda/pool.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/table/table_view.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The mean length of the bags in a feature's batch, rounded down. Features that share an id array share this too.
inline std::int64_t mean_bag_ids(const bag_arrays& bags) {
  return bags.fixed ? bags.length : bags.ids.size / larger(larger(bags.offsets.size - 1, bags.count), 1);
}

template <row_layout Layout, pooling_rule Pooling, class KeepName>
struct pool_launcher {
  gpu::stream queue;
  list_ref<any_feature> features;
  fault_reporter faults;
  const KeepName& keep_name;

  void operator()() const {
    bool has_wide = false;
    if constexpr (may_add() && (wide_lanes<Layout> > 0 || variant_layout<Layout>)) {
      std::int64_t threads = 0;
      for (std::int64_t i = 0; i < features.size(); ++i) {
        if (const any_feature feature = features[i]; suits_wide(feature)) threads += threads_of(feature);
      }
      has_wide = threads > cuda_tuning::most_deep_threads;
      if (has_wide) launch_jobs<pool_style::wide, jobs_in(gpu::argument_bytes)>(suits_wide);
    }
    const auto is_left = [&](const any_feature& feature) { return !has_wide || !suits_wide(feature); };
    if constexpr (!std::same_as<Pooling, pooling::none> && !is_of_features<Pooling> && pack_alignment<Layout> > 0) {
      if (features.size() == 1 && wants_depth(features[0])) return launch_jobs<pool_style::deep, 1>(is_left);
    }
    constexpr int few = jobs_in(cuda_tuning::small_argument_bytes);
    if (features.size() <= few) return launch_jobs<pool_style::plain, few>(is_left);
    launch_jobs<pool_style::plain, jobs_in(gpu::argument_bytes)>(is_left);
  }

 private:
  using table_type = table_view<const Layout, memory::device>;
  using feature_type = decltype(typed_feature<table_type, Pooling>(any_feature{}));

  /// Features that share a launch also share its pooling's type, so only a collection's can.
  static constexpr int jobs_in(std::size_t bytes) {
    return is_of_features<Pooling> ? static_cast<int>(bytes / sizeof(pool_job<feature_type, pool_style::plain>)) : 1;
  }

  static constexpr bool may_add() {
    if constexpr (fixed_combiner<Pooling>) {
      return Pooling::combines == combiner::add;
    } else {
      return true;
    }
  }

  static std::int64_t threads_of(const feature_base& feature) {
    return feature.segments * ceil_div(feature.dim, plain_lanes<Layout>);
  }

  /// Whether a lone feature has long bags, and too few of them to fill the GPU.
  static bool wants_depth(const feature_base& feature) {
    return threads_of(feature) <= cuda_tuning::most_deep_threads &&
           feature.bags.ids.size > 2 * cuda_tuning::rows_in_flight * feature.segments;
  }

  /// Whether a feature adds bags of several ids, and has whole wide packs in its table and in its results.
  static bool suits_wide(const any_feature& feature) {
    const any_matrix& results = feature.matrix;
    if (feature.pooling.combines != combiner::add || has_short_segments(feature) ||
        mean_bag_ids(feature.bags) < cuda_tuning::least_wide_bag_ids ||
        !rows_are_aligned(results.data, results.stride * results.element_bytes(), widest_access_bytes)) {
      return false;
    }
    bool suits = false;
    with_chosen_layout(view_as<const Layout, memory::device>(feature.table), [&]<class Table>(const Table& table) {
      if constexpr (constexpr int width = wide_lanes<layout_of<Table>>; width > 0) {
        suits = has_whole_packs(table, width, unpadded_alignment<layout_of<Table>>);
      }
    });
    return suits;
  }

  template <pool_style Style, int Capacity, class Takes>
  void launch_jobs(const Takes& takes) const {
    pool_threads<feature_type, Capacity, Style> kernel(faults);
    for (std::int64_t next = 0; next < features.size();) {
      grid_shape shape = {};
      for (; next < features.size() && shape.parts < Capacity; ++next) {
        const any_feature feature = features[next];
        if (!takes(feature)) continue;
        auto& job = *std::construct_at(kernel.jobs + shape.parts++, typed_feature<table_type, Pooling>(feature));
        job.feature.site.name = keep_name(job.feature.site.name);
        shape.items = larger(shape.items, larger(job.threads(), bags_to_check(job.feature)));
      }
      gpu::launch(queue, shape, kernel);
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
