// error: must be 32- or 64-bit integers
#include <embedbag/core/bags.hpp>

#include <vector>

namespace eb = embedbag;

void call(const std::vector<short>& ids, const std::vector<int>& offsets) { const eb::bags batch(ids, offsets); }
