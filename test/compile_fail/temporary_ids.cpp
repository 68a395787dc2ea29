// error: this temporary would be gone before it is used
#include <embedbag/core/bags.hpp>

#include <vector>

const auto batch = embedbag::fixed_bags(std::vector<int>{1, 2}, 2);
