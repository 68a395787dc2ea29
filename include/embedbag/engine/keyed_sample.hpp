// The host's single-sample lookup in a collection that has dynamic tables. A key costs three dependent cache misses, so
// each step runs for all the keys before the next step starts.
#pragma once

#include <embedbag/engine/sample_plan.hpp>
#include <embedbag/engine/tables.hpp>

#include <cstddef>
#include <cstdint>
#include <new>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

class keyed_sample {
 public:
  /// sample_plan::takes() must have accepted the batch.
  keyed_sample(scratch_stack<memory::host>& scratch, const bag_arrays& batch)
      : frame_(scratch),
        batch_(batch),
        features_(frame_.take<sample_feature>(batch.count)),
        keyed_(frame_.take<keyed_feature>(batch.count)),
        rows_(frame_.take<std::int64_t>(batch.ids.size)) {}

  /// Adds the next feature. `rows` is the current view of its table. Returns false on bad input.
  bool add(const sample_feature& planned, const any_rows& rows, const id_map& map) {
    const range span = batch_.positions(added_, added_ + 1);
    (::new (features_ + added_++) sample_feature(planned))->table = rows;
    const row_prefetcher lines(
        strided_rows::of(static_cast<const std::byte*>(rows.data), rows.pitch(), rows.row_bytes()));
    if (map.has_keys() && map.overlay == nullptr) {
      ::new (keyed_ + keyed_count_++) keyed_feature{map, lines, span, 0, planned};
      for (std::int64_t at = span.begin; at < span.end; ++at) {
        const std::uint64_t hash = key_index::hash_of(batch_.ids[at]);
        prefetch_lines<1>(map.index.home(hash));
        rows_[at] = static_cast<std::int64_t>(hash);
      }
      return true;
    }
    for (std::int64_t at = span.begin; at < span.end; ++at) {
      const std::int64_t id = batch_.ids[at];
      if (is_padding(planned, id)) {
        rows_[at] = skipped;
      } else if ((rows_[at] = map.find(id)) != skipped) {
        lines.whole(rows_[at]);
      } else if (map.has_keys()) {
        rows_[at] = map.missing_row;
      } else {
        return false;
      }
    }
    return true;
  }

  /// Returns false on bad input.
  bool look_up(const sample_job& job, sample_pooler kernel) {
    const std::span keyed(keyed_, static_cast<std::size_t>(keyed_count_));
    for (const keyed_feature& feature : keyed) guess_rows(feature);
    for (keyed_feature& feature : keyed) confirm_rows(feature);

    bag_arrays by_row = batch_;
    by_row.ids = {rows_, batch_.ids.size};
    by_row.padded = true;
    by_row.padding_id = skipped;
    if (!kernel({job.set, job.pooler, by_row, job.results}, features_)) return false;
    for (const keyed_feature& feature : keyed) {
      if (feature.misses > 0 && feature.map.total_misses != nullptr)
        add_shared(*feature.map.total_misses, feature.misses);
    }
    return true;
  }

 private:
  struct keyed_feature {
    id_map map;
    row_prefetcher lines;
    range span;
    std::uint64_t misses;
    const sample_feature& planned;
  };

  bool is_padding(const sample_feature& planned, std::int64_t id) const {
    return batch_.is_padding(id) || id == planned.padding_id;
  }

  void guess_rows(const keyed_feature& feature) {
    for (std::int64_t at = feature.span.begin; at < feature.span.end; ++at) {
      const std::int32_t row = feature.map.index.guess(static_cast<std::uint64_t>(rows_[at]));
      prefetch_lines<1>(feature.map.index.records + row);
      feature.lines.whole(row);
      rows_[at] = row;
    }
  }

  void confirm_rows(keyed_feature& feature) {
    const key_index& index = feature.map.index;
    for (std::int64_t at = feature.span.begin; at < feature.span.end; ++at) {
      const std::int64_t key = batch_.ids[at];
      if (is_padding(feature.planned, key)) {
        rows_[at] = skipped;
      } else if (!index.holds(static_cast<std::int32_t>(rows_[at]), key) && (rows_[at] = index.find(key)) == 0) {
        rows_[at] = feature.map.missing_row;
        ++feature.misses;
      }
    }
  }

  scratch_stack<memory::host>::frame frame_;
  const bag_arrays batch_;
  sample_feature* features_;
  keyed_feature* keyed_;
  std::int64_t* rows_;  // by position; a key's hash until its row is guessed
  std::int64_t added_ = 0;
  std::int64_t keyed_count_ = 0;
};

inline bool offsets_ascend(const bag_arrays& batch) {
  bool ascend = batch.start(0) >= 0 && batch.start(batch.count) <= batch.ids.size;
  for (std::int64_t bag = 0; !batch.fixed && bag < batch.count; ++bag)
    ascend = ascend && batch.start(bag) <= batch.start(bag + 1);
  return ascend;
}

inline bool look_up_keyed_sample::run(backend::host& cpu, const model_ref& model, const sample_job& job,
                                      sample_pooler kernel) {
  const bag_arrays& batch = job.bags;
  const any_matrix& out = job.results;
  if (!model.plan->takes(batch, out) || !offsets_ascend(batch)) return false;
  const trace_scope scope(cpu, "lookup");
  keyed_sample sample(primitives_of(cpu).scratch(), batch);
  const address_range written = first_row_of(out);
  const table_list tables(model);
  for (const sample_feature& planned : array_view(model.plan->features(), batch.count)) {
    const auto add = [&](const any_rows& rows, const id_map& map) {
      return !written.meets(address_range::of(rows.data, rows.rows * rows.pitch())) && sample.add(planned, rows, map);
    };
    const table_ref& table = model.table(planned.table_index);
    const dynamic_rows* const dynamic = tables.dynamic(planned.table_index);
    if (dynamic != nullptr
            ? !add(dynamic->stored_rows(), dynamic->map())
            : !add(table.rows, table.served != nullptr ? *table.served : id_map{.own_rows = table.rows.rows}))
      return false;
  }
  return sample.look_up(job, kernel);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
