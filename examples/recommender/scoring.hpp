// Ranks items for users, and measures how many of the held-out ones come first.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "recommender/split.hpp"

namespace example {

/// Writes one user's score for every item.
using scorer = std::function<void(std::size_t user, std::span<float> scores)>;

/// Scores an item by the number of users who have it in training.
inline scorer popularity_scorer(const split& parts) {
  std::vector<float> counts(parts.item_count);
  for (const auto& items : parts.training) {
    for (const item_id item : items) ++counts[item];
  }
  return [counts](std::size_t, std::span<float> scores) { std::copy(counts.begin(), counts.end(), scores.begin()); };
}

/// A matrix or a table of floats.
template <class Rows>
concept float_rows = requires(const Rows& rows) { std::span<const float>(rows.row(0)); };

/// Scores an item by the dot product of its row and the user's. Borrows both arguments.
scorer dot_product_scorer(const float_rows auto& users, const float_rows auto& items) {
  return [&users, &items](std::size_t user, std::span<float> scores) {
    const auto taste = users.row(static_cast<std::int64_t>(user));
    for (std::size_t item = 0; item < scores.size(); ++item) {
      const auto row = items.row(static_cast<std::int64_t>(item));
      scores[item] = std::transform_reduce(taste.begin(), taste.end(), row.begin(), 0.0F);
    }
  };
}

/// The user's `count` best items outside the training history, best first. Ties go to the lower id.
inline std::vector<item_id> best_items(const split& parts, const scorer& score, std::size_t user, std::size_t count) {
  std::vector<float> scores(parts.item_count);
  score(user, scores);
  std::vector<bool> seen(parts.item_count);
  for (const item_id item : parts.training[user]) seen[item] = true;

  std::vector<item_id> items;
  for (item_id item = 0; item < parts.item_count; ++item) {
    if (!seen[item]) items.push_back(item);
  }
  const auto cut = items.begin() + static_cast<std::ptrdiff_t>(std::min(count, items.size()));
  std::partial_sort(items.begin(), cut, items.end(),
                    [&](item_id a, item_id b) { return scores[a] != scores[b] ? scores[a] > scores[b] : a < b; });
  return {items.begin(), cut};
}

/// Hits among the best `count`, over the most there could be; averaged over the users who have a held-out item.
inline double recall(const split& parts, const scorer& score, std::size_t count) {
  double total = 0;
  double users = 0;
  for (std::size_t user = 0; user < parts.held_out.size(); ++user) {
    const auto& wanted = parts.held_out[user];
    if (wanted.empty()) continue;
    double hits = 0;
    for (const item_id item : best_items(parts, score, user, count)) {
      if (std::find(wanted.begin(), wanted.end(), item) != wanted.end()) ++hits;
    }
    total += hits / static_cast<double>(std::min(count, wanted.size()));
    ++users;
  }
  return total / users;
}

}  // namespace example
