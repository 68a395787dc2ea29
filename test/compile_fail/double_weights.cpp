// error: this array must hold float
#include <embedbag/embedbag.hpp>

#include <vector>

const std::vector<int> ids{0};
const std::vector<double> weights{1};
const auto batch = embedbag::fixed_bags(ids, 1, {.weights = weights});
