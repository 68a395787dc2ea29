// Reads and writes rows of small unsigned codes with a scale and a bias, by PyTorch's and FBGEMM's arithmetic.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/float16.hpp>
#include <embedbag/layout/row_format.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstdint>
#include <cstring>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct row_scaling {
  float scale;
  float bias;
};

struct row_encoding : row_scaling {
  float inverse_scale;
  bool valid;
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
    const std::uint8_t* const scale = scale_in(row, row + row_size(dim));
#ifdef __CUDA_ARCH__
    // On a GPU a full pack is aligned, and so the scale is too. It would otherwise be read byte by byte.
    if constexpr (std::same_as<decltype(at.count), simd::all_lanes>) {
      const auto* const both = reinterpret_cast<const Parameter*>(scale);
      return fma(codes, float{both[0]}, float{both[1]});
    } else
#endif
    {
      const row_scaling found = scaling_at<simd::pack_of<Columns>>(scale);
      return fma(codes, found.scale, found.bias);
    }
  }

  template <simd::team Team, class Values>
  EMBEDBAG_INLINE static bool can_encode(const Team& team, std::int64_t dim, const Values& values) {
    return fit(team, dim, values).valid;
  }

  template <simd::team Team, class Values>
  EMBEDBAG_INLINE static void encode(const Team& team, std::uint8_t* row, std::int64_t dim, const Values& values) {
    using pack = simd::team_pack<Team, float>;
    const row_encoding encoding = fit(team, dim, values);
    team.template for_columns<float>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      const pack exact = (values(at) - encoding.bias) * encoding.inverse_scale;
      // Floats from 2^23 up are integers, so the addition rounds. The clamp keeps it from fusing with the product.
      const pack rounded = at.padded(minimum(maximum(exact, 0), greatest_code), 0) + 0x1p23F;
      rounded.template store_packed<Bits>(row + leading + static_cast<std::uint64_t>(at.first) / codes_per_byte,
                                          at.count);
    });
    if (team.rank() == 0) {
      const Parameter both[] = {encoding.scale, encoding.bias};
      std::memcpy(scale_in(row, row + row_size(dim)), both, sizeof(both));
    }
  }

 private:
  static constexpr int codes_per_byte = 8 / Bits;
  static constexpr int leading = format.leading_bytes;

  EMBEDBAG_INLINE static constexpr std::int64_t code_bytes(std::int64_t dim) {
    return static_cast<std::int64_t>((static_cast<std::uint64_t>(dim) + codes_per_byte - 1) / codes_per_byte);
  }

  /// Chooses the scale and the bias for the row that `values(columns)` yields.
  template <simd::team Team, class Values>
  EMBEDBAG_INLINE static row_encoding fit(const Team& team, std::int64_t dim, const Values& values) {
    using pack = simd::team_pack<Team, float>;
    pack high(-infinity<float>());
    pack negated_low = high;
    // Detects non-finite values: `0 * x` is zero if x is finite, and NaN otherwise.
    pack zeros(0);
    team.template for_columns<float>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      const pack some = values(at);
      high = greater_or_first(high, at.padded(some, high));
      negated_low = greater_or_first(negated_low, at.padded(-some, negated_low));
      zeros = fma(at.padded(some, 0), 0, zeros);
    });
    if (dim == 0) return encoding_of(0, 0);
    high = if_equal(zeros, 0, high, infinity<float>());
    return encoding_of(-simd::fold(team, negated_low, simd::greater_number{}),
                       simd::fold(team, high, simd::greater_number{}));
  }

  EMBEDBAG_INLINE static row_encoding encoding_of(float low, float high) {
    const auto stored = [](float exact) EMBEDBAG_LAMBDA { return float{Parameter(exact)}; };
    // 8-bit codes are chosen before the scale and the bias are rounded, and narrower ones after.
    const float bias = Bits == 8 ? low : stored(low);
    const float range = high - bias;
    float scale = stored(range / greatest_code);
    float inverse = greatest_code / (range + 1e-8F);
    if constexpr (Bits < 8) {
      if (scale == 0) scale = 1;
      inverse = 1 / scale;
    }
    return {{scale, bias}, inverse, is_finite(scale * greatest_code + stored(low))};
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
