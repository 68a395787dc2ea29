// Filters and sorts lists of row numbers or positions, on any back end. The host needs the size of each result, so
// these wait for the device.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/copies.hpp>
#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/index_array.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Back ends sort unsigned numbers, so this flips the sign bit to keep the keys' signed order. It is its own inverse.
EMBEDBAG_INLINE std::uint64_t sortable(std::int64_t key) {
  return static_cast<std::uint64_t>(key) ^ std::uint64_t{1} << 63U;
}

/// Waits for the call's kernels, and reads a value that they wrote. Throws any fault that they or earlier calls
/// reported.
template <back_end Backend, class T>
T wait_for(call<Backend>& work, const T* value) {
  work.backend.synchronize();
  return read_one(work.backend, value);
}

/// The numbers n for which `n >> shift` is one of the parents, in their order. `shift` is at most 5.
struct children_of {
  item_list parents;
  int shift;

  EMBEDBAG_INLINE std::int64_t size() const { return parents.size << shift; }
  EMBEDBAG_INLINE std::int32_t operator[](std::int64_t index) const {
    return parents[index >> shift] << shift | static_cast<std::int32_t>(index & ((1 << shift) - 1));
  }
};

template <class Keep>
struct mask_children {
  children_of from;
  Keep keep;
  std::uint32_t* masks;

  EMBEDBAG_INLINE void operator()(std::int64_t parent) const {
    const std::int32_t first = from[parent << from.shift];
    std::uint32_t mask = 0;
    for (int child = 0; child < 1 << from.shift; ++child) mask |= (keep(first + child) ? 1U : 0U) << child;
    masks[parent] = mask;
  }
};

struct count_masked {
  const std::uint32_t* masks;

  EMBEDBAG_INLINE std::int64_t operator()(std::int64_t parent) const {
    std::int64_t count = 0;
    for (std::uint32_t left = masks[parent]; left != 0; left &= left - 1) ++count;
    return count;
  }
};

struct copy_masked {
  children_of from;
  const std::uint32_t* masks;
  const std::int64_t* kept_before;
  std::int32_t* kept;

  EMBEDBAG_INLINE void operator()(std::int64_t parent) const {
    std::int64_t place = kept_before[parent];
    for (std::int64_t child = 0; place < kept_before[parent + 1]; ++child) {
      kept[place] = from[(parent << from.shift) + child];
      place += masks[parent] >> child & 1U;
    }
  }
};

/// Returns the children for which keep(child) is true, in order.
template <back_end Backend, class Keep>
item_list selected_children(call<Backend>& work, children_of from, const Keep& keep) {
  const std::int64_t parents = from.parents.size;
  if (parents == 0) return {};
  auto* const masks = work.template scratch<std::uint32_t>(parents);
  auto* const kept_before = work.template scratch<std::int64_t>(parents + 1);
  work.primitives.for_each(parents, mask_children<Keep>{from, keep, masks}, 2 << from.shift);
  work.primitives.scan(parents, count_masked{masks}, kept_before);
  const std::int64_t count = wait_for(work, kept_before + parents);
  auto* const kept = work.template scratch<std::int32_t>(count);
  work.primitives.for_each(parents, copy_masked{from, masks, kept_before, kept});
  return {kept, count};
}

/// Returns the items for which keep(item) is true, in their original order.
template <back_end Backend, class Keep>
item_list selected(call<Backend>& work, item_list from, const Keep& keep) {
  return selected_children(work, children_of{from, 0}, keep);
}

template <class KeyOf>
struct make_sortable {
  item_list from;
  KeyOf key_of;
  std::uint64_t* keys;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const { keys[index] = sortable(key_of(from[index])); }
};

/// Groups a list's positions by key_of(item), in ascending signed order. The ids of the resulting runs are meaningless.
template <back_end Backend, class KeyOf>
id_runs grouped_by(call<Backend>& work, item_list from, const KeyOf& key_of) {
  const id_runs runs = work.scratch_runs(from.size);
  auto* const keys = work.template scratch<std::uint64_t>(from.size);
  work.primitives.for_each(from.size, make_sortable<KeyOf>{from, key_of, keys});
  work.primitives.group(keys, {~std::uint64_t{0}, false}, runs);
  return runs;
}

struct pick_item {
  item_list from;
  item_list places;
  std::int32_t* picked;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const { picked[index] = from[places[index]]; }
};

/// Returns `from[place]` for each of `places`.
template <back_end Backend>
item_list picked(call<Backend>& work, item_list from, item_list places) {
  auto* const items = work.template scratch<std::int32_t>(places.size);
  work.primitives.for_each(places.size, pick_item{from, places, items});
  return {items, places.size};
}

/// Copies a list to `to`, and returns the end of the copy.
template <back_end Backend>
std::int32_t* append(call<Backend>& work, item_list items, std::int32_t* to) {
  work.primitives.for_each(items.size, pick_item{items, {nullptr, items.size}, to});
  return to + items.size;
}

/// A stable sort.
template <back_end Backend, class KeyOf>
item_list sorted_by(call<Backend>& work, item_list from, const KeyOf& key_of) {
  if (from.size <= 1) return from;
  auto* const sorted = work.template scratch<std::int32_t>(from.size);
  call temporary(work.backend);
  const auto* const places = reinterpret_cast<const std::int32_t*>(grouped_by(temporary, from, key_of).positions);
  work.primitives.for_each(from.size, pick_item{from, {places, from.size}, sorted});
  return {sorted, from.size};
}

template <class ValueOf, class Value>
struct take_sample {
  children_of from;
  ValueOf value_of;
  std::int64_t count;
  Value* samples;

  EMBEDBAG_INLINE void operator()(std::int64_t sample) const {
    const std::uint64_t place = scramble(static_cast<std::uint64_t>(sample)) % static_cast<std::uint64_t>(from.size());
    samples[sample] = value_of(from[count == from.size() ? sample : static_cast<std::int64_t>(place)]);
  }
};

/// Returns, in host memory, value_of(item) for a sample of 1024 items, or for all the items if there are no more than
/// that.
template <back_end Backend, class ValueOf, class Value = std::invoke_result_t<ValueOf, std::int32_t>>
std::span<Value> samples_of(call<Backend>& work, children_of from, const ValueOf& value_of) {
  const std::int64_t count = smaller<std::int64_t>(from.size(), 1024);
  auto* const taken = work.template scratch<Value>(count);
  auto* const copied = work.template host_scratch<Value>(count);
  work.primitives.for_each(count, take_sample<ValueOf, Value>{from, value_of, count, taken});
  work.backend.synchronize();
  copy_and_wait(work.backend, copied, taken, count);
  return {copied, static_cast<std::size_t>(count)};
}

/// The key at a position.
struct key_at {
  index_array keys;

  EMBEDBAG_INLINE std::int64_t operator()(std::int32_t position) const { return keys[position]; }
};

struct note_distinct {
  id_runs runs;
  std::int32_t* last_positions;

  EMBEDBAG_INLINE void operator()(std::int64_t run) const {
    last_positions[run] = static_cast<std::int32_t>(runs.positions[runs.span(run).end - 1]);
  }
};

struct distinct_keys {
  /// The last position of each, in key order.
  item_list positions;
  id_runs runs;
};

template <back_end Backend>
distinct_keys distinct(call<Backend>& work, index_array keys) {
  if (keys.size == 0) return {};
  const id_runs runs = grouped_by(work, {nullptr, keys.size}, key_at{keys});
  const std::int64_t count = wait_for(work, runs.count);
  auto* const last_positions = work.template scratch<std::int32_t>(count);
  work.primitives.for_each(count, note_distinct{runs, last_positions});
  return {{last_positions, count}, runs};
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
