// Reads and writes rows of small unsigned codes with a scale and a bias, by PyTorch's and FBGEMM's arithmetic.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/float16.hpp>
#include <embedbag/layout/row_format.hpp>
#include <embedbag/simd/lanes.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstdint>
#include <cstring>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct row_scaling {
  float scale;
  float bias;
};

enum class scaling_place : std::uint8_t { before_codes, after_codes };

/// The codes are packed low bits first. The scale and then the bias are stored as `Parameter`.
template <int Bits, floating_element Parameter, scaling_place Place>
struct row_quantizer {
  static constexpr int scaling_bytes = 2 * sizeof(Parameter);
  static constexpr bool scaling_leads = Place == scaling_place::before_codes;
  static constexpr row_format format = {Bits, scaling_leads ? scaling_bytes : 0};
  static constexpr float greatest_code = (1 << Bits) - 1;

  EMBEDBAG_INLINE static constexpr std::int64_t row_size(std::int64_t dim) { return code_bytes(dim) + scaling_bytes; }

  /// Returns the address of the scale in the row that occupies [row, end).
  template <class Byte>
  EMBEDBAG_INLINE static Byte* scale_in(Byte* row, Byte* end) {
    return scaling_leads ? row : end - scaling_bytes;
  }

  template <simd::pack Pack>
  EMBEDBAG_INLINE static row_scaling scaling_at(const std::uint8_t* scale) {
    if constexpr (std::same_as<Parameter, float>) {
      return {read_as<float>(scale), read_as<float>(scale + sizeof(float))};
    } else {
      const float_pair both = Pack::load_two_halves(scale);
      return {both.first, both.second};
    }
  }

  template <simd::column_span Columns>
  EMBEDBAG_INLINE static simd::pack_of<Columns> load(const std::uint8_t* row, std::int64_t dim, Columns at) {
    const auto codes = at.template load_packed<Bits, leading>(row);
    const row_scaling found = scaling_at<simd::pack_of<Columns>>(scale_in(row, row + row_size(dim)));
    return fma(codes, found.scale, found.bias);
  }

  /// Whether the `count` rows that `values_of(i)` yields are so small that they need no can_encode(). Nearly all are,
  /// and this takes one operation for each pack.
  template <simd::team Team, class ValuesOf>
  EMBEDBAG_INLINE static bool surely_encodes(const Team& team, int count, std::int64_t dim, const ValuesOf& values_of) {
    // No value is then above a quarter of the greatest Parameter, so neither the range nor the bias can overflow.
    constexpr double limit = greatest_finite<Parameter> * greatest_finite<Parameter> / 16;
    simd::team_pack<Team, float> squares(0);
    for (int i = 0; i < count; ++i) squares = squares + summary_of(team, dim, values_of(i)).squares;
    return double{simd::fold(team, squares)} < limit;
  }

  /// Returns a row's least and greatest value. The greatest is infinite if a value is NaN.
  template <simd::team Team, class Values>
  EMBEDBAG_INLINE static float_pair bounds_of(const Team& team, std::int64_t dim, const Values& values) {
    auto row = summary_of(team, dim, values);
    row.high = if_equal(row.squares, row.squares, row.high, infinity<float>());
    return {-greatest_in_each<1>(team, &row.negated_low)[0], greatest_in_each<1>(team, &row.high)[0]};
  }

  template <simd::team Team, class Values>
  EMBEDBAG_INLINE static bool can_encode(const Team& team, std::int64_t dim, const Values& values) {
    const float_pair bounds = bounds_of(team, dim, values);
    const lanes<float, 1> low = bounds.first;
    return is_finite(min_max(low, lanes<float, 1>(bounds.second)).scale[0] * greatest_code + stored(low)[0]);
  }

  template <int Rows>
  struct row_fits {
    float bias[Rows];
    float inverse_scale[Rows];
    Parameter stored_scale[Rows];
    Parameter stored_bias[Rows];
  };

  /// Fits the first `count` rows that `values_of(i)` yields. `Rows` is 1, or on the host a multiple of a pack's width.
  template <int Rows, simd::team Team, class ValuesOf>
  EMBEDBAG_INLINE static row_fits<Rows> fit_rows(const Team& team, int count, std::int64_t dim,
                                                 const ValuesOf& values_of) {
    using pack = simd::team_pack<Team, float>;
    constexpr int together = smaller(Rows, pack::width);
    row_fits<Rows> fits;
    for (int first = 0; first < count; first += together) {
      pack highs[together];
      pack negated_lows[together];
      for (int i = 0; i < together; ++i) {
        const auto row = first + i < count ? summary_of(team, dim, values_of(first + i)) : summary<pack>{0, 0, 0};
        highs[i] = row.high;
        negated_lows[i] = row.negated_low;
      }
      const auto chosen =
          min_max(-greatest_in_each<together>(team, negated_lows), greatest_in_each<together>(team, highs));
      store(chosen.bias, fits.bias + first);
      store(chosen.inverse_scale, fits.inverse_scale + first);
      store(chosen.scale, fits.stored_scale + first);
      store(chosen.bias, fits.stored_bias + first);
    }
    return fits;
  }

  /// Encodes row `i` of those that `fits` describes.
  template <simd::team Team, class Values, int Rows>
  EMBEDBAG_INLINE static void encode(const Team& team, std::uint8_t* row, std::int64_t dim, const Values& values,
                                     const row_fits<Rows>& fits, int i) {
    const float bias = fits.bias[i];
    const float inverse_scale = fits.inverse_scale[i];
    team.template for_columns<float>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      const auto rounded = codes_of(at, values(at), bias, inverse_scale);
      rounded.template store_packed<Bits>(row + leading + static_cast<std::uint64_t>(at.first) / codes_per_byte,
                                          at.count);
    });
    if (team.rank() == 0) {
      const Parameter both[] = {fits.stored_scale[i], fits.stored_bias[i]};
      std::memcpy(scale_in(row, row + row_size(dim)), both, sizeof(both));
    }
  }

  /// Returns each code plus 2^23, which has the code in its low bits.
  template <simd::column_span Columns, class Pack = simd::pack_of<Columns>>
  EMBEDBAG_INLINE static Pack codes_of(Columns at, const Pack& values, float bias, float inverse_scale) {
    // Floats from 2^23 up are integers, so the addition rounds. The clamp keeps it from fusing with the product.
    return at.padded(minimum(maximum((values - bias) * inverse_scale, 0), greatest_code), 0) + 0x1p23F;
  }

  template <simd::pack Pack>
  struct encoding {
    Pack scale;
    Pack bias;
    Pack inverse_scale;
  };

  /// Rounds each lane to a Parameter.
  template <simd::pack Pack>
  EMBEDBAG_INLINE static Pack stored(const Pack& exact) {
    if constexpr (std::same_as<Parameter, float>) {
      return exact;
    } else {
      Parameter rounded[Pack::width];
      store(exact, rounded);
      return Pack::load(rounded, simd::all_lanes{});
    }
  }

  /// Chooses the scale and the bias of a row in each lane.
  template <simd::pack Pack>
  EMBEDBAG_INLINE static encoding<Pack> min_max(const Pack& low, const Pack& high) {
    // 8-bit codes are chosen before the scale and the bias are rounded, and narrower ones after.
    if constexpr (Bits == 8) {
      return {stored((high - low) / greatest_code), low, greatest_code / (high - low + 1e-8F)};
    } else {
      const Pack bias = stored(low);
      const Pack step = stored((high - bias) / greatest_code);
      const Pack scale = if_equal(step, 0, 1, step);
      return {scale, bias, 1 / scale};
    }
  }

 private:
  static constexpr int codes_per_byte = 8 / Bits;
  static constexpr int leading = format.leading_bytes;

  EMBEDBAG_INLINE static constexpr std::int64_t code_bytes(std::int64_t dim) {
    return static_cast<std::int64_t>((static_cast<std::uint64_t>(dim) + codes_per_byte - 1) / codes_per_byte);
  }

  /// What each lane has seen of a row. The compiler drops the members that a caller does not read.
  template <simd::pack Pack>
  struct summary {
    Pack high;
    Pack negated_low;
    Pack squares;  // their sum, which is NaN only if a value is
  };

  template <simd::team Team, class Values>
  EMBEDBAG_INLINE static auto summary_of(const Team& team, std::int64_t dim, const Values& values) {
    using pack = simd::team_pack<Team, float>;
    pack high(dim == 0 ? 0.0F : -infinity<float>());
    pack negated_low(dim == 0 ? -0.0F : -infinity<float>());
    pack squares(0);
    team.template for_columns<float>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      const pack some = values(at);
      high = greater_or_first(high, at.padded(some, high));
      negated_low = greater_or_first(negated_low, at.padded(-some, negated_low));
      squares = fma(at.padded(some, 0), at.padded(some, 0), squares);
    });
    return summary<pack>{high, negated_low, squares};
  }

  /// Returns a lane for each of the rows.
  template <int Rows, simd::team Team, simd::pack Pack>
  EMBEDBAG_INLINE static auto greatest_in_each([[maybe_unused]] const Team& team, Pack* rows) {
    if constexpr (Rows == 1) {
      return lanes<float, 1>(simd::fold(team, *rows, simd::greater_number{}));
    } else {
      return Pack::folds_of(rows, simd::greater_number{});
    }
  }

  /// A device's Pack::store() is for its global memory, and would write these local arrays as another type.
  template <simd::pack Pack, floating_element T>
  EMBEDBAG_INLINE static void store(const Pack& values, T* to) {
    if constexpr (Pack::width == 1) {
      *to = values[0];
    } else {
      values.store(to, simd::all_lanes{});
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
