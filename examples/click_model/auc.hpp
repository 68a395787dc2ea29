// The area under the ROC curve.
#pragma once

#include <algorithm>
#include <stdexcept>
#include <vector>

namespace example {

/// A model's score for a sample, and what happened.
struct prediction {
  float score = 0;
  bool clicked = false;
};

/// The chance that a clicked sample outscores one that was not clicked. A tie counts half.
inline double auc(const std::vector<prediction>& predictions) {
  std::vector<float> clicks;
  std::vector<float> others;
  for (const auto [score, clicked] : predictions) (clicked ? clicks : others).push_back(score);
  if (clicks.empty() || others.empty()) {
    throw std::runtime_error("the AUC needs both labels, 0 and 1, among the test samples (the last 20%)");
  }

  std::sort(others.begin(), others.end());
  double wins = 0;
  for (const float score : clicks) {
    const auto [first_tie, last_tie] = std::equal_range(others.begin(), others.end(), score);
    wins += static_cast<double>(first_tie - others.begin()) + (0.5 * static_cast<double>(last_tie - first_tie));
  }
  return wins / static_cast<double>(clicks.size() * others.size());
}

}  // namespace example
