// The back end under test, and the copies that let one text serve both: backend::cuda with EMBEDBAG_TEST_CUDA, else
// backend::host.
#pragma once

#ifdef EMBEDBAG_TEST_CUDA
#include <embedbag/cuda.hpp>
#endif
#include <embedbag/embedbag.hpp>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <type_traits>
#include <vector>

#include "support/failure.hpp"
#include "support/grid.hpp"

namespace eb = embedbag;

namespace test {

#ifdef EMBEDBAG_TEST_CUDA
using back_end = eb::backend::cuda;
using space = eb::memory::device;

/// Waits for the back end, and throws what it has found wrong.
inline void finish(back_end& be) { be.synchronize(); }
#else
using back_end = eb::backend::host;
using space = eb::memory::host;

inline void finish(back_end& /*be*/) {}
#endif

template <class T>
using array = eb::buffer<T, space>;

/// What a call throws, at once or when the back end has finished.
inline eb::status outcome_of(back_end& be, const std::function<void()>& call) {
  return test::outcome_of([&] {
    call();
    finish(be);
  });
}

template <class T>
array<T> upload(const std::vector<T>& values) {
  array<T> copy(count(values));
  eb::detail::copy_elements<space, eb::memory::host>(copy.data(), values.data(), copy.size());
  return copy;
}

template <class T>
array<T> upload(std::initializer_list<T> values) {
  return upload(std::vector<T>(values));
}

/// Fills a matrix, or a table in a floating-point layout.
template <class Rows>
Rows upload(const grid& values) {
  using element = std::remove_pointer_t<decltype(std::declval<Rows&>().data())>;
  std::vector<element> elements(values.values.size());
  for (std::size_t i = 0; i < elements.size(); ++i) elements[i] = eb::detail::element_cast<element>(values.values[i]);
  Rows rows(values.rows, values.cols);
  eb::detail::copy_elements<space, eb::memory::host>(rows.data(), elements.data(), count(elements));
  return rows;
}

using f32_matrix = eb::matrix<float, space>;
using f32_table = eb::table<eb::layout::f32, space>;

/// An array's elements, once the back end has finished.
template <eb::contiguous_array Array>
auto download(back_end& be, const Array& values) {
  finish(be);
  std::vector<std::remove_cvref_t<decltype(*values.data())>> copy(static_cast<std::size_t>(values.size()));
  eb::detail::copy_elements<eb::memory::host, space>(copy.data(), values.data(), count(copy));
  return copy;
}

/// The values of a matrix, of a table in a floating-point layout, or of a view of either.
template <class Rows>
  requires eb::matrix_like<Rows> || eb::table_like<Rows>
grid download(back_end& be, const Rows& rows) {
  finish(be);
  grid copy;
  for (std::int64_t r = 0; r < rows.rows(); ++r) {
    for (const auto value : download(be, rows.row(r))) copy.values.push_back(eb::detail::element_cast<double>(value));
  }
  copy.rows = rows.rows();
  if constexpr (eb::matrix_like<Rows>) {
    copy.cols = rows.cols();
  } else {
    copy.cols = rows.dim();
  }
  return copy;
}

}  // namespace test
