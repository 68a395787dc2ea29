// Random initial values. Each depends only on the seed, the row and the column, and is bit-identical on every back end.
#pragma once

#include <embedbag/core/access.hpp>
#include <embedbag/core/math.hpp>
#include <embedbag/core/number_checks.hpp>
#include <embedbag/layout/floating.hpp>
#include <embedbag/layout/layout.hpp>
#include <embedbag/simd/random.hpp>

#include <cstdint>
#include <optional>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI {

/// Uniform floats in [low, high), before they are rounded to the layout. If `low == high`, every value is `low`.
struct uniform {
  double low = 0;
  double high = 1;
  /// If absent, a table of a schema takes one from its name, and any other table uses 0.
  std::optional<std::uint64_t> seed = std::nullopt;

  bool operator==(const uniform&) const = default;
};

/// Normally distributed floats, before they are rounded to the layout.
struct normal {
  double mean = 0;
  double stddev = 1;
  /// If absent, a table of a schema takes one from its name, and any other table uses 0.
  std::optional<std::uint64_t> seed = std::nullopt;

  bool operator==(const normal&) const = default;
};

namespace EMBEDBAG_DETAIL {

struct random_rows {
  float offset = 0;
  float spread = 0;
  float ceiling = 0;
  std::uint64_t seed = 0;
  bool is_normal = false;
  bool lacks_seed = false;

  bool operator==(const random_rows&) const = default;

  /// Gives a table its own values, unless the user chose a seed. The hash is the same on every platform.
  void seed_from(std::string_view table) {
    if (!lacks_seed) return;
    lacks_seed = false;
    for (const char letter : table) seed = scramble(seed ^ static_cast<unsigned char>(letter));
  }

  /// Throws errc::bad_argument if a value might not fit the layout.
  template <row_layout Layout>
  void require_fits() const {
    constexpr double widest_normal = 6.6;  // standard deviations that unit_normal() can reach
    const double reach = is_normal ? magnitude(offset) + widest_normal * spread : larger<double>(-offset, ceiling);
    narrowed<bound_of<Layout>>("the reach of the initializer", reach);
  }

  /// A hash of the initializer's parameters.
  std::uint64_t fingerprint() const {
    const std::uint64_t shape = std::uint64_t{bits_as<std::uint32_t>(offset)} << 32U | bits_as<std::uint32_t>(spread);
    return scramble(scramble(shape) ^ seed) + (is_normal ? 1 : 0);
  }

  /// Fills the row with row number or key `number`. In a column shard, `first_column` is the shard's first column.
  template <simd::team Team, trainable_layout Layout>
  EMBEDBAG_INLINE void fill_row(const Team& team, const Layout& layout, typename Layout::storage_type* row,
                                std::int64_t dim, std::int64_t number, std::int64_t first_column = 0) const {
    const std::uint64_t row_seed = derived_seed(seed, number);
    team.template for_columns<float>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      using pack = simd::pack_of<decltype(at)>;
      const auto bits = random_bits<pack>(row_seed, first_column + at.first);
      layout.store(row, dim, at,
                   is_normal ? exact_fma(unit_normal<pack>(bits), spread, offset)
                             : minimum(exact_fma(unit_uniform<pack>(bits), spread, offset), ceiling));
    });
  }
};

}  // namespace EMBEDBAG_DETAIL

/// Holds a `uniform` or a `normal`. The constructors throw errc::bad_argument if a parameter is out of range. A
/// default-constructed initializer gives zeros.
class initializer {
 public:
  initializer() = default;

  EMBEDBAG_API initializer(const uniform& range)
      : internals_{.offset = static_cast<float>(range.low), .seed = range.seed.value_or(0), .lacks_seed = !range.seed} {
    const auto high = static_cast<float>(range.high);
    internals_.spread = high - internals_.offset;
    if (!detail::is_finite(internals_.spread) || range.low > range.high) {
      detail::fail(errc::bad_argument,
                   {"low is ", range.low, " and high is ", range.high, ", but they must be finite and in order"});
    }
    internals_.ceiling = __builtin_nextafterf(high, internals_.offset);
  }

  EMBEDBAG_API initializer(const normal& distribution)
      : internals_{.offset = static_cast<float>(distribution.mean),
                   .spread = static_cast<float>(distribution.stddev),
                   .seed = distribution.seed.value_or(0),
                   .is_normal = true,
                   .lacks_seed = !distribution.seed} {
    if (!detail::is_finite(internals_.offset))
      detail::fail(errc::bad_argument, {"mean is ", distribution.mean, ", but must be finite"});
    detail::require_at_least_zero("stddev", internals_.spread);
  }

  bool operator==(const initializer&) const = default;

 private:
  friend detail::access;

  detail::random_rows internals_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
