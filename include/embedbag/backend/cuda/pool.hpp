// The lookup kernel: one thread for each pack of a segment's result. Features are passed as kernel arguments, so
// nothing is allocated.
#pragma once

#include <embedbag/backend/cuda/segment_fold.hpp>
#include <embedbag/table/table_view.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Whether a feature's segments have at most one id on average. Only the device can read the offsets.
inline bool has_short_segments(const feature_base& feature) {
  if (feature.form != segment_form::per_bag) return true;
  return feature.bags.fixed ? feature.bags.length == 1 : feature.bags.ids.size <= feature.bags.offsets.size;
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

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
