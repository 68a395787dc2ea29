// The lookup's hot loop: folds the rows of a staged block. It is compiled for each layout, combiner and instruction
// set.
#pragma once

#include <embedbag/backend/feature.hpp>
#include <embedbag/backend/host/bag_stager.hpp>
#include <embedbag/backend/host/tiles.hpp>
#include <embedbag/layout/layout.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::detail {

template <std::floating_point T>
struct fold_job {
  const staged_block* block;
  range columns;
  T* folds;  // of the block's first segment, from columns.begin on
  std::int64_t stride;
  int lookahead;
  bool is_first;  // so nothing has been prefetched yet
  bool may_stream;
};

template <class Table, combiner Kind>
struct fold_kernel : fold_job<typename Table::value_type> {
  using value = typename Table::value_type;
  using fold_job<value>::block, fold_job<value>::columns, fold_job<value>::folds, fold_job<value>::stride,
      fold_job<value>::lookahead;

  Table table;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    using pack = simd::team_pack<Team, value>;
    if (this->is_first) {
      const int count = smaller(lookahead, block->bounds[block->segments]);
      for (int index = 0; index < count; ++index) prefetch(table.row_data(block->ids[index]), table.row_bytes());
    }
    if (Kind == combiner::add && block->one_id_each) return copy_rows<pack>(team);

    // A tile prefetches its share of a row, so that requests to memory never pause.
    const std::int64_t bytes_per_256_columns = lookahead > 0 ? ceil_div(table.row_bytes() << 8, table.dim()) : 0;
    for (int segment = 0; segment < block->segments; ++segment) {
      for_tiles<pack, Team::tile_packs>(columns, [&](auto part) EMBEDBAG_LAMBDA {
        const range bytes = {part.first * bytes_per_256_columns >> 8, part.end() * bytes_per_256_columns >> 8};
        fold_segment(segment, part, bytes);
      });
    }
  }

 private:
  static constexpr bool adds_biases_once = Kind == combiner::add && affine_layout<typename Table::layout_type>;

  template <class Tile>
  EMBEDBAG_INLINE void fold_segment(int segment, Tile part, range prefetched_bytes) const {
    using pack = typename Tile::pack_type;
    value* const result = folds + segment * stride;
    const Tile in_result = {part.first - columns.begin, part.count};
    pack folded[Tile::packs];
    EMBEDBAG_UNROLL
    for (int i = 0; i < Tile::packs; ++i) folded[i] = fold_start<Kind, pack>();
    if (block->resumes) {
      EMBEDBAG_UNROLL
      for (int i = 0; i < Tile::packs; ++i) folded[i] = in_result[i].load(result);
    }

    pack biases(0);
    const float* const weights = block->weights;
    for (std::int64_t index = block->bounds[segment], end = block->bounds[segment + 1]; index < end; ++index) {
      if (lookahead > 0) {
        const auto* ahead = reinterpret_cast<const char*>(table.row_data(block->ids[index + lookahead]));
        prefetch(ahead + prefetched_bytes.begin, prefetched_bytes.size());
      }
      const auto* const row = table.row_data(block->ids[index]);
      const pack weight = weigh(row, weights[index], biases);
      EMBEDBAG_UNROLL
      for (int i = 0; i < Tile::packs; ++i) folded[i] = fold_row<Kind>(folded[i], load(row, part[i]), weight);
    }

    EMBEDBAG_UNROLL
    for (int i = 0; i < Tile::packs; ++i) in_result[i].store(result, with_biases(folded[i], biases));
  }

  /// Bags of one id are bound by writing the output.
  template <simd::pack Pack, simd::team Team>
  EMBEDBAG_INLINE void copy_rows(Team team) const {
    const bool streams = this->may_stream && reinterpret_cast<std::uintptr_t>(folds) % cache_line_bytes == 0;
    const std::int64_t row_bytes = table.row_bytes();
    const float* const weights = block->weights;
    for (int index = 0, count = block->segments; index < count; ++index) {
      if (lookahead > 0) prefetch(table.row_data(block->ids[index + lookahead]), row_bytes);
      const auto* const row = table.row_data(block->ids[index]);
      value* const result = folds + index * stride;
      Pack biases(0);
      const Pack weight = weigh(row, weights[index], biases);
      for_tiles<Pack, 4, 4>(columns, [&]<class Tile>(Tile part) EMBEDBAG_LAMBDA {
        const Tile in_result = {part.first - columns.begin, part.count};
        EMBEDBAG_UNROLL
        for (int i = 0; i < Tile::packs; ++i) {
          const Pack values = with_biases(fold_row<Kind>(Pack(0), load(row, part[i]), weight), biases);
          if (streams) {
            values.stream(result + in_result[i].first);
          } else {
            in_result[i].store(result, values);
          }
        }
      });
    }
    if (streams) team.finish_streaming();
  }

  /// What load() is multiplied by.
  template <simd::pack Pack>
  EMBEDBAG_INLINE Pack weigh([[maybe_unused]] typename Table::element_type* row, float weight,
                             [[maybe_unused]] Pack& biases) const {
    if constexpr (adds_biases_once) {
      const auto scaling = table.layout().template scaling<Pack>(row, table.dim());
      biases = fma(Pack(weight), scaling.bias, biases);
      return Pack(weight) * scaling.scale;
    } else {
      return Pack(weight);
    }
  }

  template <simd::column_span Columns>
  EMBEDBAG_INLINE simd::pack_of<Columns> load(typename Table::element_type* row, Columns at) const {
    if constexpr (adds_biases_once) {
      return table.layout().codes(row, at);
    } else {
      return table.layout().load(row, table.dim(), at);
    }
  }

  template <simd::pack Pack>
  EMBEDBAG_INLINE static Pack with_biases(const Pack& folded, [[maybe_unused]] const Pack& biases) {
    if constexpr (adds_biases_once) return folded + biases;
    return folded;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
