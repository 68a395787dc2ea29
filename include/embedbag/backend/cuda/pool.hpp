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

template <class Feature>
struct pool_job {
  Feature feature;
  std::int16_t row_shift;  // a segment has 2^row_shift threads
  std::int16_t together;   // the segments that each of them takes
  bool aligned;            // every pack of the table is full and aligned

  explicit pool_job(const Feature& described) : feature(described) {
    with_chosen_layout(feature.table, [&]<class Table>(const Table& table) {
      constexpr int width = lanes_for<typename Table::element_type>;
      constexpr std::uint64_t alignment = pack_alignment<typename Table::layout_type>;
      const std::uint64_t address_bits = reinterpret_cast<std::uintptr_t>(table.data()) |
                                         static_cast<std::uint64_t>(table.stride()) * sizeof(*table.data());
      row_shift = static_cast<std::int16_t>(shift_to_cover(ceil_div(table.dim(), width)));
      aligned = alignment > 0 && (address_bits & (alignment - 1)) == 0 && table.dim() > 0 && table.dim() % width == 0;
    });
    together = aligned && has_short_segments(feature) ? cuda_tuning::single_ids_in_flight : 1;
  }

  EMBEDBAG_INLINE std::int64_t threads() const {
    return (together > 1 ? ceil_div(feature.segments, cuda_tuning::single_ids_in_flight) : feature.segments)
           << row_shift;
  }
};

/// `IsDeep` trades resident threads for rows in flight.
template <class Feature, int Capacity, bool IsDeep = false>
struct pool_threads {
  /// The most blocks per multiprocessor that cause no register spills.
  static constexpr int resident_blocks = IsDeep                                                                 ? 1
                                         : std::same_as<typename Feature::table_type::layout_type, layout::f32> ? 4
                                                                                                                : 3;

  fault_reporter faults;
  union {
    pool_job<Feature> jobs[Capacity];
  };

  explicit pool_threads(fault_reporter reporter) : faults(reporter) {}

  EMBEDBAG_INLINE void operator()(gpu::thread_group /*threads*/, grid_share share) const {
    const pool_job<Feature>& job = jobs[Capacity == 1 ? 0 : share.part];
    const auto run = [&](const auto& layout) {
      EMBEDBAG_NO_UNROLL
      for (std::int64_t thread = share.first; thread < job.threads(); thread += share.step) pool(job, layout, thread);
    };
    if constexpr (variant_layout<typename Feature::table_type::layout_type>) {
      job.feature.table.layout().visit(run);
    } else {
      run(job.feature.table.layout());
    }
    check_share_of_bags(job.feature, share, faults);
  }

 private:
  template <class Layout>
  EMBEDBAG_INLINE void pool(const pool_job<Feature>& job, const Layout& layout, std::int64_t thread) const {
    const std::int64_t team = thread >> job.row_shift;
    const std::int64_t column = (thread - (team << job.row_shift)) * lanes_for<typename Layout::storage_type>;
    if (column > 0 && column >= job.feature.dim) return;
    segment_fold<Feature, Layout> fold(job.feature, layout, column, job.aligned);
    std::int64_t segment = team * job.together;
    if constexpr (!IsDeep && pack_alignment<Layout> > 0) {
      if (job.together > 1 && fold.template pool_single_ids<cuda_tuning::single_ids_in_flight>(segment)) return;
    }
    EMBEDBAG_NO_UNROLL
    for (int left = job.together; left > 0 && segment < job.feature.segments; --left, ++segment)
      fold.template pool<IsDeep ? cuda_tuning::deep_rows_in_flight : cuda_tuning::rows_in_flight>(segment, faults);
  }
};

template <int Capacity, class Table, pooling_rule Pooling, bool IsDeep = false, class KeepName>
void launch_pool_jobs(gpu::stream queue, list_ref<any_feature> features, fault_reporter faults,
                      const KeepName& keep_name) {
  pool_threads<decltype(typed_feature<Table, Pooling>(features[0])), Capacity, IsDeep> kernel(faults);
  for (std::int64_t first = 0; first < features.size(); first += Capacity) {
    grid_shape shape = {smaller(features.size() - first, Capacity), 0, 0};
    for (std::int64_t part = 0; part < shape.parts; ++part) {
      auto& job = *std::construct_at(kernel.jobs + part, typed_feature<Table, Pooling>(features[first + part]));
      job.feature.site.name = keep_name(job.feature.site.name);
      shape.items = larger(shape.items, larger(job.threads(), bags_to_check(job.feature)));
    }
    gpu::launch(queue, shape, kernel);
  }
}

/// Whether a lone feature has long bags, and too few of them to fill the GPU.
template <row_layout Layout>
bool wants_depth(const feature_base& feature) {
  return feature.segments * ceil_div(feature.dim, lanes_for<typename Layout::storage_type>) <=
             cuda_tuning::most_deep_threads &&
         feature.bags.ids.size > 2 * cuda_tuning::rows_in_flight * feature.segments;
}

template <row_layout Layout, pooling_rule Pooling, class KeepName>
void pool_features(gpu::stream queue, list_ref<any_feature> features, fault_reporter faults,
                   const KeepName& keep_name) {
  using table_type = table_view<const Layout, memory::device>;
  if constexpr (!is_of_features<Pooling>) {
    if constexpr (pack_alignment<Layout> > 0 && !std::same_as<Pooling, pooling::none>) {
      if (features.size() == 1 && wants_depth<Layout>(features[0]))
        return launch_pool_jobs<1, table_type, Pooling, true>(queue, features, faults, keep_name);
    }
    launch_pool_jobs<1, table_type, Pooling>(queue, features, faults, keep_name);
  } else {
    constexpr std::size_t job_bytes = sizeof(pool_job<decltype(typed_feature<table_type, Pooling>(features[0]))>);
    constexpr int few = cuda_tuning::small_argument_bytes / job_bytes;
    if (features.size() <= few) return launch_pool_jobs<few, table_type, Pooling>(queue, features, faults, keep_name);
    launch_pool_jobs<gpu::argument_bytes / job_bytes, table_type, Pooling>(queue, features, faults, keep_name);
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
