// A plain matrix of doubles, in which tests state inputs and expectations.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <ostream>
#include <sstream>
#include <string>
#include <vector>

namespace test {

/// v[i] and v.size() for the signed indices that the library uses.
template <class Vector>
decltype(auto) at(Vector& values, std::int64_t index) {
  return values.at(static_cast<std::size_t>(index));
}

template <class Vector>
std::int64_t count(const Vector& values) {
  return static_cast<std::int64_t>(values.size());
}

template <class To, class Range>
std::vector<To> vector_of(const Range& values) {
  std::vector<To> cast(values.size());
  auto to = cast.begin();
  for (const auto& value : values) *to++ = static_cast<To>(value);
  return cast;
}

struct grid {
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::vector<double> values;

  grid() = default;
  grid(std::int64_t row_count, std::int64_t col_count, double value = 0)
      : rows(row_count), cols(col_count), values(static_cast<std::size_t>(rows * cols), value) {}
  grid(std::initializer_list<std::initializer_list<double>> lines) : rows(count(lines)), cols(count(*lines.begin())) {
    for (const auto& line : lines) {
      for (const double value : line) values.push_back(value);
    }
  }

  double& operator()(std::int64_t row, std::int64_t col) { return at(values, row * cols + col); }
  double operator()(std::int64_t row, std::int64_t col) const { return at(values, row * cols + col); }

  grid part(std::int64_t first_row, std::int64_t row_count, std::int64_t first_col, std::int64_t col_count) const {
    grid some(row_count, col_count);
    for (std::int64_t r = 0; r < row_count; ++r) {
      for (std::int64_t c = 0; c < col_count; ++c) some(r, c) = (*this)(first_row + r, first_col + c);
    }
    return some;
  }

  grid part(std::int64_t first_row, std::int64_t row_count) const { return part(first_row, row_count, 0, cols); }
};

template <class Range>
grid as_row(const Range& values) {
  grid row(1, count(values));
  row.values = vector_of<double>(values);
  return row;
}

/// Row r is filled with first + r.
inline grid numbered_rows(std::int64_t rows, std::int64_t cols, double first = 0) {
  grid numbered(rows, cols);
  for (std::int64_t r = 0; r < rows; ++r) {
    for (std::int64_t c = 0; c < cols; ++c) numbered(r, c) = first + static_cast<double>(r);
  }
  return numbered;
}

/// True, or what is wrong, which a failed CHECK prints.
struct verdict {
  std::string problem;

  explicit operator bool() const { return problem.empty(); }
  friend std::ostream& operator<<(std::ostream& out, const verdict& found) { return out << found.problem; }
};

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  out.precision(10);
  (out << ... << parts);
  return out.str();
}

/// Each value is within tolerance times (1 + the largest finite one wanted in its row). A NaN matches only a NaN.
verdict near(const grid& got, const grid& wanted, double tolerance = 1e-5);

inline verdict equal(const grid& got, const grid& wanted) { return near(got, wanted, 0); }

}  // namespace test
