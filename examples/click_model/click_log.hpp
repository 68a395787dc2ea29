// A log of shown ads, in Criteo's format: read from a file, or made up.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "common/delimited_file.hpp"
#include "common/random.hpp"

namespace example {

/// A line has a label, then this many integers, then categories.
inline constexpr std::size_t integer_features = 13;
/// The integers and the categories together.
inline constexpr std::size_t click_features = 39;

/// For each ad shown, whether it was clicked, and one raw 64-bit key for each feature.
struct click_log {
  std::vector<bool> clicked;
  std::vector<std::vector<std::int64_t>> keys{click_features};  ///< by feature, then by sample

  /// The number of samples.
  std::size_t size() const { return clicked.size(); }
  /// The first 80% of the samples train, and the rest test.
  std::size_t training_size() const { return size() * 4 / 5; }
};

/// The feature's name in Criteo's description: I1 to I13, then C1 to C26.
inline std::string feature_name(std::size_t feature) {
  const bool is_integer = feature < integer_features;
  return std::string(is_integer ? "I" : "C") + std::to_string(1 + (is_integer ? feature : feature - integer_features));
}

/// The key of a category: its FNV-1a hash. An empty cell, in any column, is a category of its own.
inline std::int64_t category_key(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001B3;
  return static_cast<std::int64_t>(hash);
}

/// The key of an integer: itself up to 2, and above that one key for each power of two.
inline std::int64_t integer_key(double value) {
  return value <= 2 ? static_cast<std::int64_t>(value) : 2 + std::ilogb(value);
}

namespace detail {

inline std::int64_t read_key(const delimited_file& file, std::size_t feature, const std::string& cell) {
  if (feature >= integer_features || cell.empty()) return category_key(cell);
  const auto value = to_number(cell);
  if (!value || *value != std::floor(*value) || std::abs(*value) >= 0x1p63) {
    file.refuse_record(feature_name(feature) + " is '" + cell + "', not a 64-bit integer or an empty cell");
  }
  return integer_key(*value);
}

}  // namespace detail

/// Reads lines of a label (0 or 1), 13 integers and 26 categories. A header is optional.
inline click_log read_click_log(delimited_file file) {
  constexpr std::size_t columns = 1 + click_features;
  const auto is_name = [](const std::string& cell) { return !cell.empty() && !to_number(cell); };
  click_log log;
  bool is_first = true;
  for (std::vector<std::string> cells; file.next(cells); is_first = false) {
    while (cells.size() > columns && cells.back().empty()) cells.pop_back();
    if (cells.size() != columns) {
      file.refuse_record("expected 40 columns (a label, 13 integers, 26 categories), not " +
                         std::to_string(cells.size()));
    }
    if (is_first && std::all_of(cells.begin(), cells.end(), is_name)) continue;

    const auto label = to_number(cells[0]);
    if (label != 0.0 && label != 1.0) file.refuse_record("the label is '" + cells[0] + "', not 0 or 1");
    log.clicked.push_back(label == 1.0);
    for (std::size_t feature = 0; feature < click_features; ++feature) {
      log.keys[feature].push_back(detail::read_key(file, feature, cells[1 + feature]));
    }
  }
  if (log.size() == 0) throw std::runtime_error(file.name() + ": there are no samples");
  return log;
}

/// A made-up log of two kinds of reader and two kinds of ad. C1 to C4 are odd for one kind of reader, and C5 to C8 for
/// one kind of ad. A click is likely when the kinds match, so no feature says anything alone.
inline click_log planted_click_log() {
  constexpr int samples = 10'000;
  constexpr std::int64_t values_per_feature = 10;
  random_source random(1);
  click_log log;
  for (int sample = 0; sample < samples; ++sample) {
    for (auto& keys : log.keys) keys.push_back(random.below(values_per_feature));
    const std::int64_t reader = random.below(2);
    const std::int64_t ad = random.below(2);
    for (std::size_t category = 0; category < 8; ++category) {
      std::int64_t& key = log.keys[integer_features + category].back();
      key += (category < 4 ? reader : ad) - (key % 2);
    }
    const bool match = reader == ad;
    log.clicked.push_back(random.fraction() < (match ? 0.8 : 0.1));
  }
  return log;
}

}  // namespace example
