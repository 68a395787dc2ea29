// Random starting values. They depend on the seed, the row and the column alone, to the bit, on every back end.
#pragma once

#include <embedbag/engine/checks.hpp>
#include <embedbag/optimizer/rule.hpp>
#include <embedbag/simd/random.hpp>

#include <math.h>  // NOLINT(modernize-deprecated-headers): nvcc gives device code the global names only

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI {

/// Floats in [low, high), before they are rounded to the layout. If the two are equal, that value.
struct uniform {
  double low = 0;
  double high = 1;
  std::uint64_t seed = 0;

  bool operator==(const uniform&) const = default;
};

/// Normally distributed floats, before they are rounded to the layout.
struct normal {
  double mean = 0;
  double stddev = 1;
  std::uint64_t seed = 0;

  bool operator==(const normal&) const = default;
};

/// Either distribution, checked: making one throws errc::bad_argument if a parameter is out of range. By default,
/// zeros.
class initializer {
 public:
  initializer() = default;

  initializer(const uniform& range) : offset_(static_cast<float>(range.low)), seed_(range.seed) {
    const auto high = static_cast<float>(range.high);
    spread_ = high - offset_;
    if (!detail::is_finite(spread_) || range.low > range.high) {
      detail::fail(errc::bad_argument,
                   {"low is ", range.low, " and high is ", range.high, ", but they must be finite and in order"});
    }
    ceiling_ = ::nextafterf(high, offset_);
  }

  initializer(const normal& bell)
      : offset_(static_cast<float>(bell.mean)),
        spread_(static_cast<float>(bell.stddev)),
        seed_(bell.seed),
        is_normal_(true) {
    if (!detail::is_finite(offset_)) detail::fail(errc::bad_argument, {"mean is ", bell.mean, ", but must be finite"});
    detail::require_at_least_zero("stddev", spread_);
  }

  bool operator==(const initializer&) const = default;

  // The rest is for the library.

  /// The same for equal initializers, and unlikely to be for others.
  std::uint64_t fingerprint() const {
    const std::uint64_t shape =
        std::uint64_t{detail::bits_as<std::uint32_t>(offset_)} << 32U | detail::bits_as<std::uint32_t>(spread_);
    return detail::scramble(detail::scramble(shape) ^ seed_) + (is_normal_ ? 1 : 0);
  }

  /// Writes the row of the given number or key, whose columns here start at `first_column`.
  template <simd::team Team, trainable_layout Layout>
  EMBEDBAG_INLINE void fill_row(const Team& team, const Layout& layout, typename Layout::storage_type* row,
                                std::int64_t dim, std::int64_t number, std::int64_t first_column = 0) const {
    const std::uint64_t row_seed = detail::derived_seed(seed_, number);
    team.template for_columns<float>(dim, [&](auto at) EMBEDBAG_LAMBDA {
      using pack = simd::pack_of<decltype(at)>;
      const auto bits = detail::random_bits<pack>(row_seed, first_column + at.first);
      layout.store(row, dim, at,
                   is_normal_ ? exact_fma(detail::unit_normal<pack>(bits), spread_, offset_)
                              : minimum(exact_fma(detail::unit_uniform<pack>(bits), spread_, offset_), ceiling_));
    });
  }

 private:
  float offset_ = 0;
  float spread_ = 0;
  float ceiling_ = 0;
  std::uint64_t seed_ = 0;
  bool is_normal_ = false;
};

namespace detail {

/// Where a table's rows and columns stand in a larger one, of which it is a shard.
struct table_origin {
  std::int64_t first_row = 0;
  std::int64_t row_step = 1;
  std::int64_t first_column = 0;
};

template <class Table>
struct initialize_row {
  Table table;
  initializer values;
  table_origin origin;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t id) const {
    values.fill_row(team, table.layout(), table.row_data(id), table.dim(), origin.first_row + id * origin.row_step,
                    origin.first_column);
  }
};

template <back_end Backend, table_like Table>
void initialize_rows(Backend& backend, Table& table, const initializer& values, const table_origin& origin) {
  static_assert(trainable_layout<layout_of<Table>>,
                "a quantised table cannot be initialised: fill a float one, then convert()");
  auto view = writable<Backend>(table);
  require(check_table("the table", view));
  primitives_of(backend).for_each_row(view.rows(), view.dim(), initialize_row<decltype(view)>{view, values, origin});
}

}  // namespace detail

/// Overwrites every row with values from a `uniform` or a `normal`. Throws if the view is unsound.
template <back_end Backend, table_like Table>
void initialize(Backend& backend, Table&& table, const initializer& values) {
  detail::initialize_rows(backend, table, values, {});
}

}  // namespace embedbag::inline EMBEDBAG_ABI
