// Divides each history into a part to learn from and a part to be tested on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <stdexcept>

#include "recommender/interactions.hpp"

namespace example {

/// Two disjoint histories for every user.
struct split {
  histories training;
  histories held_out;
  std::size_t item_count = 0;
};

/// Holds out each user's 5th, 10th, 15th... item.
inline split hold_out_every_fifth(const interactions& data) {
  constexpr std::size_t period = 5;
  const std::size_t users = data.items_of.size();
  split parts{.training = histories(users), .held_out = histories(users), .item_count = data.item_names.size()};
  for (std::size_t user = 0; user < users; ++user) {
    for (std::size_t i = 0; i < data.items_of[user].size(); ++i) {
      histories& part = (i + 1) % period == 0 ? parts.held_out : parts.training;
      part[user].push_back(data.items_of[user][i]);
    }
  }
  if (std::all_of(parts.held_out.begin(), parts.held_out.end(), [](const auto& items) { return items.empty(); })) {
    throw std::runtime_error("no user has 5 items, so none can be held out (" + data.source +
                             "). If those are not the users, " + choose_columns_advice);
  }
  return parts;
}

}  // namespace example
