// A table and the features that read it, as Python lends them for one call.
#pragma once

#include <cstddef>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "tensors.hpp"

namespace embedbag_torch {

/// The fields of Python's Feature, and then the matrix of its results or their gradient.
using lent_feature = std::tuple<vector_tensor<>, std::optional<vector_tensor<>>, std::optional<vector_tensor<float>>,
                                int64_t, bool, std::string, std::optional<int64_t>, std::string, matrix_tensor>;
using lent_features = std::vector<lent_feature>;

inline eb::bags<> bags_of(const lent_feature& feature) {
  const auto& [ids, offsets, weights, length, has_last_offset, mode, padding, name, matrix] = feature;
  eb::bag_options<> options = {.padding_id = padding};
  if (weights) options.weights = span_of(*weights);
  return with_indices(ids, [&, &offsets = offsets, length = length, closed = has_last_offset](auto id_span) {
    if (!offsets) return eb::fixed_bags(id_span, length, options);
    return with_indices(*offsets, [&](auto starts) {
      if (!starts.empty() && starts[0] != 0) throw std::invalid_argument("the first offset must be 0");
      if (closed && !starts.empty() && starts.back() < std::ssize(id_span))
        throw std::invalid_argument("the last offset must be the number of ids, or the ids after it would be lost");
      return closed ? eb::bags<>(id_span, starts, options) : eb::bags_from_starts(id_span, starts, options);
    });
  });
}

inline const matrix_tensor& matrix_in(const lent_feature& feature) { return std::get<matrix_tensor>(feature); }

inline int64_t cost_of(const lent_features& features) {
  std::size_t cost = 0;
  for (const lent_feature& feature : features) cost += std::get<0>(feature).size() * matrix_in(feature).shape(1);
  return static_cast<int64_t>(cost);
}

/// The arguments of a call on a collection of one table.
template <eb::floating_element T>
struct table_call {
  eb::collection_view<eb::layout::floating<T>> model;
  std::vector<eb::bags<>> batch;
  std::vector<eb::matrix_view<T>> matrices;

  table_call(const matrix_tensor& table, const lent_features& features)
      : model(schema_of(table_of<T>(table), features), {table_of<T>(table)}) {
    for (const lent_feature& feature : features) {
      batch.push_back(bags_of(feature));
      matrices.push_back(matrix_of<T>(matrix_in(feature)));
    }
  }

 private:
  static eb::schema schema_of(rows_view<T> table, const lent_features& features) {
    std::vector<eb::feature_spec> specs;
    for (const auto& [ids, offsets, weights, length, has_last_offset, mode, padding, name, matrix] : features)
      specs.push_back({name, "weight", eb::pooling::any::named(mode)});
    return {{{"weight", table.rows(), table.dim()}}, std::move(specs)};
  }
};

/// Returns function(table_call).
template <class Function>
auto with_call(const matrix_tensor& table, const lent_features& features, const Function& function) {
  return with_element(table.dtype(), [&]<class T>(T /*value*/) { return function(table_call<T>(table, features)); });
}

}  // namespace embedbag_torch
