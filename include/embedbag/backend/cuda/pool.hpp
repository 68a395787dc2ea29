// The lookup kernel: one thread for each pack of a segment's result, with several rows in flight. Features are passed
// as kernel arguments, so nothing is allocated.
#pragma once

#include <embedbag/backend/cuda/team.hpp>
#include <embedbag/backend/cuda/tuning.hpp>
#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/fold.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/layout/row_format.hpp>
#include <embedbag/table/table_view.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The row alignment at which all of a row's packs are aligned. Zero if the layout's format is unknown.
template <row_layout Layout, int Bytes = lanes_for<typename Layout::storage_type> * column_bits<Layout> / 8>
inline constexpr std::int64_t pack_alignment = Bytes > 0 ? aligned_bytes(Bytes, leading_bytes<Layout>) : 0;

template <class Feature>
struct pool_job {
  Feature feature;
  int row_shift;  // a segment has 2^row_shift threads
  bool aligned;   // every pack of the table is full and aligned

  explicit pool_job(const Feature& described) : feature(described) {
    with_chosen_layout(feature.table, [&]<class Table>(const Table& table) {
      constexpr int width = lanes_for<typename Table::element_type>;
      constexpr std::uint64_t alignment = pack_alignment<typename Table::layout_type>;
      const std::uint64_t address_bits = reinterpret_cast<std::uintptr_t>(table.data()) |
                                         static_cast<std::uint64_t>(table.stride()) * sizeof(*table.data());
      row_shift = shift_to_cover(ceil_div(table.dim(), width));
      aligned = alignment > 0 && (address_bits & (alignment - 1)) == 0 && table.dim() > 0 && table.dim() % width == 0;
    });
  }

  EMBEDBAG_INLINE std::int64_t threads() const { return feature.segments << row_shift; }
};

/// One thread's columns of one segment.
template <class Feature, class Layout>
class segment_fold {
 public:
  using value = typename Feature::value_type;
  using pack = lanes<value, lanes_for<typename Layout::storage_type>>;

  EMBEDBAG_INLINE static void run(const pool_job<Feature>& job, const Layout& layout, std::int64_t thread,
                                  const fault_reporter& faults) {
    const Feature& feature = job.feature;
    const std::int64_t segment = thread >> job.row_shift;
    const std::int64_t column = (thread - (segment << job.row_shift)) * pack::width;
    if (column > 0 && column >= feature.dim) return;
    const simd::columns<pack, int> at = {column, static_cast<int>(smaller(feature.dim - column, pack::width))};

    segment_fold fold(feature, layout, feature.positions(segment));
    if (pack_alignment<Layout> == 0 || !job.aligned) {
      fold.template take_all<cuda_tuning::unaligned_rows_in_flight>(at);
    } else if constexpr (pack_alignment<Layout> > 0) {
      const simd::columns<pack, simd::all_lanes> whole = {column, {}};
      if (fold.span_.size() == 1) {
        fold.template take<1>(fold.span_.begin, 1, whole);
      } else {
        fold.template take_all<cuda_tuning::rows_in_flight>(whole);
      }
    }

    const pack result = divided(fold.folded_, feature.divisor(fold.span_));
    const std::int64_t offset = feature.result_offset(segment);
    feature.matrix.template visit<value>([&](auto* results) { at.store(results + offset, result); });
    if ((fold.met_bad_id_ || feature.dim == 0) && column == 0) fold.reject_ids(faults);
  }

 private:
  EMBEDBAG_INLINE segment_fold(const Feature& feature, const Layout& layout, range span)
      : feature_(feature), layout_(layout), span_(span) {
    with_combiner(feature.pooling, [&](auto kind) { folded_ = fold_start<decltype(kind)::value, pack>(); });
  }

  template <int Slots, class Columns>
  EMBEDBAG_INLINE void take_all(Columns at) {
    if (at.size() == 0) return;
    EMBEDBAG_NO_UNROLL
    for (std::int64_t first = span_.begin; first < span_.end; first += Slots) {
      take<Slots>(first, static_cast<int>(smaller(span_.end - first, Slots)), at);
    }
  }

  /// Folds `count` positions. A slot with no row reads another slot's row, since a branch would serialise the loads.
  template <int Slots, class Columns>
  EMBEDBAG_INLINE void take(std::int64_t first, int count, Columns at) {
    std::int64_t ids[Slots];
    float weights[Slots];
    read_slots(first, count, ids, weights);
    unsigned live = (1U << count) - 1;
    bool all_rows = true;
    EMBEDBAG_UNROLL
    for (int slot = 0; slot < Slots; ++slot) all_rows &= feature_.is_row(ids[slot]);
    if (!all_rows && !replace_skipped(ids, live)) return;

    pack rows[Slots];
    EMBEDBAG_UNROLL
    for (int slot = 0; slot < Slots; ++slot) rows[slot] = load_row(ids[slot], at);
    with_combiner(feature_.pooling, [&](auto kind) {
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < Slots; ++slot) {
        const pack next = fold_row<decltype(kind)::value>(folded_, rows[slot], pack(weights[slot]));
        folded_ = either((live >> slot & 1U) != 0, next, folded_);
      }
    });
  }

  /// Slots past `count` repeat the last position.
  template <int Slots>
  EMBEDBAG_INLINE void read_slots(std::int64_t first, int count, std::int64_t (&ids)[Slots],
                                  float (&weights)[Slots]) const {
    const auto read = [&](auto& values, const auto* from) {
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < Slots; ++slot) values[slot] = (from + first)[smaller(slot, count - 1)];
    };
    const bag_arrays& bags = feature_.bags;
    EMBEDBAG_UNROLL
    for (int slot = 0; slot < Slots; ++slot) weights[slot] = 1;
    if (bags.weighted) read(weights, bags.weights);
    if (bags.ids.type == index_type::int64) return read(ids, static_cast<const any_int64*>(bags.ids.data));
    if (bags.ids.type == index_type::int32) return read(ids, static_cast<const std::int32_t*>(bags.ids.data));
    read(ids, static_cast<const std::uint32_t*>(bags.ids.data));
  }

  /// Points each skipped slot at a valid row, and clears its bit in `live`. Returns false if no slot has a row.
  template <int Slots>
  EMBEDBAG_INLINE bool replace_skipped(std::int64_t (&ids)[Slots], unsigned& live) {
    std::int64_t spare = skipped;
    EMBEDBAG_UNROLL
    for (int slot = 0; slot < Slots; ++slot) {
      if (feature_.is_row(ids[slot])) {
        spare = ids[slot];
      } else {
        live &= ~(1U << slot);
        met_bad_id_ |= !feature_.bags.is_padding(ids[slot]);
      }
    }
    EMBEDBAG_UNROLL
    for (int slot = 0; slot < Slots; ++slot) ids[slot] = (live >> slot & 1U) != 0 ? ids[slot] : spare;
    return live != 0;
  }

  template <class Columns>
  EMBEDBAG_INLINE pack load_row(std::int64_t id, Columns at) const {
    using stored = const typename Layout::storage_type;
    return layout_.load(reinterpret_cast<stored*>(feature_.table.row_data(id)), feature_.dim, at);
  }

  EMBEDBAG_INLINE void reject_ids(const fault_reporter& faults) const {
    EMBEDBAG_NO_UNROLL
    for (std::int64_t position = span_.begin; position < span_.end; ++position) {
      const std::int64_t id = feature_.bags.ids[position];
      if (!feature_.is_row(id)) feature_.reject(position, id, faults);
    }
  }

  const Feature& feature_;
  const Layout& layout_;
  range span_;
  pack folded_;
  bool met_bad_id_ = false;
};

template <class Feature, int Capacity>
struct pool_threads {
  /// The most blocks per multiprocessor that cause no register spills.
  static constexpr int resident_blocks = std::same_as<typename Feature::table_type::layout_type, layout::f32> ? 5 : 3;

  fault_reporter faults;
  union {
    pool_job<Feature> jobs[Capacity];
  };

  explicit pool_threads(fault_reporter reporter) : faults(reporter) {}

  EMBEDBAG_INLINE void operator()(gpu::thread_group /*threads*/, grid_share share) const {
    const pool_job<Feature>& job = jobs[Capacity == 1 ? 0 : share.part];
    const auto run = [&](const auto& layout) {
      EMBEDBAG_NO_UNROLL
      for (std::int64_t thread = share.first; thread < job.threads(); thread += share.step) {
        segment_fold<Feature, std::remove_cvref_t<decltype(layout)>>::run(job, layout, thread, faults);
      }
    };
    if constexpr (variant_layout<typename Feature::table_type::layout_type>) {
      job.feature.table.layout().visit(run);
    } else {
      run(job.feature.table.layout());
    }
    check_share_of_bags(job.feature, share, faults);
  }
};

template <int Capacity, class Table, pooling_rule Pooling, class KeepName>
void launch_pool_jobs(gpu::stream queue, list_ref<any_feature> features, fault_reporter faults,
                      const KeepName& keep_name) {
  pool_threads<decltype(typed_feature<Table, Pooling>(features[0])), Capacity> kernel(faults);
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

template <row_layout Layout, pooling_rule Pooling, class KeepName>
void pool_features(gpu::stream queue, list_ref<any_feature> features, fault_reporter faults,
                   const KeepName& keep_name) {
  using table_type = table_view<const Layout, memory::device>;
  if constexpr (!is_of_features<Pooling>) {
    launch_pool_jobs<1, table_type, Pooling>(queue, features, faults, keep_name);
  } else {
    constexpr std::size_t job_bytes = sizeof(pool_job<decltype(typed_feature<table_type, Pooling>(features[0]))>);
    constexpr int few = cuda_tuning::small_argument_bytes / job_bytes;
    if (features.size() <= few) return launch_pool_jobs<few, table_type, Pooling>(queue, features, faults, keep_name);
    launch_pool_jobs<gpu::argument_bytes / job_bytes, table_type, Pooling>(queue, features, faults, keep_name);
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
