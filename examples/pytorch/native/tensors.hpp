// Tensors, which come and go by DLPack, as the library's views. No view outlives the call that was given its tensor.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <embedbag/embedbag.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <utility>

namespace embedbag_torch {

namespace eb = embedbag;
namespace nb = nanobind;
using back_end = eb::backend::host;
using std::int64_t;

using matrix_tensor = nb::ndarray<nb::ndim<2>, nb::device::cpu>;
template <class... Element>
using vector_tensor = nb::ndarray<Element..., nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using torch_tensor = nb::ndarray<nb::pytorch>;

template <eb::floating_element T>
using rows_view = eb::table_view<eb::layout::floating<T>>;

template <eb::floating_element T>
nb::dlpack::dtype dtype_of() {
  using code = nb::dlpack::dtype_code;
  return {static_cast<std::uint8_t>(std::same_as<T, eb::bfloat16> ? code::Bfloat : code::Float), 8 * sizeof(T), 1};
}

/// Returns function(a value of that type).
template <class Function>
auto with_element(nb::dlpack::dtype type, const Function& function) {
  if (type == dtype_of<eb::float16>()) return function(eb::float16{});
  if (type == dtype_of<eb::bfloat16>()) return function(eb::bfloat16{});
  if (type != dtype_of<float>()) throw nb::type_error("a table must be float32, float16 or bfloat16");
  return function(float{});
}

template <eb::floating_element T>
eb::matrix_view<T> matrix_of(const matrix_tensor& tensor) {
  if (tensor.dtype() != dtype_of<T>()) throw nb::type_error("a tensor does not have the dtype of its table");
  const auto rows = static_cast<int64_t>(tensor.shape(0));
  const auto cols = static_cast<int64_t>(tensor.shape(1));
  // A stride means nothing along a dimension of one element, or in an empty tensor.
  if (rows > 0 && cols > 1 && tensor.stride(1) != 1) throw std::invalid_argument("a table's rows must be contiguous");
  return {static_cast<T*>(tensor.data()), rows, cols, rows > 1 && cols > 0 ? tensor.stride(0) : cols};
}

template <eb::floating_element T>
rows_view<T> table_of(const matrix_tensor& tensor) {
  const eb::matrix_view<T> rows = matrix_of<T>(tensor);
  return {rows.data(), rows.rows(), rows.cols(), rows.stride()};
}

template <class T>
std::span<T> span_of(const vector_tensor<T>& tensor) {
  return {tensor.data(), tensor.size()};
}

/// Returns function(a span of 32- or 64-bit integers).
template <class Function>
auto with_indices(const vector_tensor<>& tensor, const Function& function) {
  if (tensor.dtype() == nb::dtype<std::int32_t>())
    return function(std::span(static_cast<const std::int32_t*>(tensor.data()), tensor.size()));
  if (tensor.dtype() != nb::dtype<int64_t>()) throw nb::type_error("indices must be int32 or int64");
  return function(std::span(static_cast<const int64_t*>(tensor.data()), tensor.size()));
}

/// Hands a value to Python, to be destroyed with the last tensor that it owns.
template <std::movable T>
std::pair<T&, nb::capsule> given_to_python(T value) {
  auto* const kept = new T(std::move(value));
  return {*kept, nb::capsule(kept, [](void* owned) noexcept { delete static_cast<T*>(owned); })};
}

/// These keep `owner` alive.
template <eb::floating_element T>
torch_tensor tensor_of(T* values, int64_t rows, int64_t cols, nb::handle owner) {
  return {values, {static_cast<std::size_t>(rows), static_cast<std::size_t>(cols)}, owner, {}, dtype_of<T>()};
}

template <std::integral T>
torch_tensor tensor_of(T* values, int64_t size, nb::handle owner) {
  return {values, {static_cast<std::size_t>(size)}, owner, {}, nb::dtype<T>()};
}

}  // namespace embedbag_torch
