#include <embedbag/core/float16.hpp>

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "support/catch.hpp"
#include "support/grid.hpp"

namespace eb = embedbag;

namespace {

template <class Half>
constexpr int mantissa_bits = std::same_as<Half, eb::float16> ? 10 : 7;

template <class Half>
constexpr int infinity_bits = 0x7fff >> mantissa_bits<Half> << mantissa_bits<Half>;

// By the definition. The bits of infinity give the power of two that would come next.
template <class Half>
double value_of(int bits) {
  constexpr int one = 1 << mantissa_bits<Half>;
  constexpr int bias = infinity_bits<Half> / one / 2;
  const int exponent = bits / one;
  return std::ldexp(bits % one + (exponent > 0 ? one : 0), (exponent > 0 ? exponent : 1) - bias - mantissa_bits<Half>);
}

template <class Half>
test::verdict every_value_and_tie_converts() {
  for (int bits = 0; bits < infinity_bits<Half>; ++bits) {
    const auto exact = static_cast<float>(value_of<Half>(bits));
    const auto tie = static_cast<float>((value_of<Half>(bits) + value_of<Half>(bits + 1)) / 2);
    for (const int sign : {0, 0x8000}) {
      const auto encoded = [&](float value) { return Half(sign == 0 ? value : -value).bits ^ sign; };
      const float decoded = std::bit_cast<Half>(static_cast<std::uint16_t>(bits | sign));
      const bool right = std::fabs(decoded) == exact && std::signbit(decoded) == (sign != 0) &&
                         encoded(exact) == bits && encoded(tie) == bits + bits % 2 &&
                         encoded(std::nextafter(tie, 0.0F)) == bits &&
                         encoded(std::nextafter(tie, HUGE_VALF)) == bits + 1;
      if (!right) return {test::text("wrong near the bits ", bits | sign)};
    }
  }
  return {};
}

}  // namespace

TEMPLATE_TEST_CASE("16-bit floats decode exactly, and round to nearest with ties to even", "", eb::float16,
                   eb::bfloat16) {
  CHECK(every_value_and_tie_converts<TestType>());
  CHECK(float{TestType(HUGE_VALF)} == HUGE_VALF);
  CHECK(float{TestType(std::numeric_limits<float>::lowest())} == -HUGE_VALF);
  // These have their payload only in the bits that are cut off, or would carry into the sign.
  for (const std::uint32_t nan : {0x7f800001U, 0x7fffffffU, 0xffffffffU}) {
    CHECK(std::isnan(float{TestType(std::bit_cast<float>(nan))}));
  }
}
