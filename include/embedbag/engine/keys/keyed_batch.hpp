// Translates the keys of a call's features into row numbers, in scratch. They are then ordinary features.
#pragma once

#include <embedbag/core/prefetch.hpp>
#include <embedbag/core/trace.hpp>
#include <embedbag/engine/keys/key_spans.hpp>
#include <embedbag/engine/tables.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Whether find() also checks the ids of static tables. A call needs that if it writes before its kernels see them.
enum class static_ids : std::uint8_t { unchecked, checked };

/// A key costs two dependent cache misses, for its bucket and its record, so each is prefetched for a whole block
/// before any is used.
struct find_keys {
  std::uint64_t* misses;  // by table
  static_ids others;
  fault_reporter faults;

  static constexpr bool is_vectorised = true;

  EMBEDBAG_INLINE void operator()(const key_span& span) const {
    const key_index index = span.table.index;
    if (span.table.overlay != nullptr) return find_each(span);
    if (index.records == nullptr) return check_static_ids(span);
    // Local copies, since the compiler must otherwise assume that a store to `rows` changes them.
    const bag_arrays bags = span.feature.bags;
    const key_span own = span;
    std::uint64_t missed = 0;
    for (std::int64_t first = own.begin; first < own.end; first += piece * own.step) {
      const auto count = static_cast<int>(smaller<std::int64_t>(ceil_div(own.end - first, own.step), piece));
      std::int64_t keys[piece];
      std::uint64_t hashes[piece];
      std::int32_t rows[piece];
      for (int i = 0; i < count; ++i) {
        keys[i] = bags.ids[first + i * own.step];
        hashes[i] = key_index::hash_of(keys[i]);
        prefetch_lines<1, cache::second>(index.home(hashes[i]));
      }
      for (int i = 0; i < count; ++i) {
        rows[i] = index.guess(hashes[i]);
        prefetch_lines<1, cache::second>(index.records + rows[i]);
      }
      for (int i = 0; i < count; ++i) {
        if (bags.is_padding(keys[i])) {
          rows[i] = skipped;
        } else if (!index.holds(rows[i], keys[i]) && (rows[i] = index.find(keys[i])) == 0) {
          rows[i] = own.table.missing_row;
          ++missed;
        }
        own.rows[first + i * own.step] = rows[i];
      }
    }
    if (missed > 0) add_shared(misses[span.feature.table_index], missed);
  }

 private:
#ifdef __CUDA_ARCH__
  static constexpr int piece = 1;  // Other threads hide the latency.
#else
  static constexpr int piece = 256;
#endif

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

struct add_misses {
  shared_list<indexed_table> tables;
  const std::uint64_t* misses;
  fault_reporter faults;

  EMBEDBAG_INLINE void operator()(std::int64_t table) const {
    if (misses[table] > 0 && tables[table].total_misses != nullptr && !faults.any())
      add_shared(*tables[table].total_misses, misses[table]);
  }
};

template <back_end Backend>
class keyed_batch {
 public:
  call<Backend>& work;

  const table_list& parts;

  keyed_batch(call<Backend>& current, const table_list& tables) : work(current), parts(tables) {}

  /// Checks the offsets of `features`, whose shapes have been checked, and finds their keys.
  status find(feature_list features, static_ids others = static_ids::unchecked) {
    tables_ = work.list(parts.size(), [&](std::int64_t index) {
      const table_part part = parts[index];
      work.guard_graph(part.graphs(), part.site);
      return indexed_table{part.map(), part.site, part.rows.rows};
    });
    range positions;
    features_ = work.share(features.size(), [&](std::int64_t index) {
      feature_base feature = features[index];
      if (!feature.shares_ids) positions = {positions.end, positions.end + feature.bags.ids.size};
      feature.first_position = positions.begin;
      return feature;
    });
    return find_among(positions.end, others);
  }

  /// A copy of every table() as it is now, for kernels.
  EMBEDBAG_APART shared_list<indexed_table> shared_tables() {
    return work.share(tables_.size(), [&](std::int64_t index) { return tables_[index]; });
  }

  template <class Pass>
  void run(const Pass& pass, const shared_list<indexed_table>& tables) {
    using spans = for_each_span<Pass>;
    // The back end treats a block as a row of this many columns, to estimate its work and to choose its lanes.
    constexpr std::int64_t block_work = 16 * spans::block_ids;
    work.primitives.for_each_row(ceil_div(positions_, spans::block_ids), block_work,
                                 spans{features_, tables, rows_, work.faults, pass});
  }

  /// Adds what find() missed to the tables' counters, unless the call fails.
  void count_misses() {
    if (!all_found_) work.primitives.for_each(tables_.size(), add_misses{found_in_, misses_, work.faults});
  }

  indexed_table& table(std::int64_t index) { return tables_[index]; }
  std::int64_t positions() const { return positions_; }
  const std::uint64_t* misses() const { return misses_; }
  /// For each position in the whole call: its row, 0 for the default row, or `skipped`.
  const std::int32_t* rows() const { return rows_; }

  /// Puts row numbers in place of the keys that find() was given, and points the features at the rows as they are now.
  void rewrite(feature_list features) const {
    for (std::int64_t index = 0; any_feature & feature : features) {
      const std::int64_t first_position = features_.peek(index++).first_position;
      const indexed_table& found_in = tables_[feature.table_index];
      if (found_in.ids_are_rows()) continue;
      feature.table = parts[feature.table_index].rows;
      feature.rows = found_in.rows;
      feature.has_default_row = true;
      feature.bags.ids = {rows_ + first_position, feature.bags.ids.size, index_type::int32};
      feature.bags.padded = feature.bags.padded || !all_found_;
      feature.bags.padding_id = skipped;
      feature.bags.on_bad_id = bad_id::error;
    }
  }

 private:
  status find_among(std::int64_t positions, static_ids others) {
    require_groupable(positions, "ids in the batch");
    positions_ = positions;
    rows_ = work.template scratch<std::int32_t>(positions_);
    misses_ = work.template scratch<std::uint64_t>(tables_.size());
    work.primitives.check_bags(features_, work.faults);
    EMBEDBAG_TRY(work.primitives.take_fault());

    const trace_scope scope(work.backend, "find");
    work.primitives.for_each(positions_, fill_with<std::int32_t>{rows_, skipped});
    work.primitives.for_each(tables_.size(), fill_with<std::uint64_t>{misses_, 0});
    found_in_ = shared_tables();
    run(find_keys{misses_, others, work.faults}, found_in_);
    if constexpr (is_synchronous<Backend>) {
      all_found_ = true;
      for (std::int64_t index = 0; index < tables_.size(); ++index) all_found_ = all_found_ && misses_[index] == 0;
    }
    return work.primitives.take_fault();
  }

  array_view<indexed_table> tables_;
  shared_list<feature_base> features_ = {};
  shared_list<indexed_table> found_in_ = {};
  std::int64_t positions_ = 0;
  std::int32_t* rows_ = nullptr;
  std::uint64_t* misses_ = nullptr;
  bool all_found_ = false;
};

/// Puts row numbers in place of any keys.
template <back_end Backend>
void find_rows_of(call<Backend>& work, const table_list& tables, feature_list features) {
  if (!tables.model.may_have_keys) return;
  keyed_batch keyed(work, tables);
  require(keyed.find(features));
  keyed.rewrite(features);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
