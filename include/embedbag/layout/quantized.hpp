// Rows of small unsigned codes with a scale and a bias, byte for byte as PyTorch's prepack operators make them.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/float16.hpp>
#include <embedbag/layout/layout.hpp>
#include <embedbag/simd/team.hpp>

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

struct row_scaling {
  float scale;
  float bias;
};

struct row_encoding : row_scaling {
  float inverse_scale;
  bool valid;
};

template <int Bits>
struct row_quantizer {
  static constexpr int code_bits = Bits;
  using parameter = std::conditional_t<Bits == 8, float, float16>;
  static constexpr int codes_per_byte = 8 / Bits;
  static constexpr float greatest_code = (1 << Bits) - 1;

  EMBEDBAG_INLINE static constexpr std::int64_t code_bytes(std::int64_t dim) {
    return static_cast<std::int64_t>((static_cast<std::uint64_t>(dim) + codes_per_byte - 1) / codes_per_byte);
  }

  /// Reads the scale and the bias of the row that ends at `row_end`.
  template <simd::pack Pack>
  EMBEDBAG_INLINE static row_scaling scaling_before(const std::uint8_t* row_end) {
    const std::uint8_t* const tail = row_end - 2 * sizeof(parameter);
    if constexpr (Bits == 8) {
      return {read_as<float>(tail), read_as<float>(tail + sizeof(float))};
    } else {
      const float_pair both = Pack::load_two_halves(tail);
      return {both.first, both.second};
    }
  }

  /// Chooses the scale and the bias for a row of values(columns).
  template <simd::team Team, class Values>
  EMBEDBAG_INLINE static row_encoding fit(const Team& team, std::int64_t dim, const Values& values) {
    using pack = simd::team_pack<Team, float>;
    pack high(-infinity<float>());
    pack negated_low = high;
    // Zero times a finite number is zero, and times any other is NaN.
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

  template <simd::team Team, class Values>
  EMBEDBAG_INLINE static void encode(const Team& team, std::uint8_t* row, std::int64_t dim, const Values& values,
                                     const row_encoding& encoding) {
    using pack = simd::team_pack<Team, float>;
    team.template for_columns<float>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      const pack exact = (values(at) - encoding.bias) * encoding.inverse_scale;
      // Floats from 2^23 on are whole, so the sum rounds. The clamp between keeps it from fusing with the product.
      const pack rounded = at.padded(minimum(maximum(exact, 0), greatest_code), 0) + 0x1p23F;
      rounded.template store_packed<Bits>(row + static_cast<std::uint64_t>(at.first) / codes_per_byte, at.count);
    });
    if (team.rank() == 0) {
      const parameter tail[] = {encoding.scale, encoding.bias};
      std::memcpy(row + code_bytes(dim), tail, sizeof(tail));
    }
  }

 private:
  EMBEDBAG_INLINE static row_encoding encoding_of(float low, float high) {
    const float bias = parameter(low);
    const float range = high - bias;
    float scale = parameter(range / greatest_code);
    float inverse = greatest_code / (range + 1e-8F);
    if constexpr (Bits < 8) {
      if (scale == 0) scale = 1;
      inverse = 1 / scale;
    }
    return {{scale, bias}, inverse, is_finite(scale * greatest_code + bias)};
  }
};

}  // namespace EMBEDBAG_DETAIL

namespace layout {

/// The codes, low bits first, then the scale and the bias: floats for 8-bit codes, else float16.
template <int Bits>
  requires(Bits == 8 || Bits == 4 || Bits == 2)
class quantized {
 public:
  using storage_type = std::uint8_t;
  using value_type = float;

  EMBEDBAG_API static constexpr const char* name() {
    if (Bits == 8) return "q8";
    return Bits == 4 ? "q4" : "q2";
  }

  EMBEDBAG_INLINE static constexpr std::int64_t row_size(std::int64_t dim) {
    return quantizer::code_bytes(dim) + std::int64_t{2 * sizeof(parameter)};
  }

  template <simd::column_span Columns>
  EMBEDBAG_INLINE static simd::pack_of<Columns> load(const std::uint8_t* row, std::int64_t dim, Columns at) {
#ifdef __CUDA_ARCH__
    // There a whole pack is aligned, and so then is the tail, which a GPU would otherwise read byte by byte.
    if constexpr (std::is_same_v<decltype(at.count), simd::all_lanes>) {
      const auto* const tail = reinterpret_cast<const parameter*>(row + quantizer::code_bytes(dim));
      return fma(at.template load_packed<Bits>(row), float{tail[0]}, float{tail[1]});
    } else
#endif
    {
      const detail::row_scaling found = quantizer::template scaling_before<simd::pack_of<Columns>>(row + row_size(dim));
      return fma(at.template load_packed<Bits>(row), found.scale, found.bias);
    }
  }

 private:
  friend detail::access;

  using quantizer = detail::row_quantizer<Bits>;
  using parameter = typename quantizer::parameter;
  static constexpr quantizer internals_ = {};  // NOLINT(readability-identifier-naming)
};

using q8 = quantized<8>;
using q4 = quantized<4>;
using q2 = quantized<2>;

}  // namespace layout
}  // namespace embedbag::inline EMBEDBAG_ABI
