// The lookup's hot loop: folds the rows of a staged block. It is compiled for each layout, combiner and instruction
// set.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/bag_stager.hpp>
#include <embedbag/backend/host/tiles.hpp>
#include <embedbag/layout/floating.hpp>
#include <embedbag/layout/layout.hpp>
#include <embedbag/layout/quantized.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::detail {

/// The bits of each column, in the layouts whose columns are known to lie side by side from the start of a row.
template <class Layout>
inline constexpr int column_bits = 0;
template <floating_element T>
inline constexpr int column_bits<layout::floating<T>> = 8 * sizeof(T);
template <int Bits>
inline constexpr int column_bits<layout::quantized<Bits>> = Bits;

/// The type that a layout's kernel can narrow its results to: a 16-bit table's own. Each one more would cost compile
/// time, so the others are narrowed afterwards.
template <row_layout Layout>
using narrow_result =
    std::conditional_t<column_bits<Layout> == 16, typename Layout::storage_type, typename Layout::value_type>;

struct fold_job {
  const staged_block* block = nullptr;
  range columns = {};
  void* folds = nullptr;  // of the block's first segment, from columns.begin on
  std::int64_t stride = 0;
  int lookahead = 0;
  bool is_first = true;  // so nothing has been prefetched yet
  bool narrows = false;  // to the layout's narrow_result
  bool streams = false;
};

template <class Table, combiner Kind>
struct fold_kernel : fold_job {
  using layout_type = typename Table::layout_type;
  using value = typename Table::value_type;
  using element = typename Table::element_type;

  Table table;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    using pack = simd::team_pack<Team, value>;
    constexpr int most_packs = Kind == combiner::add && bits >= 32 ? Team::plain_sum_packs : Team::tile_packs;
    const int segments = block->segments;
    const int ids = block->bounds[segments];
    if (is_first) prefetch_ids({0, smaller(lookahead, ids)}, table.row_bytes());

    const bool copies = can_copy && block->has_no_pairs && ids == segments;
    // The work between two short bags would keep their requests to memory too far apart.
    const bool bursts = lookahead > 0 && !copies && ids < host_tuning::short_bag_ids * segments;
    const int distance = bursts ? smaller(lookahead, host_tuning::short_bag_lookahead_ids) : lookahead;
    // The tiles of a row take turns after a few ids, so that the requests never pause for long.
    const bool takes_turns = ids > host_tuning::turn_ids && (bursts || !is_one_tile<pack, most_packs>(columns.size()));
    const int turn = takes_turns ? larger(host_tuning::turn_ids * segments / ids, 1) : segments;
    for (int first = 0; first < segments; first += turn) {
      const range some = {first, smaller(first + turn, segments)};
      if (bursts) {
        constexpr int ahead = host_tuning::lookahead_ids;
        prefetch_ids({block->bounds[some.begin] + ahead, block->bounds[some.end] + ahead}, 1);
      }
      for_tiles<pack, most_packs>(columns, [&](auto part) EMBEDBAG_LAMBDA {
        if constexpr (can_copy && decltype(part)::is_full) {
          if (copies) return copy_rows(some, part, distance);
        }
        fold_segments(some, part, distance);
      });
    }
    if (streams) team.finish_streaming();
  }

 private:
  static constexpr int bits = column_bits<layout_type>;
  static constexpr bool can_copy = Kind == combiner::add && !saves_code;
  static constexpr bool adds_biases_once = Kind == combiner::add && affine_layout<layout_type>;

  template <class Tile>
  EMBEDBAG_INLINE void fold_segments(range segments, Tile part, int distance) const {
    using pack = typename Tile::pack_type;
    const tile_source source = source_of(part, distance);
    const bool resumes = block->resumes;
    std::int64_t index = block->bounds[segments.begin];
    for (std::int64_t segment = segments.begin; segment < segments.end; ++segment) {
      const std::int64_t result = segment * stride + part.first - columns.begin;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie past the end of the array
      prefetch_lines<128>(reinterpret_cast<const void*>(block->next_ids + static_cast<std::uintptr_t>(index) * 8));
      pack folded[Tile::packs];
      EMBEDBAG_UNROLL
      for (int i = 0; i < Tile::packs; ++i) folded[i] = fold_start<Kind, pack>();
      if (__builtin_expect(resumes, false)) {
        EMBEDBAG_UNROLL
        for (int i = 0; i < Tile::packs; ++i) folded[i] = part.local(i).load(static_cast<value*>(folds) + result);
      }
      pack biases(0);
      for (const std::int64_t end = block->bounds[segment + 1]; index < end; ++index) {
        fold_id(source, index, part, folded, biases);
      }
      finish(result, part, folded, biases);
    }
  }

  /// The same for segments of one id each, where the work between rows would be most of the work.
  template <class Tile>
  EMBEDBAG_INLINE void copy_rows(range segments, Tile part, int distance) const {
    using pack = typename Tile::pack_type;
    const tile_source source = source_of(part, distance);
    std::int64_t result = segments.begin * stride + part.first - columns.begin;
    for (std::int64_t index = segments.begin; index < segments.end; ++index, result += stride) {
      pack folded[Tile::packs];
      EMBEDBAG_UNROLL
      for (int i = 0; i < Tile::packs; ++i) folded[i] = fold_start<Kind, pack>();
      pack biases(0);
      fold_id(source, index, part, folded, biases);
      finish(result, part, folded, biases);
    }
  }

  /// What the loop over a tile's ids keeps in registers.
  struct tile_source {
    const float* weights;
    const any_int64* ids;
    element* first_start;
    int distance;
  };

  template <class Tile>
  EMBEDBAG_INLINE tile_source source_of(Tile part, int distance) const {
    return {block->weights, block->ids, start_of(part), distance};
  }

  template <class Tile, simd::pack Pack>
  EMBEDBAG_INLINE void fold_id(const tile_source& source, std::int64_t index, Tile part, Pack* folded,
                               Pack& biases) const {
    if (source.distance > 0) prefetch_tile(source.ids[index + source.distance], part, source.first_start);
    const std::int64_t id = source.ids[index];
    element* const row = table.row_data(id);
    element* const start = opaque(source.first_start + (bits > 0 ? id * table.stride() : 0));
    const Pack weight = weigh(row, source.weights[index], biases);
    EMBEDBAG_UNROLL
    for (int i = 0; i < Tile::packs; ++i) folded[i] = fold_row<Kind>(folded[i], load(row, start, part, i), weight);
  }

  template <class Tile, simd::pack Pack>
  EMBEDBAG_INLINE void finish(std::int64_t result, Tile part, Pack* folded, [[maybe_unused]] const Pack& biases) const {
    if constexpr (adds_biases_once) {
      EMBEDBAG_UNROLL
      for (int i = 0; i < Tile::packs; ++i) folded[i] = folded[i] + biases;
    }
    if (bits == 16 && narrows) {
      store(static_cast<narrow_result<layout_type>*>(folds) + result, part, folded);
    } else {
      store(static_cast<value*>(folds) + result, part, folded);
    }
  }

  /// Where a tile starts in the table's first row, if there is one and the layout is known.
  template <class Tile>
  EMBEDBAG_INLINE element* start_of(Tile part) const {
    return opaque(table.data() + (table.rows() > 0 ? part.first * bits / (8 * std::int64_t{sizeof(element)}) : 0));
  }

  EMBEDBAG_INLINE void prefetch_ids(range staged, std::int64_t bytes) const {
    prefetch_rows(staged.size(), bytes,
                  [&](std::int64_t index) EMBEDBAG_LAMBDA { return table.row_data(block->ids[staged.begin + index]); });
  }

  template <class Tile>
  EMBEDBAG_INLINE void prefetch_tile(std::int64_t id, Tile part, [[maybe_unused]] element* first_start) const {
    element* const row = table.row_data(id);
    if constexpr (bits == 0) {
      if (part.first == columns.begin) prefetch(row, table.row_bytes());
    } else {
      // The next tile asks for the line in which this one ends, and the last line may hold a scale that all need.
      prefetch_lines<Tile::packs * Tile::pack_type::width * bits / 8>(opaque(first_start + id * table.stride()));
      prefetch_lines<1>(reinterpret_cast<const char*>(row) + table.row_bytes() - 1);
    }
  }

  /// What load() is multiplied by.
  template <simd::pack Pack>
  EMBEDBAG_INLINE Pack weigh([[maybe_unused]] element* row, float weight, [[maybe_unused]] Pack& biases) const {
    if constexpr (adds_biases_once) {
      const auto scaling = table.layout().template scaling<Pack>(row, table.dim());
      biases = fma(Pack(weight), scaling.bias, biases);
      return Pack(weight) * scaling.scale;
    } else {
      return Pack(weight);
    }
  }

  template <class Tile>
  EMBEDBAG_INLINE typename Tile::pack_type load([[maybe_unused]] element* row, [[maybe_unused]] element* start,
                                                Tile part, int index) const {
    if constexpr (adds_biases_once && bits > 0) {
      return table.layout().codes(start, part.local(index));
    } else if constexpr (adds_biases_once) {
      return table.layout().codes(row, part[index]);
    } else if constexpr (bits >= 16) {
      return part.local(index).load(start);
    } else {
      return table.layout().load(row, table.dim(), part[index]);
    }
  }

  template <floating_element Result, class Tile>
  EMBEDBAG_INLINE void store(Result* result, Tile part, const typename Tile::pack_type* folded) const {
    // Only whole cache lines are streamed.
    if constexpr (Tile::packs * Tile::pack_type::width * sizeof(Result) >= cache_line_bytes && Tile::is_full) {
      if (streams) {
        EMBEDBAG_UNROLL
        for (int i = 0; i < Tile::packs; ++i) folded[i].store(result + part.local(i).first, streamed_lanes{});
        return;
      }
    }
    EMBEDBAG_UNROLL
    for (int i = 0; i < Tile::packs; ++i) part.local(i).store(result, folded[i]);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
