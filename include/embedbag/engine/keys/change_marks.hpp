// Tracks which rows have changed since the last checkpoint, so that saving a delta need not scan the whole table.
#pragma once

#include <embedbag/engine/keys/lists.hpp>
#include <embedbag/engine/write_log.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct word_is_set {
  const std::uint32_t* words;

  EMBEDBAG_INLINE bool operator()(std::int64_t word) const { return words[word] != 0; }
};

struct is_below {
  std::int64_t limit;

  EMBEDBAG_INLINE bool operator()(std::int64_t item) const { return item < limit; }
};

/// A two-level bitmap. `blocks` has a bit for each block of rows that may contain a change, and `groups` has a bit for
/// each word of `blocks`.
struct change_marks {
  std::uint32_t* blocks = nullptr;
  std::uint32_t* groups = nullptr;

  static constexpr int block_shift = 4;
  static constexpr int word_shift = 5;

  static std::int64_t group_words(std::int64_t rows) { return ceil_div(rows, 1 << (block_shift + 2 * word_shift)); }

  EMBEDBAG_INLINE void mark(std::int64_t row) const {
    const std::int64_t block = row >> block_shift;
    set_bit(blocks, block);
    set_bit(groups, block / 32);
  }

  /// Calls visit(row) for each row in the marked blocks under one word of `groups`, and clears their marks.
  template <class Visit>
  EMBEDBAG_INLINE void clear(std::int64_t group, const Visit& visit) const {
    for (std::int64_t word = 32 * group; groups[group] != 0 && word < 32 * (group + 1); ++word) {
      for (std::int64_t block = 32 * word; blocks[word] != 0 && block < 32 * (word + 1); ++block) {
        if (!bit_is_set{blocks}(block)) continue;
        for (std::int64_t row = block << block_shift; row < (block + 1) << block_shift; ++row) visit(row);
      }
      blocks[word] = 0;
    }
    groups[group] = 0;
  }

  /// Lists the rows of the marked blocks, for a table of `rows` rows.
  template <back_end Backend>
  item_list marked_rows(call<Backend>& work, std::int64_t rows) const {
    item_list found = selected(work, {nullptr, group_words(rows)}, word_is_set{groups});
    found = selected_children(work, {found, word_shift}, bit_is_set{groups});
    found = selected_children(work, {found, word_shift}, bit_is_set{blocks});
    return selected_children(work, {found, block_shift}, is_below{rows});
  }
};

class change_mark_store {
 public:
  explicit change_mark_store(const any_allocator& allocator) : blocks_(allocator, 32), groups_(allocator, 1) {}

  change_marks view() const { return {blocks_.data(), groups_.data()}; }
  std::int64_t bytes() const { return blocks_.bytes() + groups_.bytes(); }

  template <back_end Backend>
  void reserve(Backend& backend, std::int64_t rows) {
    blocks_.reserve(backend, 32 * change_marks::group_words(rows));
    groups_.reserve(backend, change_marks::group_words(rows));
  }

  void copy_from(const change_mark_store& other) {
    blocks_.copy_from(other.blocks_);
    groups_.copy_from(other.groups_);
  }

 private:
  growing_array<std::uint32_t> blocks_;
  growing_array<std::uint32_t> groups_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
