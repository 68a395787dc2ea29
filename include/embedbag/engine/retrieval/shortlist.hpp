// The best items that one query has met so far.
#pragma once

#include <embedbag/backend/feature.hpp>

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct scored_item {
  double score;
  std::int64_t id;

  /// Better items sort first, so a heap has the worst on top.
  bool operator<(const scored_item& other) const { return score != other.score ? score > other.score : id < other.id; }
};

/// Products of floats are exact in double and the order of the sum is fixed, so every processor gets the same score.
template <std::floating_point T>
double exact_score(const double* query, const T* item, std::int64_t dim) {
  double sums[4] = {};
  std::int64_t column = 0;
  for (; column + 4 <= dim; column += 4) {
    EMBEDBAG_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] += query[column + i] * item[column + i];
  }
  for (; column < dim; ++column) sums[0] += query[column] * item[column];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

struct shortlist {
  std::span<scored_item> places;
  std::span<const std::int64_t> excluded;  // ascending
  std::size_t size = 0;
  /// The k-th best score once the list is full. A lower score cannot enter.
  double bar = -infinity<double>();
  /// The lowest id whose score a float cannot hold, and its row.
  std::int64_t bad_id = 0;
  std::int64_t bad_row = skipped;

  void note_bad(std::int64_t id, std::int64_t row) {
    if (row == skipped || (bad_row != skipped && bad_id < id)) return;
    bad_id = id;
    bad_row = row;
  }

  bool excludes(std::int64_t id) const { return std::binary_search(excluded.begin(), excluded.end(), id); }
  bool has_room_for(const scored_item& item) const { return size < places.size() || item < places[0]; }

  void offer(const scored_item& item) {
    if (!has_room_for(item) || excludes(item.id)) return;
    if (size == places.size()) std::pop_heap(places.data(), places.data() + size--);
    places[size++] = item;
    std::push_heap(places.data(), places.data() + size);
    if (size == places.size()) bar = places[0].score;
  }

  void take_in(const shortlist& other) {
    note_bad(other.bad_id, other.bad_row);
    for (const scored_item& item : other.places.first(other.size)) offer(item);
  }

  /// Returns the items, best first. offer() must not be called afterwards.
  std::span<const scored_item> finish() const {
    std::sort_heap(places.data(), places.data() + size);
    return places.first(size);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
