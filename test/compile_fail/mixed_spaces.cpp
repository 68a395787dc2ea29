// error: this array is in another memory space
#include <embedbag/core/bags.hpp>

#include <vector>

auto mix(embedbag::array_view<const int, embedbag::memory::device> ids, const std::vector<int>& offsets) {
  return embedbag::bags(ids, offsets);
}
