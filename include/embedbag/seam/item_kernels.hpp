// Computes approximate float scores for a block of items, with what is needed to bound their error.
#pragma once

#include <embedbag/backend/host/row_slice.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/simd/dispatch.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// The floats of a decoded row or a query are padded with zeros to whole packs of any instruction set.
inline constexpr std::int64_t widest_pack = 16;

EMBEDBAG_INLINE std::int64_t in_whole_packs(std::int64_t count) { return ceil_div(count, widest_pack) * widest_pack; }

/// Decodes some rows to floats, `stride` apart. Returns the sum of their squares.
template <class Table>
struct decode_items {
  Table table;
  const std::int64_t* rows;
  std::int64_t count;
  float* decoded;
  std::int64_t stride;

  template <simd::team Team>
  EMBEDBAG_INLINE float operator()(Team team) const {
    using value = value_of<Table>;
    constexpr std::int64_t ahead = 16;
    simd::team_pack<Team, value> squares(0);
    for (std::int64_t item = 0; item < smaller(ahead, count); ++item)
      prefetch(table.row_data(rows[item]), row_bytes_of(table));
    for (std::int64_t item = 0; item < count; ++item) {
      if (item + ahead < count) prefetch(table.row_data(rows[item + ahead]), row_bytes_of(table));
      const auto* const row = table.row_data(rows[item]);
      simd::team_pack<Team, value> own(0);
      team.template for_columns<value>(table.dim(), [&](auto at) EMBEDBAG_LAMBDA {
        const auto values = at.padded(table.layout().load(row, table.dim(), at), 0);
        own = fma(values, values, own);
        values.store(decoded + item * stride + at.first, simd::all_lanes{});
      });
      squares = squares + own;
    }
    return static_cast<float>(squares.sum());
  }
};

/// Decodes one row.
template <class Table>
struct decode_item {
  Table table;
  std::int64_t row;
  value_of<Table>* decoded;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team team) const {
    team.template for_columns<value_of<Table>>(table.dim(), [&](auto at) EMBEDBAG_LAMBDA {
      at.store(decoded, table.layout().load(table.row_data(row), table.dim(), at));
    });
  }
};

/// Scores many queries against decoded rows. Each lane holds one query, so no horizontal sum is needed.
struct score_for_many {
  const float* items;
  std::int64_t count;  // a multiple of tile_items
  std::int64_t stride;
  std::int64_t dim;
  /// These three have `queries` columns, a multiple of widest_pack. `transposed` has a row for each dimension, `scores`
  /// has a row for each item, and `best` has one row.
  const float* transposed;
  float* scores;
  float* best;
  std::int64_t queries;

  static constexpr int tile_items = 6;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(Team /*team*/) const {
    using pack = simd::team_pack<Team, float>;
    // The most packs for which a tile's sums stay in registers.
    constexpr int packs = pack::width == widest_pack || Team::tile_packs > 8 ? 4 : 2;
    std::int64_t first = 0;
    for (; first + packs * pack::width <= queries; first += packs * pack::width) score_tiles<pack, packs>(first);
    if constexpr (pack::width == widest_pack) {
      if (queries - first == 3 * widest_pack) score_tiles<pack, 3>(first);
      if (queries - first == 2 * widest_pack) score_tiles<pack, 2>(first);
      if (queries - first == widest_pack) score_tiles<pack, 1>(first);
    }
  }

 private:
  template <class Pack, int Packs>
  EMBEDBAG_INLINE void score_tiles(std::int64_t first_query) const {
    for (int j = 0; j < Packs; ++j)
      Pack(-infinity<float>()).store(best + first_query + j * Pack::width, simd::all_lanes{});
    for (std::int64_t first_item = 0; first_item < count; first_item += tile_items) {
      Pack sums[tile_items][Packs];
      EMBEDBAG_UNROLL
      for (auto& of_item : sums) {
        EMBEDBAG_UNROLL
        for (Pack& sum : of_item) sum = 0;
      }
      for (std::int64_t column = 0; column < dim; ++column) {
        Pack weights[Packs];
        EMBEDBAG_UNROLL
        for (int j = 0; j < Packs; ++j)
          weights[j] = Pack::from_lanes(transposed + column * queries + first_query + j * Pack::width);
        EMBEDBAG_UNROLL
        for (int i = 0; i < tile_items; ++i) {
          const Pack value(items[(first_item + i) * stride + column]);
          EMBEDBAG_UNROLL
          for (int j = 0; j < Packs; ++j) sums[i][j] = fma(value, weights[j], sums[i][j]);
        }
      }
      EMBEDBAG_UNROLL
      for (int j = 0; j < Packs; ++j) {
        const std::int64_t query = first_query + j * Pack::width;
        Pack greatest = Pack::from_lanes(best + query);
        EMBEDBAG_UNROLL
        for (int i = 0; i < tile_items; ++i) {
          sums[i][j].store(scores + (first_item + i) * queries + query, simd::all_lanes{});
          greatest = greater_or_first(greatest, sums[i][j]);
        }
        greatest.store(best + query, simd::all_lanes{});
      }
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
