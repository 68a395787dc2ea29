// error: this temporary would be gone before it is used
#include <embedbag/core/bags.hpp>

#include <vector>

const std::vector<int> ids{1, 2};
const auto batch = embedbag::fixed_bags(ids, 2, {.weights = std::vector<float>{1, 2}});
