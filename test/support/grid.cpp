#include "support/grid.hpp"

#include <cmath>

namespace test {

verdict near(const grid& got, const grid& wanted, double tolerance) {
  if (got.rows != wanted.rows || got.cols != wanted.cols) {
    return {text("got ", got.rows, " by ", got.cols, ", wanted ", wanted.rows, " by ", wanted.cols)};
  }
  for (std::int64_t r = 0; r < got.rows; ++r) {
    const double* const found = got.values.data() + r * got.cols;
    const double* const right = wanted.values.data() + r * got.cols;
    double largest = 0;
    for (std::int64_t c = 0; c < got.cols; ++c) {
      if (std::isfinite(right[c])) largest = std::fmax(largest, std::fabs(right[c]));
    }
    for (std::int64_t c = 0; c < got.cols; ++c) {
      if (found[c] == right[c] || std::fabs(found[c] - right[c]) <= tolerance * (1 + largest)) continue;
      if (std::isnan(found[c]) && std::isnan(right[c])) continue;
      return {text("at (", r, ", ", c, ") got ", found[c], ", wanted ", right[c])};
    }
  }
  return {};
}

}  // namespace test
