// One thread's part in a lookup: one pack of a segment's result, with several rows in flight.
#pragma once

#include <embedbag/backend/cuda/fetched_packs.hpp>
#include <embedbag/backend/cuda/packs.hpp>
#include <embedbag/backend/cuda/tuning.hpp>
#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/fold.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <class Feature, class Layout, int Width>
class segment_fold {
 public:
  using value = typename Feature::value_type;
  using pack = lanes<value, Width>;

  /// `aligned` promises that every pack of the table is full and aligned.
  EMBEDBAG_INLINE segment_fold(const Feature& feature, const Layout& layout, std::int64_t column, bool aligned)
      : feature_(feature), layout_(layout), column_(column), aligned_(aligned) {}

  template <int Slots>
  EMBEDBAG_INLINE void pool(std::int64_t segment, const fault_reporter& faults) {
    const range span = feature_.positions(segment);
    const simd::columns<pack, int> at = {column_, static_cast<int>(smaller(feature_.dim - column_, pack::width))};
    pack folded = start();
    met_bad_id_ = false;
    if (pack_alignment<Layout> == 0 || !aligned_) {
      take_all<cuda_tuning::unaligned_rows_in_flight>(folded, span, at);
    } else if constexpr (pack_alignment<Layout> > 0) {
      if (span.size() == 1) {
        take<1>(folded, span.begin, 1, whole());
      } else {
        take_all<Slots>(folded, span, whole());
      }
    }
    finish(segment, span, folded, at, faults);
  }

  /// The same with wide packs, for a feature that suits them.
  template <int Slots>
  EMBEDBAG_INLINE void pool_wide(std::int64_t segment, const fault_reporter& faults) {
    const range span = feature_.positions(segment);
    pack folded = start();
    take_all<Slots>(folded, span, whole());
    finish(segment, span, folded, whole(), faults);
  }

  /// Pools the segments from `first` on with all their rows in flight. It takes only segments of at most one id, in an
  /// aligned table, and otherwise does nothing and returns false.
  template <int Slots>
  EMBEDBAG_INLINE bool pool_single_ids(std::int64_t first) {
    if (first + Slots > feature_.segments) return false;
    std::int64_t bounds[Slots + 1];
    EMBEDBAG_UNROLL
    for (int slot = 0; slot <= Slots; ++slot) bounds[slot] = feature_.bound(first + slot);
    bool are_single = bounds[0] >= 0 && bounds[0] < bounds[Slots] && bounds[Slots] <= feature_.bags.ids.size;
    unsigned live = 0;
    EMBEDBAG_UNROLL
    for (int slot = 0; slot < Slots; ++slot) {
      const std::uint64_t length =
          static_cast<std::uint64_t>(bounds[slot + 1]) - static_cast<std::uint64_t>(bounds[slot]);
      are_single &= length <= 1;
      live |= static_cast<unsigned>(length) << slot;
    }
    if (!are_single) return false;

    std::int64_t ids[Slots];
    float weights[Slots];
    const auto last = static_cast<int>(bounds[Slots] - bounds[0]) - 1;
    read_slots(
        bounds[0], [&](int slot) { return smaller(static_cast<int>(bounds[slot] - bounds[0]), last); }, ids, weights);
    if (!find_rows(ids, live) || met_bad_id_) return false;
    const fetched<Slots> rows(feature_, layout_, ids, whole(), aligned_);
    EMBEDBAG_UNROLL
    for (int slot = 0; slot < Slots; ++slot) {
      const bool has_row = (live >> slot & 1U) != 0;
      bag_totals totals = {};
      if (has_row) add_weight(totals, weights[slot]);
      pack folded = start();
      with_combiner(combining(), [&](auto kind) {
        folded = either(has_row, fold_row<decltype(kind)::value>(folded, rows[slot], pack(weights[slot])), folded);
      });
      const value divisor = needs_divisor(feature_.pooling) ? divisor_of<value>(feature_.pooling, totals) : 1;
      store(first + slot, divided(folded, divisor), simd::columns<pack, int>{column_, pack::width});
    }
    return true;
  }

 private:
  template <int Slots>
  using fetched = fetched_packs<Layout, pack, Slots>;

  EMBEDBAG_INLINE simd::columns<pack, simd::all_lanes> whole() const { return {column_, {}}; }

  /// Wide packs only add, which leaves them the registers that max and min would take.
  EMBEDBAG_INLINE auto combining() const {
    if constexpr (Width == wide_lanes<Layout>) {
      return pooling::sum{};
    } else {
      return feature_.pooling;
    }
  }

  EMBEDBAG_INLINE pack start() const {
    pack folded;
    with_combiner(combining(), [&](auto kind) { folded = fold_start<decltype(kind)::value, pack>(); });
    return folded;
  }

  template <class Columns>
  EMBEDBAG_INLINE void finish(std::int64_t segment, range span, const pack& folded, Columns at,
                              const fault_reporter& faults) const {
    store(segment, divided(folded, feature_.divisor(span)), at);
    if ((met_bad_id_ || feature_.dim == 0) && column_ == 0) reject_ids(span, faults);
  }

  template <class Columns>
  EMBEDBAG_INLINE void store(std::int64_t segment, const pack& result, Columns at) const {
    const std::int64_t offset = feature_.result_offset(segment);
    feature_.matrix.template visit<value>([&](auto* results) { at.store(results + offset, result); });
  }

  template <int Slots, class Columns>
  EMBEDBAG_INLINE void take_all(pack& folded, range span, Columns at) {
    static_assert(bag_chunk_ids % Slots == 0);
    if (at.size() == 0) return;
    const bool has_chunks = span.size() > bag_chunk_ids && !picks_a_row(combining().combines);
    pack total(0);
    EMBEDBAG_NO_UNROLL
    for (std::int64_t first = span.begin; first < span.end; first += Slots) {
      if (has_chunks && (first - span.begin) % bag_chunk_ids == 0) {
        total = total + folded;
        folded = 0;
      }
      take<Slots>(folded, first, static_cast<int>(smaller(span.end - first, Slots)), at);
    }
    if (has_chunks) folded = total + folded;
  }

  /// Folds `count` positions. A slot with no row reads another slot's row, since a branch would serialise the loads.
  template <int Slots, class Columns>
  EMBEDBAG_INLINE void take(pack& folded, std::int64_t first, int count, Columns at) {
    std::int64_t ids[Slots];
    float weights[Slots];
    read_slots(first, [&](int slot) { return smaller(slot, count - 1); }, ids, weights);
    unsigned live = (1U << count) - 1;
    if (!find_rows(ids, live)) return;

    const fetched<Slots> rows(feature_, layout_, ids, at, aligned_);
    with_combiner(combining(), [&](auto kind) {
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < Slots; ++slot) {
        const pack next = fold_row<decltype(kind)::value>(folded, rows[slot], pack(weights[slot]));
        folded = either((live >> slot & 1U) != 0, next, folded);
      }
    });
  }

  /// Each slot reads position `first + offset_of(slot)`.
  template <int Slots, class OffsetOf>
  EMBEDBAG_INLINE void read_slots(std::int64_t first, const OffsetOf& offset_of, std::int64_t (&ids)[Slots],
                                  float (&weights)[Slots]) const {
    const auto read = [&](auto& values, const auto* from) {
      EMBEDBAG_UNROLL
      for (int slot = 0; slot < Slots; ++slot) values[slot] = (from + first)[offset_of(slot)];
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
  EMBEDBAG_INLINE bool find_rows(std::int64_t (&ids)[Slots], unsigned& live) {
    bool all_rows = true;
    EMBEDBAG_UNROLL
    for (int slot = 0; slot < Slots; ++slot) all_rows &= feature_.is_row(ids[slot]);
    if (all_rows) return true;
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

  EMBEDBAG_INLINE void reject_ids(range span, const fault_reporter& faults) const {
    EMBEDBAG_NO_UNROLL
    for (std::int64_t position = span.begin; position < span.end; ++position) {
      const std::int64_t id = feature_.bags.ids[position];
      if (!feature_.is_row(id)) feature_.reject(position, id, faults);
    }
  }

  const Feature& feature_;
  const Layout& layout_;
  std::int64_t column_;
  bool aligned_;
  bool met_bad_id_ = false;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
