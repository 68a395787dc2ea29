// Histories in the flat form that embedbag takes.
#pragma once

#include <cstdint>
#include <iterator>
#include <vector>

#include "recommender/interactions.hpp"

namespace example {

/// The ids and offsets that an embedbag::bags borrows.
struct item_bags {
  std::vector<item_id> ids;
  std::vector<std::int64_t> offsets{0};

  void close_bag() { offsets.push_back(std::ssize(ids)); }
};

inline item_bags one_bag_each(const histories& users) {
  item_bags bags;
  for (const auto& items : users) {
    bags.ids.insert(bags.ids.end(), items.begin(), items.end());
    bags.close_bag();
  }
  return bags;
}

}  // namespace example
