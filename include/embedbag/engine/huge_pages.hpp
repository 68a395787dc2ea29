// Moves the rows of a model into huge pages.
#pragma once

#include <embedbag/core/huge_pages.hpp>
#include <embedbag/engine/tables.hpp>
#include <embedbag/ops/huge_pages.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline bool collapse_tables::run(const model_ref& model) {
  const table_list tables(model);
  std::vector<address_range> ranges;
  for (std::int64_t index = 0; index < tables.size(); ++index) {
    require(check_table("the table", tables[index].rows));
    const footprint bytes = footprint::of(tables[index].rows);
    // Round up to a cache line, as owners pad rows and tables. The padding must not separate two adjacent tables or
    // lose the last huge page.
    if (!bytes.empty()) ranges.push_back({bytes.address(), ((bytes.end() - 1) | (cache_line_bytes - 1)) + 1});
  }
  std::sort(ranges.begin(), ranges.end(), [](address_range a, address_range b) { return a.begin < b.begin; });
  bool found = false;
  bool moved = true;
  for (auto next = ranges.begin(); next != ranges.end();) {
    address_range joined = *next;
    for (++next; next != ranges.end() && next->begin <= joined.end; ++next) joined.end = larger(joined.end, next->end);
    const address_range pages = whole_huge_pages_in(joined);
    if (pages.empty()) continue;
    found = true;
    if (!collapse_pages(pages)) moved = false;
  }
  return found && moved;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
