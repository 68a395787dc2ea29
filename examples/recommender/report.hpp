// What a recommender prints before, during and after training.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <optional>
#include <span>
#include <string>

#include "recommender/interactions.hpp"
#include "recommender/scoring.hpp"
#include "recommender/split.hpp"

namespace example {

/// Reads the file, or says that there is none and makes data up.
inline interactions load_interactions(const std::optional<std::string>& file) {
  if (file) return read_interactions(delimited_file::open(*file));
  std::puts("no file given: using made-up listeners");
  return planted_interactions();
}

/// Prints the size of the data, and the line that was taken for a header.
inline void print_summary(const interactions& data, const char* instruction_set) {
  if (!data.header.empty()) std::printf("header: %s\n", data.header.c_str());
  std::size_t pairs = 0;
  for (const auto& items : data.items_of) pairs += items.size();
  std::printf("%zu pairs of %zu users and %zu items\n", pairs, data.user_names.size(), data.item_names.size());
  std::printf("instruction set: %s\n", instruction_set);
}

inline void print_epoch(int epoch, int epochs, double loss_per_pair) {
  std::printf("epoch %2d of %d: loss %.3f\n", epoch, epochs, loss_per_pair);
  std::fflush(stdout);
}

/// Prints a few users' recommendations, and the recall of the model and of popularity.
inline void print_results(const interactions& data, const split& parts, const scorer& model) {
  constexpr std::size_t users_shown = 3;
  constexpr std::size_t items_shown = 5;
  const auto names = [&](std::span<const item_id> items) {
    std::string list;
    for (const item_id item : items.first(std::min(items_shown, items.size()))) {
      list += (list.empty() ? "" : ", ") + data.item_names[item];
    }
    return list;
  };
  for (std::size_t user = 0; user < std::min(users_shown, data.user_names.size()); ++user) {
    std::printf("user %s has %s...\n", data.user_names[user].c_str(), names(parts.training[user]).c_str());
    std::printf("  and may like %s\n", names(best_items(parts, model, user, items_shown)).c_str());
  }
  std::printf("recall@20 %.4f\n", recall(parts, model, 20));
  std::printf("popularity recall@20 %.4f\n", recall(parts, popularity_scorer(parts), 20));
}

}  // namespace example
