// Records which rows of a published model are written, so that a delta can contain only those rows. Every operation
// that writes rows marks them in its table's log. Until the first snapshot a log has no bitmap, and costs nothing.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/backend/host/definitions.hpp>
#include <embedbag/core/graph_guard.hpp>
#include <embedbag/core/growing_array.hpp>
#include <embedbag/model/collection_state.hpp>
#include <embedbag/table/any_rows.hpp>

#include <cstdint>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <class T>
struct fill_with {
  T* values;
  T value;

  EMBEDBAG_INLINE void operator()(std::int64_t index) const { values[index] = value; }
};

inline std::int64_t words_for_bits(std::int64_t bits) { return ceil_div(bits, 32); }

struct bit_is_set {
  const std::uint32_t* words;
  EMBEDBAG_INLINE bool operator()(std::int64_t bit) const { return (words[bit / 32] >> bit % 32 & 1U) != 0; }
};

struct write_log : lent_rows {
  std::uint32_t* written = nullptr;  // a bit for each row; null until the model is first published
  graph_guard graphs;
  growing_array<std::uint32_t> words;
  growing_array<std::uint32_t> lent_words;  // the storage of `lent_bits`
  /// The version in which the rows were last published, and their table's index in that model.
  version_mark last = {};
  std::int64_t table = 0;
  /// The layouts of the last delta, or else the first snapshot, and of the latest snapshot.
  std::string_view delta_layout;
  std::string_view snapshot_layout;
  std::uint64_t snapshot_id = 0;  // of the latest snapshot's version

  explicit write_log(const any_allocator& allocator = {}) : words(allocator) {}

  bool is_kept() const { return written != nullptr; }

  /// Makes room for `rows` bits. The first call turns logging on.
  template <back_end Backend>
  void reserve(Backend& backend, std::int64_t rows) {
    words.reserve(backend, larger(words_for_bits(rows), 1));
    if (written != words.data()) graphs.expire();
    written = words.data();
  }

  template <back_end Backend>
  void reserve_lent(Backend& backend, std::int64_t rows) {
    lent_words.reserve(backend, words_for_bits(rows));
    lent_bits = lent_words.data();
    lent_bit_count = rows;
  }
};

inline write_log* log_of(const any_rows& table) { return static_cast<write_log*>(table.log); }

inline const graph_guard* graphs_of(const write_log* log) { return log != nullptr ? &log->graphs : nullptr; }

template <back_end Backend>
void fill_bits(Backend& backend, std::uint32_t* words, std::int64_t count, bool value) {
  primitives_of(backend).for_each(count, fill_with<std::uint32_t>{words, value ? ~0U : 0U});
}

EMBEDBAG_INLINE void set_bit(std::uint32_t* words, std::int64_t bit) {
  set_shared_bits(words[bit / 32], 1U << bit % 32);
}

struct set_bits {
  std::uint32_t* words;
  const std::int32_t* bits;
  EMBEDBAG_INLINE void operator()(std::int64_t item) const { set_bit(words, bits[item]); }
};

template <back_end Backend>
void note_written(Backend& backend, const write_log* log, const std::int32_t* rows, std::int64_t count) {
  if (log != nullptr && log->written != nullptr) primitives_of(backend).for_each(count, set_bits{log->written, rows});
}

template <back_end Backend>
void note_all_written(Backend& backend, const write_log* log, std::int64_t rows) {
  if constexpr (!is_synchronous<Backend>) call(backend).guard_graph(graphs_of(log));
  if (log != nullptr && log->written != nullptr) fill_bits(backend, log->written, words_for_bits(rows), true);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
