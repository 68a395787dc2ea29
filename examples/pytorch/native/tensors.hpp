// Tensors, which come and go by DLPack, as the library's views.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <utility>
#include <variant>

#include "model.hpp"

namespace embedbag_torch {

namespace nb = nanobind;

using matrix_tensor = nb::ndarray<nb::ndim<2>, nb::device::cpu>;
template <class... Element>
using vector_tensor = nb::ndarray<Element..., nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using torch_tensor = nb::ndarray<nb::pytorch>;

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

inline any_matrix view_of(const matrix_tensor& tensor) {
  const auto rows = static_cast<std::int64_t>(tensor.shape(0));
  const auto cols = static_cast<std::int64_t>(tensor.shape(1));
  // A stride means nothing along a dimension of one element, or in an empty tensor.
  if (rows > 0 && cols > 1 && tensor.stride(1) != 1) throw std::invalid_argument("a table's rows must be contiguous");
  return with_element(tensor.dtype(), [&]<class T>(T /*value*/) -> any_matrix {
    return eb::matrix_view<T>(static_cast<T*>(tensor.data()), rows, cols,
                              rows > 1 && cols > 0 ? tensor.stride(0) : cols);
  });
}

template <class T>
std::span<T> view_of(const vector_tensor<T>& tensor) {
  return {tensor.data(), tensor.size()};
}

/// Keeps a tensor's memory alive.
template <class... Traits>
std::shared_ptr<void> owner_of(const nb::ndarray<Traits...>& tensor) {
  return std::make_shared<nb::ndarray<Traits...>>(tensor);
}

/// Returns function(a span of 32- or 64-bit integers).
template <class Function>
auto with_indices(const vector_tensor<>& tensor, const Function& function) {
  if (tensor.dtype() == nb::dtype<std::int32_t>())
    return function(std::span(static_cast<const std::int32_t*>(tensor.data()), tensor.size()));
  if (tensor.dtype() != nb::dtype<std::int64_t>()) throw nb::type_error("indices must be int32 or int64");
  return function(std::span(static_cast<const std::int64_t*>(tensor.data()), tensor.size()));
}

/// These keep `owner` alive.
inline torch_tensor tensor_of(const any_matrix& values, nb::handle owner) {
  return std::visit(
      [&]<class T>(const eb::matrix_view<T>& rows) {
        return torch_tensor(rows.data(), {static_cast<std::size_t>(rows.rows()), static_cast<std::size_t>(rows.cols())},
                            owner, {rows.stride(), 1}, dtype_of<T>());
      },
      values);
}

inline torch_tensor tensor_of(std::span<std::int64_t> values, nb::handle owner) {
  return {values.data(), {values.size()}, owner, {}, nb::dtype<std::int64_t>()};
}

/// Hands a value to Python, to be destroyed with the last tensor that it owns.
template <std::movable T>
std::pair<T&, nb::capsule> given_to_python(T value) {
  auto* const kept = new T(std::move(value));
  return {*kept, nb::capsule(kept, [](void* owned) noexcept { delete static_cast<T*>(owned); })};
}

/// Bags, with the tensors that they borrow.
struct batch {
  vector_tensor<> ids;
  vector_tensor<> offsets;
  bool has_last_offset;
  std::optional<vector_tensor<float>> weights;
  std::optional<std::int64_t> padding_id;

  eb::bags<> bags() const {
    eb::bag_options<> options = {.padding_id = padding_id};
    if (weights) options.weights = view_of(*weights);
    return with_indices(ids, [&](auto id_span) {
      return with_indices(offsets, [&](auto starts) {
        if (!starts.empty() && starts[0] != 0) throw std::invalid_argument("the first offset must be 0");
        return has_last_offset ? eb::bags<>(id_span, starts, options) : eb::bags_from_starts(id_span, starts, options);
      });
    });
  }
};

}  // namespace embedbag_torch
