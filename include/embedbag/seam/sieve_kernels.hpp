// Scores a block of quantised items against many queries in bytes, to find the items that no query can want.
#pragma once

#include <embedbag/layout/row_quantizer.hpp>
#include <embedbag/seam/item_kernels.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A block of rows of any affine layout, with a byte for each code.
struct code_block {
  std::uint32_t* codes = nullptr;  // in_whole_packs(dim) bytes for each row
  float greatest_code = 0;
  float scales[block_items] = {};
  float biases[block_items] = {};
  float squares[block_items] = {};
};

/// Unpacks the first block of `rows`, and prefetches the second.
template <class Table>
struct unpack_codes {
  using encoding = quantizer<layout_of<Table>>;

  Table table;
  const std::int64_t* rows;
  std::int64_t count;
  code_block* block;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()([[maybe_unused]] Team team) const {
    if constexpr (Team::multiplies_bytes) {
      using pack = simd::team_pack<Team, float>;
      constexpr int bits = column_bits<layout_of<Table>>;
      block->greatest_code = encoding::greatest_code;
      auto* bytes = reinterpret_cast<std::uint8_t*>(block->codes);
      for (std::int64_t item = 0; item < smaller(count, block_items); ++item, bytes += in_whole_packs(table.dim())) {
        if (item + block_items < count) prefetch(table.row_data(rows[item + block_items]), row_bytes_of(table));
        const std::uint8_t* const row = table.row_data(rows[item]);
        const row_scaling scaling =
            encoding::template scaling_at<pack>(encoding::scale_in(row, row + row_bytes_of(table)));
        pack squares(0);
        team.template for_columns<float>(table.dim(), [&](auto at) EMBEDBAG_LAMBDA {
          const pack codes = at.template load_packed<bits, leading_bytes<layout_of<Table>>>(row);
          const pack values = at.padded(fma(codes, scaling.scale, scaling.bias), 0);
          squares = fma(values, values, squares);
          // Floats from 2^23 up hold an integer in their low bits.
          (codes + 0x1p23F).template store_packed<8>(bytes + at.first, simd::all_lanes{});
        });
        block->scales[item] = scaling.scale;
        block->biases[item] = scaling.bias;
        block->squares[item] = squares.sum();
      }
    }
  }
};

/// Finds which items of a block may reach the bar of any query. A query and its bar are given in its own steps.
struct sieve_codes {
  item_products<std::uint32_t> products;
  const code_block* block;
  /// For each query, the sum of its bytes, and its bar negated.
  const float* totals;
  const float* negated_bars;
  /// A score is off by less than `per_norm * norm + per_extent * extent + least`. An item's extent is the sum of the
  /// magnitudes of its greatest `scale * code` and of its bias, which may cancel in the norm.
  float per_norm;
  float per_extent;
  float least;
  /// An item whose extent is not below this always passes.
  float greatest_extent;
  bool with_vnni;
  /// For each item, zero if it is ruled out.
  float* passes;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()([[maybe_unused]] Team team) const {
    if constexpr (Team::multiplies_bytes) {
      using pack = simd::team_pack<Team, float>;
      pack leads[block_items];  // how far an item is above the bar, at most, for the queries of each lane
      for (pack& lead : leads) lead = -infinity<float>();
      constexpr bool is_widest = pack::width == widest_pack;
      with_vnni ? find_leads<is_widest>(team, leads) : find_leads<false>(team, leads);

      for (std::int64_t first = 0; first < products.count; first += pack::width) {
        const pack scale = pack::from_lanes(block->scales + first);
        const pack bias = pack::from_lanes(block->biases + first);
        const pack extents = fma(greater_or_first(scale, -scale), block->greatest_code, greater_or_first(bias, -bias));
        const pack margins =
            fma(sqrt(pack::from_lanes(block->squares + first)), per_norm, fma(extents, per_extent, least));
        margins.store(passes + first, simd::all_lanes{});
        pack excess[pack::width];
        EMBEDBAG_UNROLL
        for (int i = 0; i < pack::width; ++i) excess[i] = greater_or_first(leads[first + i] + passes[first + i], 0);
        if_less(extents, greatest_extent, pack::sums_of(excess), 1).store(passes + first, simd::all_lanes{});
      }
    }
  }

 private:
  template <bool Vnni, class Team, class Pack>
  EMBEDBAG_INLINE void find_leads(Team team, Pack* leads) const {
    using words = typename Pack::bits_type;
    constexpr int tile = Vnni ? 6 : 4;  // without VNNI, the products need registers too
    static_assert(block_items % tile == 0);
    products.for_tiles<tile>(
        team,
        [](const words& codes, const words& query, const words& sum)
            EMBEDBAG_LAMBDA { return sum.template plus_products_of_bytes<Vnni>(codes, query); },
        [&](std::int64_t first_item, std::int64_t query, const words* sums) EMBEDBAG_LAMBDA {
          const Pack total = Pack::from_lanes(totals + query);
          const Pack negated_bar = Pack::from_lanes(negated_bars + query);
          EMBEDBAG_UNROLL
          for (int i = 0; i < tile; ++i) {
            const std::int64_t item = first_item + i;
            const Pack rest = fma(total, block->biases[item], negated_bar);
            leads[item] = greater_or_first(leads[item], fma(Pack::from_integers(sums[i]), block->scales[item], rest));
          }
        });
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
