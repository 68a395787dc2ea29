// Lists a table's rows in key order. A sort takes about 50 bytes of scratch for each key, so a large table is sorted in
// a few key ranges, one after another.
#pragma once

#include <embedbag/engine/keys/key_rows.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Whether a row has one of `flags` and a key in the range. Row numbers past the end are allowed, and give false.
struct row_in_range {
  key_index index;
  std::uint64_t flags;
  std::int64_t first_key = INT64_MIN;
  std::int64_t last_key = INT64_MAX;

  EMBEDBAG_INLINE bool operator()(std::int32_t row) const {
    if (row > std::int64_t{index.last_row}) return false;
    const key_record record = index.records[row];
    return record.is(flags) && record.key >= first_key && record.key <= last_key;
  }
};

/// Returns the key of a wanted row, and INT64_MAX for any other.
struct key_if_wanted {
  row_in_range wanted;

  EMBEDBAG_INLINE std::int64_t operator()(std::int32_t row) const {
    return wanted(row) ? wanted.index.records[row].key : INT64_MAX;
  }
};

/// Returns the rows in `among` that have any of `flags`, sorted by key. The default selects every row that has a key.
template <back_end Backend>
item_list rows_by_key(call<Backend>& work, const key_rows& store, item_list among,
                      std::uint64_t flags = ~std::uint64_t{0}) {
  constexpr std::int64_t least_part = 1 << 14;
  row_in_range wanted = {store.index(), flags};
  auto* const sorted = work.template scratch<std::int32_t>(smaller(among.size, store.size()));
  const std::size_t ranges = among.size > least_part ? 8 : 1;
  const auto samples = samples_of(work, {ranges > 1 ? among : item_list{}, 0}, key_if_wanted{wanted});
  std::sort(samples.begin(), samples.end());
  const auto found =
      static_cast<std::size_t>(std::lower_bound(samples.begin(), samples.end(), INT64_MAX) - samples.begin());

  std::int32_t* end = sorted;
  for (std::size_t number = 1;; ++number, wanted.first_key = wanted.last_key + 1) {
    wanted.last_key = number < ranges && found > 0 ? samples[number * found / ranges] : INT64_MAX;
    std::int32_t* const begin = end;
    for (std::int64_t first = 0, part = larger(among.size / 32, least_part); first < among.size; first += part) {
      call scan(work.backend);
      end = append(scan, selected(scan, among.part(first, part), wanted), end);
    }
    call sort(work.backend);
    append(sort, sorted_by(sort, {begin, end - begin}, key_of_row{wanted.index.records}), begin);
    if (wanted.last_key == INT64_MAX) return {sorted, end - sorted};
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
