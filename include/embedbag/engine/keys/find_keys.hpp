// The kernel that finds the rows of a batch's keys.
#pragma once

#include <embedbag/core/prefetch.hpp>
#include <embedbag/engine/keys/key_spans.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Whether the ids of static tables are checked too. A call needs that if it writes before its kernels see them.
enum class static_ids : std::uint8_t { unchecked, checked };

/// A key costs two dependent cache misses, for its bucket and its record, so each is prefetched for a whole block
/// before any is used.
struct find_keys {
  /// By table. It is null in the second pass of an insertion, which seeks only the keys that the first missed.
  std::uint64_t* misses;
  static_ids others;
  fault_reporter faults;
  /// If not null, a likely row for each position, which spares the miss for its bucket.
  const std::int32_t* hints = nullptr;
  /// With hints, this gets the upper half of each key_record flag that some found key may lack.
  std::uint32_t* lacking_flags = nullptr;

  static constexpr bool is_vectorised = true;

  EMBEDBAG_INLINE void operator()(const key_span& span) const {
    const key_index index = span.table.index;
    if (misses == nullptr && span.table.missed_keys == nullptr) return;
    if (span.table.overlay != nullptr) return find_each(span);
    if (index.records == nullptr) return check_static_ids(span);
    // Local copies, since the compiler must otherwise assume that a store to `rows` changes them.
    const bag_arrays bags = span.feature.bags;
    const key_span own = span;
    for (std::int64_t first = own.begin; first < own.end; first += piece * own.step) {
      const auto count = static_cast<int>(smaller<std::int64_t>(ceil_div(own.end - first, own.step), piece));
      sought_keys left;
      if (hints != nullptr) {
        try_hints(own, index, bags, first, count, left);
      } else {
        for (std::int64_t at = first; at < first + count * own.step; at += own.step) {
          if (own.rows[at] <= 0) left.add(at, bags);
        }
      }
      if (left.count > 0) search(own, index, left);
    }
  }

 private:
#ifdef __CUDA_ARCH__
  static constexpr int piece = 1;  // Other threads hide the latency.
#else
  static constexpr int piece = 256;
#endif

  struct sought_keys {
    std::int64_t keys[piece];
    std::int64_t positions[piece];
    int count = 0;

    EMBEDBAG_INLINE void add(std::int64_t position, const bag_arrays& bags) {
      const std::int64_t key = bags.ids[position];
      keys[count] = key;
      positions[count] = position;
      count += bags.is_padding(key) ? 0 : 1;
    }
  };

  EMBEDBAG_INLINE void try_hints(const key_span& span, const key_index& index, const bag_arrays& bags,
                                 std::int64_t first, int count, sought_keys& left) const {
    const std::int32_t* const hinted = hints + span.feature.first_position;
    const auto row_at = [&](std::int64_t position) EMBEDBAG_LAMBDA {
      const auto row = static_cast<std::uint32_t>(hinted[position]);
      return static_cast<std::int32_t>(row <= index.last_row ? row : 0);
    };
    for (int i = 0; i < count; ++i) prefetch_lines<1, cache::second>(index.records + row_at(first + i * span.step));
    std::uint64_t common = key_record::flags;
    for (int i = 0; i < count; ++i) {
      const std::int64_t position = first + i * span.step;
      const std::int64_t key = bags.ids[position];
      if (const std::int32_t row = row_at(position); index.holds(row, key) && !bags.is_padding(key)) {
        span.rows[position] = row;
        common &= index.records[row].word;
      } else {
        left.add(position, bags);
      }
    }
    set_shared_bits(*lacking_flags, static_cast<std::uint32_t>(~(left.count > 0 ? 0 : common) >> 32U));
  }

  /// The requests have loops of their own, so that their page walks overlap.
  EMBEDBAG_INLINE void search(const key_span& span, const key_index& index, sought_keys& sought) const {
    const int count = sought.count;
    std::uint64_t hashes[piece];
    const key_bucket* homes[piece];
    std::int32_t rows[piece];
    // Whole groups, which the compiler vectorises.
    constexpr int group = piece < 8 ? piece : 8;
    for (int i = count; i % group != 0; ++i) sought.keys[i] = 0;
    for (int first = 0; first < count; first += group) {
      for (int i = 0; i < group; ++i) hashes[first + i] = key_index::hash_of(sought.keys[first + i]);
    }
    for (int i = 0; i < count; ++i) prefetch_lines<1, cache::second>(homes[i] = index.home(hashes[i]));
    for (int i = 0; i < count; ++i) rows[i] = index.guess(hashes[i], *homes[i]);
    for (int i = 0; i < count; ++i) prefetch_lines<1, cache::second>(index.records + rows[i]);

    // A few keys in a hundred are in a later bucket, or share their tag. They get one more round of prefetches.
    int unsure[piece];
    int unsure_count = 0;
    std::uint64_t missed = 0;
    for (int i = 0; i < count; ++i) {
      span.rows[sought.positions[i]] = rows[i];
      if (index.holds(rows[i], sought.keys[i])) continue;
      span.rows[sought.positions[i]] = span.table.missing_row;
      ++missed;
      const bool goes_on = homes[i]->was_passed(hashes[i]);
      if (goes_on) prefetch_lines<1>(homes[i] + 1);
      if (rows[i] != 0) index.prefetch_matches(hashes[i], *homes[i]);
      if (goes_on || rows[i] != 0) unsure[unsure_count++] = i;
    }
    for (int next = 0; next < unsure_count; ++next) {
      const int i = unsure[next];
      if (homes[i]->was_passed(hashes[i]))
        index.prefetch_matches(hashes[i], *index.array_of(hashes[i]).after(homes[i]));
    }
    for (int next = 0; next < unsure_count; ++next) {
      const std::int32_t row = index.find(sought.keys[unsure[next]]);
      if (row == 0) continue;
      span.rows[sought.positions[unsure[next]]] = row;
      --missed;
    }
    if (missed > 0 && misses != nullptr) add_shared(misses[span.feature.table_index], missed);
  }

  /// guess() is not safe while a writer is active, so this finds each key in full.
  EMBEDBAG_INLINE void find_each(const key_span& span) const {
    feature_base feature = span.feature;
    feature.rows = span.table.own_rows;
    for (std::int64_t at = span.begin; at < span.end; at += span.step) {
      const std::int64_t id = feature.bags.ids[at];
      if (feature.bags.is_padding(id)) continue;
      const std::int64_t row = span.table.find(id);
      span.rows[at] = row != skipped ? static_cast<std::int32_t>(row) : span.table.missing_row;
      if (row != skipped) continue;
      add_shared(misses[feature.table_index], 1);
      if (!span.table.has_keys()) feature.reject(at, id, faults);
    }
  }

  EMBEDBAG_INLINE void check_static_ids(const key_span& span) const {
    if (others == static_ids::unchecked || span.feature.bags.on_bad_id != bad_id::error) return;
    for (std::int64_t at = span.begin; at < span.end; at += span.step) {
      const std::int64_t id = span.feature.bags.ids[at];
      if (!span.feature.is_row(id)) span.feature.reject(at, id, faults);
    }
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
