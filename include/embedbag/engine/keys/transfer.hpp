// Copies rows, usage and optimizer state between a dynamic table and packed arrays.
#pragma once

#include <embedbag/engine/keys/key_order.hpp>
#include <embedbag/engine/keys/state.hpp>
#include <embedbag/simd/team.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <simd::team Team>
EMBEDBAG_INLINE void copy_row([[maybe_unused]] const Team& team, const std::byte* from, std::byte* to,
                              std::int64_t bytes) {
  if constexpr (std::derived_from<Team, simd::solo_team>) {
    if (bytes > 0) std::memcpy(to, from, static_cast<std::size_t>(bytes));
  } else if ((reinterpret_cast<std::uintptr_t>(from) | reinterpret_cast<std::uintptr_t>(to) |
              static_cast<std::uintptr_t>(bytes)) %
                 4 ==
             0) {
    for (std::int64_t at = team.rank(); at < bytes / 4; at += team.size())
      reinterpret_cast<std::uint32_t*>(to)[at] = reinterpret_cast<const std::uint32_t*>(from)[at];
  } else {
    for (std::int64_t at = team.rank(); at < bytes; at += team.size()) to[at] = from[at];
  }
}

/// Rows of bytes, and which of them to take.
struct picked_rows {
  std::byte* data;
  std::int64_t pitch;
  item_list items;
  /// If this is set, the items are places in it, and it has the rows.
  const std::int32_t* rows = nullptr;
  /// If this is set, a row whose record lacks `flag` stands for row 0.
  const key_record* records = nullptr;
  std::uint64_t flag = 0;

  picked_rows(const any_rows& table, item_list chosen, const std::int32_t* by_place = nullptr)
      : data(static_cast<std::byte*>(table.data)), pitch(table.pitch()), items(chosen), rows(by_place) {}

  EMBEDBAG_INLINE std::byte* operator[](std::int64_t item) const {
    const std::int32_t row = rows != nullptr ? rows[items[item]] : items[item];
    return data + (records == nullptr || records[row].is(flag) ? row : 0) * pitch;
  }
};

struct copy_picked_row {
  picked_rows from;
  picked_rows to;
  std::int64_t bytes;

  static constexpr bool is_scalar = true;

  template <simd::team Team>
  EMBEDBAG_INLINE void operator()(const Team& team, std::int64_t item) const {
    copy_row(team, from[item], to[item], bytes);
  }
};

/// Every row that goes into or out of a dynamic table is copied by this. The target's rows must be distinct.
template <back_end Backend>
void copy_rows(Backend& backend, const picked_rows& from, const picked_rows& to, std::int64_t bytes) {
  if (bytes > 0)
    primitives_of(backend).for_each_row(from.items.size, ceil_div(bytes, 4), copy_picked_row{from, to, bytes});
}

/// Either output array may be null.
struct gather_usage {
  const key_record* records;
  item_list rows;
  std::int64_t* last_used;
  std::int64_t* uses;

  EMBEDBAG_INLINE void operator()(std::int64_t item) const {
    const key_record record = records[rows[item]];
    if (last_used != nullptr) last_used[item] = record.last_used();
    if (uses != nullptr) uses[item] = record.uses();
  }
};

struct scatter_usage {
  key_index index;
  item_list positions;
  const std::int32_t* rows;
  const std::int64_t* last_used;
  const std::int64_t* uses;
  bool has_state;

  EMBEDBAG_INLINE void operator()(std::int64_t item) const {
    const std::int32_t position = positions[item];
    const std::uint64_t saved = index.records[rows[position]].word & key_record::saved;
    index.change(rows[position], saved | (has_state ? key_record::has_state : 0) |
                                     key_record::usage(last_used[position], uses[position]));
  }
};

struct usage_is_bad {
  const std::int64_t* last_used;
  const std::int64_t* uses;
  std::int64_t clock;

  EMBEDBAG_INLINE bool operator()(std::int32_t position) const {
    return last_used[position] < 0 || last_used[position] > clock || uses[position] < 1 ||
           uses[position] > key_record::most_uses;
  }
};

/// The arrays are in the back end's space.
template <back_end Backend>
status check_usage(Backend& backend, const usage_is_bad& is_bad, std::int64_t count, errc code) {
  if (is_bad.clock < 0 || is_bad.clock >= key_record::latest_time) {
    return {code, {"the clock is ", is_bad.clock, ", but must be at least 0 and below ", key_record::latest_time}};
  }
  call work(backend);
  const item_list bad = selected(work, {nullptr, count}, is_bad);
  if (bad.size == 0) return {};
  const std::int32_t at = wait_for(work, bad.items);
  return {code,
          {"last_used[", at, "] is ", read_one(backend, is_bad.last_used + at), " and uses[", at, "] is ",
           read_one(backend, is_bad.uses + at), ", but they must be from 0 to the clock of ", is_bad.clock,
           ", and from 1 to ", key_record::most_uses},
          at};
}

/// Some optimizer state, seen as a table's rows.
inline any_rows state_rows(const float* values, std::int64_t rows, std::int64_t width) {
  return {const_cast<float*>(values), rows, width, width, width, sizeof(float)};
}

template <back_end Backend>
void gather_rows(Backend& backend, const any_rows& table, item_list rows, void* packed) {
  copy_rows(backend, {table, rows}, {table.at(packed, rows.size), {nullptr, rows.size}}, table.row_bytes());
}

/// A key with no state of its own gets that of row 0.
template <back_end Backend>
void gather_state(Backend& backend, const dynamic_rows& table, const state_ref& state, item_list rows, void* packed) {
  const any_rows stored = state_rows(state.values(), 0, state.width);
  picked_rows from(stored, rows);
  from.records = table.store.index().records;
  from.flag = state.is_of(table) ? key_record::has_state : 0;
  copy_rows(backend, from, {stored.at(packed, rows.size), {nullptr, rows.size}}, stored.row_bytes());
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
