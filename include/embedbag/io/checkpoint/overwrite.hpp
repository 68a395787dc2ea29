// Overwrites a model's rows with rows from files, whose damage shows only once they have been read.
//
// To do that in one pass, it remembers what it overwrites, and puts that back if anything fails. For a new model, whose
// rows are all alike, that takes next to no memory. If it would take too much, the files are first read and checked,
// and then read and checked again as they are written.
#pragma once

#include <embedbag/io/checkpoint/tensors.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Writes its next `count` rows, packed, into host memory. A copy that is made before the first call starts afresh.
using row_source = std::function<void(std::byte* to, std::int64_t count)>;

inline row_source source_of(row_stream rows) {
  return [rows](std::byte* to, std::int64_t count) mutable { rows.read(to, count); };
}

struct row_copy {
  const any_space* space;
  any_rows to;
  row_source from;

  std::int64_t bytes() const { return to.rows * to.row_bytes(); }
  bool is_in_place() const { return space->is_host_readable && to.stride == to.row_size; }

  /// Calls function(rows) for each block. A device's are larger, since each transfer waits for it.
  template <std::invocable<const any_rows&> Function>
  void for_each_block(const Function& function) const {
    const std::int64_t most =
        rows_per_block(to.row_bytes(), (space->is_host_readable ? 1 : 32) * std::int64_t{tensor_reader::piece_bytes});
    for (any_rows block = to; block.row_size > 0 && block.rows > 0;) {
      const std::int64_t left = std::exchange(block.rows, smaller(block.rows, most));
      function(block);
      if (left == block.rows) return;
      block.data = static_cast<std::byte*>(block.data) + block.rows * block.pitch();
      block.rows = left - block.rows;
    }
  }
};

class overwriter {
 public:
  /// It borrows the copies.
  explicit overwriter(const std::vector<row_copy>& copies) : copies_(copies) {
    std::int64_t longest = 0;
    for (const row_copy& copy : copies) {
      bytes_left_ += copy.bytes();
      copy.for_each_block([&](const any_rows& block) { longest = larger(longest, block.rows * block.row_bytes()); });
    }
    buffer_ = any_buffer({}, longest, 1);
  }

  overwriter(const overwriter&) = delete;
  overwriter& operator=(const overwriter&) = delete;

  ~overwriter() {
    static_cast<void>(outcome_of([&] {
      for (const kept_block& kept : kept_) {
        for (std::int64_t at = 0; at < kept.rows.rows * kept.rows.row_bytes(); at += kept.bytes.bytes())
          copy_bytes(space_value<memory::host>, buffer() + at, kept.bytes.as<void>(), kept.bytes.bytes());
        store(*kept.space, kept.rows);
      }
    }));
  }

  /// Calls commit() once every source has been read to its end. If either throws, the rows are as they were.
  void run(step_ref commit) {
    for (const row_copy& copy : copies_) {
      const row_source source = copy.from;
      copy.for_each_block([&](const any_rows& block) {
        if (!is_committed_ && !keep(copy, block)) {
          check_sources();
          finish(commit);
        }
        write(copy, block, source);
        bytes_left_ -= block.rows * block.row_bytes();
      });
    }
    if (!is_committed_) finish(commit);
  }

 private:
  static constexpr std::int64_t most_kept_bytes = std::int64_t{256} << 20;

  struct kept_block {
    const any_space* space;
    any_rows rows;
    any_buffer bytes;  // of the first row alone, if all are alike
  };

  std::byte* buffer() const { return buffer_.as<std::byte>(); }

  /// Returns false if keeping the rest might take too much memory.
  bool keep(const row_copy& copy, const any_rows& block) {
    const auto* old = static_cast<const std::byte*>(block.data);
    if (!copy.is_in_place()) {
      copy_packed(*copy.space, buffer(), footprint::of(block));
      old = buffer();
    }
    const std::int64_t row = block.row_bytes();
    const bool are_alike = std::memcmp(old, old + row, static_cast<std::size_t>((block.rows - 1) * row)) == 0;
    // A block has too few very wide rows to save much by keeping one.
    if ((!are_alike || row > std::int64_t{tensor_reader::piece_bytes} / 16) && bytes_left_ > most_kept_bytes)
      return false;
    any_buffer bytes({}, are_alike ? 1 : block.rows, row);
    copy_bytes(space_value<memory::host>, bytes.as<void>(), old, bytes.bytes());
    kept_.push_back({copy.space, block, std::move(bytes)});
    return true;
  }

  void write(const row_copy& copy, const any_rows& block, const row_source& source) const {
    const auto read = [&] { source(copy.is_in_place() ? static_cast<std::byte*>(block.data) : buffer(), block.rows); };
    if (!is_committed_) {
      read();
    } else if (const status outcome = outcome_of(read); !outcome.ok()) {
      fail(outcome.code(),
           {outcome.message(), ". That happened after the file had been checked, so the model is partly loaded"});
    }
    if (!copy.is_in_place()) store(*copy.space, block);
  }

  void store(const any_space& space, const any_rows& block) const {
    if (block.stride == block.row_size) return copy_bytes(space, block.data, buffer(), block.rows * block.row_bytes());
    const auto size = static_cast<std::size_t>(block.row_bytes());
    space.copy(block.data, static_cast<std::size_t>(block.pitch()), buffer(), size, size,
               static_cast<std::size_t>(block.rows));
  }

  void check_sources() const {
    for (const row_copy& copy : copies_)
      copy.for_each_block([&, source = copy.from](const any_rows& block) { source(buffer(), block.rows); });
  }

  void finish(step_ref commit) {
    commit();
    kept_.clear();
    is_committed_ = true;
  }

  const std::vector<row_copy>& copies_;
  any_buffer buffer_;
  std::vector<kept_block> kept_;
  std::int64_t bytes_left_ = 0;
  bool is_committed_ = false;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
