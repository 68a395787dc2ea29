// A factorisation machine over a click log, apart from where its tables live. Each feature has a table, whose rows are
// some factors and then a weight. A sample's score is the sum of its weights and of the products of each pair of its
// factor vectors.
#pragma once

#include <embedbag/embedbag.hpp>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <utility>
#include <vector>

#include "click_model/click_log.hpp"

namespace example {

inline constexpr std::size_t factors = 8;
inline constexpr std::size_t row_width = factors + 1;
inline constexpr std::size_t click_batch_size = 64;
inline constexpr double click_learning_rate = 0.02;

/// The feature's table, with a row for each of `rows` ids.
inline embedbag::table_spec click_table(const click_log& log, std::size_t feature, std::int64_t rows) {
  return {.name = log.feature_names[feature],
          .rows = rows,
          .dim = row_width,
          .initializer = embedbag::normal{.stddev = 0.01, .seed = feature}};
}

inline embedbag::schema one_feature_each(std::vector<embedbag::table_spec> tables) {
  std::vector<embedbag::feature_spec> features(tables.size());
  for (std::size_t i = 0; i < tables.size(); ++i) features[i] = {.name = tables[i].name, .table = tables[i].name};
  return {std::move(tables), std::move(features)};
}

/// The id of a key that no training sample has.
inline constexpr std::int64_t unknown_id = -1;

/// The vocabulary pass: replaces the log's keys by row numbers, and gives static tables that have just those rows.
inline embedbag::schema number_keys(click_log& log) {
  std::vector<embedbag::table_spec> tables;
  for (std::vector<std::int64_t>& keys : log.keys) {
    std::unordered_map<std::int64_t, std::int64_t> ids;
    for (const std::int64_t key : std::span(keys).first(log.training_size())) ids.emplace(key, std::ssize(ids));
    for (std::int64_t& key : keys) key = ids.contains(key) ? ids[key] : unknown_id;
    tables.push_back(click_table(log, tables.size(), std::ssize(ids)));
  }
  return one_feature_each(std::move(tables));
}

/// Dynamic tables, which take the log's keys as they are.
inline embedbag::schema raw_key_schema(const click_log& log) {
  std::vector<embedbag::table_spec> tables;
  for (std::size_t feature = 0; feature < log.keys.size(); ++feature) {
    tables.push_back(click_table(log, feature, 1'000'000));
    tables.back().dynamic = {.on_full = embedbag::when_full::evict_least_recent};
  }
  return one_feature_each(std::move(tables));
}

/// The keys of `count` samples from `first` on, feature by feature: a jagged batch with bags of one.
inline std::vector<std::int64_t> batch_keys(const click_log& log, std::size_t first, std::size_t count) {
  std::vector<std::int64_t> batch;
  for (const std::vector<std::int64_t>& keys : log.keys) {
    const auto some = std::span(keys).subspan(first, count);
    batch.insert(batch.end(), some.begin(), some.end());
  }
  return batch;
}

/// The sums, column by column, of a sample's rows, which lie side by side in a lookup's output.
inline std::array<float, row_width> column_sums(std::span<const float> rows) {
  std::array<float, row_width> sums{};
  for (std::size_t i = 0; i < rows.size(); ++i) sums[i % row_width] += rows[i];
  return sums;
}

/// The log-odds of a click. The products of all pairs are half of the square of the sum less the sum of the squares.
inline float click_score(std::span<const float> rows) {
  const auto sums = column_sums(rows);
  float pairs = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    if (i % row_width < factors) pairs += rows[i] * (sums[i % row_width] - rows[i]);
  }
  return sums[factors] + (pairs / 2);
}

/// Replaces the rows of the samples from `first` on by the gradient of their summed log loss, and returns that loss.
inline double replace_by_gradient(embedbag::matrix<float>& looked_up, const click_log& log, std::size_t first) {
  double loss = 0;
  for (std::int64_t sample = 0; sample < looked_up.rows(); ++sample) {
    const std::span<float> rows = looked_up.row(sample);
    const float sign = log.clicked[first + static_cast<std::size_t>(sample)] ? 1 : -1;
    const float margin = sign * click_score(rows);
    loss += std::fmax(-margin, 0.0F) + std::log1p(std::exp(-std::abs(margin)));
    const float slope = -sign / (1 + std::exp(margin));
    const auto sums = column_sums(rows);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      rows[i] = i % row_width < factors ? slope * (sums[i % row_width] - rows[i]) : slope;
    }
  }
  return loss;
}

}  // namespace example
