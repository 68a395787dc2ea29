// The lookup kernel: one thread for each pack of a segment's result. Features are passed as kernel arguments, so
// nothing is allocated.
#pragma once

#include <embedbag/backend/cuda/segment_fold.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/table/table_view.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Whether a feature's segments have at most one id on average. Only the device can read the offsets.
inline bool has_short_segments(const feature_base& feature) {
  if (feature.form != segment_form::per_bag) return true;
  return feature.bags.fixed ? feature.bags.length == 1 : feature.bags.ids.size <= feature.bags.offsets.size;
}

/// The mean length of the bags in a feature's batch, rounded down. Features that share an id array share this too.
inline std::int64_t mean_bag_ids(const bag_arrays& bags) {
  return bags.fixed ? bags.length : bags.ids.size / larger(larger(bags.offsets.size - 1, bags.count), 1);
}

enum class pool_style : std::uint8_t {
  plain,
  deep,  // trades resident threads for rows in flight
  wide,  // trades them for columns
};

/// Zero if the layout has no kernel of this style.
template <row_layout Layout, pool_style Style>
inline constexpr int lanes_in = Style == pool_style::wide ? wide_lanes<Layout> : plain_lanes<Layout>;

template <class Feature, pool_style Style>
struct pool_job {
  Feature feature;
  std::int16_t row_shift = 0;  // a segment has 2^row_shift threads
  std::int16_t together;       // the segments that each of them takes
  bool aligned = false;        // every pack of the table is full and aligned

  explicit pool_job(const Feature& described) : feature(described) {
    with_chosen_layout(feature.table, [&]<class Table>(const Table& table) {
      if constexpr (constexpr int width = lanes_in<layout_of<Table>, Style>; width > 0) {
        row_shift = static_cast<std::int16_t>(shift_to_cover(ceil_div(table.dim(), width)));
        aligned = has_whole_packs(table, width, pack_alignment<layout_of<Table>, width>);
      }
    });
    together = aligned && has_short_segments(feature) ? cuda_tuning::single_ids_in_flight : 1;
  }

  EMBEDBAG_INLINE std::int64_t threads() const {
    return (together > 1 ? ceil_div(feature.segments, cuda_tuning::single_ids_in_flight) : feature.segments)
           << row_shift;
  }
};

template <class Feature, int Capacity, pool_style Style>
struct pool_threads {
  using job_type = pool_job<Feature, Style>;
  using table_layout = typename Feature::table_type::layout_type;

  /// The most blocks per multiprocessor that cause no register spills.
  static constexpr int resident_blocks = Style == pool_style::deep                 ? 1
                                         : Style == pool_style::wide               ? 2
                                         : std::same_as<table_layout, layout::f32> ? 4
                                                                                   : 3;

  fault_reporter faults;
  union {
    job_type jobs[Capacity];
  };

  explicit pool_threads(fault_reporter reporter) : faults(reporter) {}

  EMBEDBAG_INLINE void operator()(gpu::thread_group /*threads*/, grid_share share) const {
    const job_type& job = jobs[Capacity == 1 ? 0 : share.part];
    const auto run = [&](const auto& layout) {
      EMBEDBAG_NO_UNROLL
      for (std::int64_t thread = share.first; thread < job.threads(); thread += share.step) pool(job, layout, thread);
    };
    if constexpr (variant_layout<table_layout>) {
      job.feature.table.layout().visit(run);
    } else {
      run(job.feature.table.layout());
    }
    check_share_of_bags(job.feature, share, faults);
  }

 private:
  template <class Layout>
  EMBEDBAG_INLINE void pool(const job_type& job, const Layout& layout, std::int64_t thread) const {
    if constexpr (constexpr int width = lanes_in<Layout, Style>; width > 0) {
      const std::int64_t team = thread >> job.row_shift;
      const std::int64_t column = (thread - (team << job.row_shift)) * width;
      if (column > 0 && column >= job.feature.dim) return;
      segment_fold<Feature, Layout, width> fold(job.feature, layout, column, job.aligned);
      if constexpr (Style == pool_style::wide) {
        fold.template pool_wide<cuda_tuning::rows_in_flight>(team, faults);
      } else {
        constexpr bool is_deep = Style == pool_style::deep;
        std::int64_t segment = team * job.together;
        if constexpr (!is_deep && pack_alignment<Layout> > 0) {
          if (job.together > 1 && fold.template pool_single_ids<cuda_tuning::single_ids_in_flight>(segment)) return;
        }
        EMBEDBAG_NO_UNROLL
        for (int left = job.together; left > 0 && segment < job.feature.segments; --left, ++segment)
          fold.template pool<is_deep ? cuda_tuning::deep_rows_in_flight : cuda_tuning::rows_in_flight>(segment, faults);
      }
    }
  }
};

/// Chooses the kernels for one call's features, and launches them.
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
      for (std::int64_t i = 0; i < features.size(); ++i)
        threads += suits_wide(features[i]) ? threads_of(features[i]) : 0;
      has_wide = threads > cuda_tuning::most_deep_threads;
      if (has_wide) launch<pool_style::wide, jobs_in(gpu::argument_bytes)>(suits_wide);
    }
    const auto is_left = [&](const any_feature& feature) { return !has_wide || !suits_wide(feature); };
    if constexpr (!std::same_as<Pooling, pooling::none> && !is_of_features<Pooling> && pack_alignment<Layout> > 0) {
      if (features.size() == 1 && wants_depth(features[0])) return launch<pool_style::deep, 1>(is_left);
    }
    constexpr int few = jobs_in(cuda_tuning::small_argument_bytes);
    if (features.size() <= few) return launch<pool_style::plain, few>(is_left);
    launch<pool_style::plain, jobs_in(gpu::argument_bytes)>(is_left);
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
  void launch(const Takes& takes) const {
    pool_threads<feature_type, Capacity, Style> kernel(faults);
    for (std::int64_t next = 0; next < features.size();) {
      grid_shape shape = {};
      for (; next < features.size() && shape.parts < Capacity; ++next) {
        if (!takes(features[next])) continue;
        auto& job = *std::construct_at(kernel.jobs + shape.parts++, typed_feature<table_type, Pooling>(features[next]));
        job.feature.site.name = keep_name(job.feature.site.name);
        shape.items = larger(shape.items, larger(job.threads(), bags_to_check(job.feature)));
      }
      gpu::launch(queue, shape, kernel);
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
