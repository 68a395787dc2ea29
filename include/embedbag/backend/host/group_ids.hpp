// Groups the ids of features by row, straight from the batch. One pass checks the ids, packs each with its tag and
// counts digits. Each table is sorted separately, which needs fewer digits and stays in the cache.
#pragma once

#include <embedbag/backend/host/bag_checks.hpp>
#include <embedbag/backend/host/group.hpp>
#include <embedbag/backend/host/segment_blocks.hpp>
#include <embedbag/backend/list.hpp>
#include <embedbag/backend/tags.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Calls `take.add(id, tag)` for each of a feature's ids that gets a gradient, and reports the bad ids. The offsets
/// must be valid.
template <class Take>
Take take_tagged_ids(const feature_base& feature, const id_tags& tags, fault_reporter faults, Take take) {
  const std::int64_t least =
      feature.first_stacked_row == skipped ? feature.rows : std::int64_t{feature.has_default_row};
  const auto trained = static_cast<std::uint64_t>(larger(feature.rows - least, 0));
  const std::int64_t padding_id = feature.test_for_rows().padding_id;
  segment_cutter cutter;
  for (range left = {0, feature.segments}; left.size() > 0;) {
    const segment_block block = cutter.first_block(feature, left);
    const bool met_bad_id = visit_indices(feature.bags.ids, [&](const auto* typed_ids) {
      const std::uint32_t position_mask = tags.form == tag_form::position ? ~0U : 0;
      const std::uint32_t segment_step = tags.segment_step(result_stride(feature));
      std::uint32_t tag = tags.of(feature, block.segments.begin, 0);
      bool met = false;
      std::int64_t position = block.bounds[0];
      for (const any_int64 *bound = block.bounds, *last = bound + block.segments.size(); bound != last;
           tag += segment_step) {
        for (const std::int64_t end = *++bound; position < end; ++position) {
          const std::int64_t id = typed_ids[position];
          if (static_cast<std::uint64_t>(id) - static_cast<std::uint64_t>(least) < trained && id != padding_id)
              [[likely]] {
            take.add(static_cast<std::uint64_t>(id), tag + (static_cast<std::uint32_t>(position) & position_mask));
          } else {
            met = met || !(feature.is_row(id) || feature.bags.is_padding(id));
          }
        }
      }
      return met;
    });
    if (met_bad_id) report_bad_input(feature, block.segments, faults);
    left.begin = block.segments.end;
  }
  return take;
}

class id_grouper {
 public:
  /// `features` has `count` pointers, which the constructor sorts by table.
  id_grouper(const executor_ref& threads, scratch_stack<memory::host>::frame& frame, const feature_base** features,
             std::int64_t count, const id_tags& tags, id_runs runs, fault_reporter faults)
      : threads_(threads),
        tags_(tags),
        runs_(runs),
        faults_(faults),
        words_(frame.take<std::uint64_t>(runs.capacity)),
        spare_(frame.take<std::uint64_t>(runs.capacity)),
        row_counts_(frame.take<std::uint32_t>(runs.capacity)),
        task_counts_(frame.take<digit_counts>(sort_task_count(threads, runs.capacity))),
        tables_(frame.take<table_ids>(count)) {
    sort_by_table(features, count);
    std::int64_t ids = 0;
    for (const feature_base* const* next = features; next != features + count; ++next) {
      const feature_base& feature = **next;
      if (next == features || feature.first_stacked_row != next[-1]->first_stacked_row) {
        tables_[table_count_++] = {.features = next, .ids = {ids, ids}};
      }
      table_ids& table = tables_[table_count_ - 1];
      if (feature.first_stacked_row != skipped) ids += feature.bags.positions(0, feature.bags.count).size();
      table.ids.end = ids;
      table.rows = larger(table.rows, feature.rows);
      ++table.feature_count;
    }
  }

  void group() {
    // All threads share the sort of a large table. Each small table is one task, and leaves a gap that is closed below.
    const std::int64_t tasks = table_count_ > 1 ? task_count(threads_, runs_.capacity * host_tuning::item_overhead) : 1;
    const std::int64_t large = tasks > 1 ? runs_.capacity / threads_.concurrency() : -1;
    threads_.parallel_for(tasks > 1 ? table_count_ : 0, [&](std::int64_t index) {
      table_ids& table = tables_[index];
      if (table.ids.size() > large) return;
      table.filled = group_table(table, {}, table.ids.begin, {table.ids.begin, table.ids.begin});
    });
    runs_cursor at;
    for (const table_ids* table = tables_; table != tables_ + table_count_; ++table) {
      at = table->ids.size() > large ? group_table(*table, threads_, 0, at) : move_down(*table, at);
    }
    at.close(runs_);
  }

 private:
  struct table_ids {
    const feature_base* const* features;
    std::int64_t feature_count = 0;
    std::int64_t rows = 0;
    range ids;  // within the ids of all tables, including skipped ids
    runs_cursor filled = {};
  };

  /// An insertion sort, since features are usually in table order already.
  static void sort_by_table(const feature_base** features, std::int64_t count) {
    for (std::int64_t index = 1; index < count; ++index) {
      const feature_base* const moved = features[index];
      const std::int64_t place = partition_point(std::int64_t{0}, index, [&](std::int64_t other) {
        return features[other]->first_stacked_row <= moved->first_stacked_row;
      });
      std::memmove(features + place + 1, features + place, static_cast<std::size_t>(index - place) * sizeof(moved));
      features[place] = moved;
    }
  }

  runs_cursor group_table(const table_ids& table, const executor_ref& threads, std::int64_t first_word,
                          runs_cursor at) const {
    std::uint64_t* const words = words_ + first_word;
    const auto take_all = [&](radix_sort::intake taken) {
      for (std::int64_t index = 0; index < table.feature_count; ++index) {
        taken = take_tagged_ids(*table.features[index], tags_, faults_, taken);
      }
      return taken.next - words;
    };
    const auto first_stacked_row = static_cast<std::uint64_t>(table.features[0]->first_stacked_row);
    if (table.rows > 0 && table.rows <= smaller(table.ids.size(), host_tuning::most_counted_rows)) {
      std::uint32_t* const counts = row_counts_ + first_word;
      std::memset(counts, 0, static_cast<std::size_t>(table.rows) * sizeof(*counts));
      return append_counted_runs(words, take_all({words, counts, ~std::uint64_t{0}}), counts, table, at);
    }
    radix_sort sort(words, spare_ + first_word, table.ids.size(), bit_width(table.rows - 1));
    const std::int64_t count = take_all(sort.start());
    return append_runs(
        sort.finish(count, threads, task_counts_), count,
        [first_stacked_row](std::uint64_t word) { return first_stacked_row + (word >> 32U); }, runs_, at);
  }

  /// A counting sort, for a small table with no more rows than ids. The count of each id gives its run.
  runs_cursor append_counted_runs(const std::uint64_t* words, std::int64_t count, std::uint32_t* counts,
                                  const table_ids& table, runs_cursor at) const {
    const id_runs runs = runs_;
    const std::int64_t first_stacked_row = table.features[0]->first_stacked_row;
    for (std::int64_t row = 0, rows = table.rows; row < rows; ++row) {
      const std::uint32_t length = std::exchange(counts[row], static_cast<std::uint32_t>(at.ids));
      runs.starts[at.runs] = static_cast<std::uint32_t>(at.ids);
      runs.ids[at.runs] = first_stacked_row + row;
      at = {at.ids + length, at.runs + (length > 0 ? 1 : 0)};
    }
    for (const std::uint64_t* const end = words + count; words != end; ++words) {
      store_far(runs.positions + counts[*words >> 32U]++, static_cast<std::uint32_t>(*words));
    }
    return at;
  }

  runs_cursor move_down(const table_ids& table, runs_cursor to) const {
    const std::int64_t from = table.ids.begin;
    const std::int64_t ids = table.filled.ids - from;
    if (ids > 0 && to.ids != from) {
      std::memmove(runs_.positions + to.ids, runs_.positions + from,
                   static_cast<std::size_t>(ids) * sizeof(std::uint32_t));
    }
    for (std::int64_t run = from; run < table.filled.runs; ++run, ++to.runs) {
      runs_.ids[to.runs] = runs_.ids[run];
      runs_.starts[to.runs] = runs_.starts[run] - static_cast<std::uint32_t>(from - to.ids);
    }
    return {to.ids + ids, to.runs};
  }

  const executor_ref& threads_;
  id_tags tags_;
  id_runs runs_;
  fault_reporter faults_;
  std::uint64_t* words_;
  std::uint64_t* spare_;
  std::uint32_t* row_counts_;
  digit_counts* task_counts_;
  table_ids* tables_;
  std::int64_t table_count_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
