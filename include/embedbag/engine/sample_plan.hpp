// What a collection precomputes at construction, so that a single-sample lookup on the host is a short loop. Describing
// and checking each feature on every call would take longer than reading its rows.
#pragma once

#include <embedbag/backend/footprint.hpp>
#include <embedbag/backend/host/definitions.hpp>
#include <embedbag/model/model_ref.hpp>
#include <embedbag/model/schema.hpp>
#include <embedbag/ops/lookup.hpp>
#include <embedbag/seam/one_sample.hpp>

#include <cstdint>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

class sample_plan {
 public:
  sample_plan() = default;

  /// The tables must be valid, and have the schema's shapes.
  EMBEDBAG_COLD sample_plan(const schema& described, const table_ref* tables) : width_(described.total_width()) {
    for (std::int64_t index = 0; index < described.table_count(); ++index) add_table(footprint::of(tables[index].rows));
    for (std::int64_t index = 0; index < described.feature_count(); ++index) {
      const feature_spec& spec = described.feature(index);
      const any_rows& rows = tables[described.table_of(index)].rows;
      if (spec.pooling.combines == combiner::none || rows.dim == 0) {
        features_.clear();
        return;
      }
      may_be_on_disk_ = may_be_on_disk_ || rows.request_pages != nullptr;
      takes_weights_ = takes_weights_ && !picks_a_row(spec.pooling.combines);
      has_padding_ = has_padding_ || spec.padding_id;
      if (index == 0 || spec.padding_id != features_.back().padding_id) padded_alike_.push_back({index, index});
      ++padded_alike_.back().end;
      features_.push_back({rows, spec.pooling, described.first_column(index), spec.max_length.value_or(any_length),
                           described.table_of(index), spec.padding_id});
    }
  }

  const sample_feature* features() const { return features_.data(); }

  /// Whether the arguments are exactly one sample, in valid arrays.
  bool takes(const bag_arrays& batch, const any_matrix& out) const {
    if (!is_one_row(out, width_) || features_.empty() || (batch.weighted && !takes_weights_)) return false;
    if (has_padding_ && batch.padded && !allows_padding(batch.padding_id)) return false;
    const address_range written = first_row_of(out);
    return is_one_sample(batch, std::ssize(features_), written) && !meets_a_table(written);
  }

  /// Starts the cache misses and disk reads of all the features, so that they overlap.
  void prefetch(const bag_arrays& batch) const {
    for (std::int64_t index = 0; table_bytes_ > host_tuning::cached_table_bytes && index < batch.count; ++index) {
      const row_slice rows = row_slice::of(features()[index].table);
      if (!stays_cached(rows, /*is_alone=*/false))
        prefetch_first_rows(rows, batch.ids, batch.positions(index, index + 1));
    }
    page_survey survey;
    for (std::int64_t index = 0; may_be_on_disk_ && index < batch.count; ++index) {
      const any_rows& rows = features()[index].table;
      if (rows.request_pages != nullptr) rows.request_pages(rows, batch, batch.positions(index, index + 1), survey);
    }
  }

  /// Returns false on bad input.
  bool pool(const sample_job& job, sample_pooler kernel) const {
    if (!has_padding_) return kernel(job, features());
    for (const range group : padded_alike_) {
      bag_arrays part = job.bags;
      part.first += group.begin;
      part.count = group.size();
      part.inherit_padding(features()[group.begin].padding_id);
      if (!kernel({job.set, job.pooler, part, job.results}, features() + group.begin)) return false;
    }
    return true;
  }

 private:
  bool allows_padding(std::int64_t id) const {
    for (const range group : padded_alike_) {
      if (features()[group.begin].padding_id.value_or(id) != id) return false;
    }
    return true;
  }

  void add_table(const footprint& rows) {
    if (rows.empty()) return;
    tables_.push_back({rows.address(), rows.end()});
    around_tables_ = {smaller(around_tables_.begin, rows.address()), larger(around_tables_.end, rows.end())};
    table_bytes_ += rows.end() - rows.address();
  }

  bool meets_a_table(address_range written) const {
    if (!written.meets(around_tables_)) return false;
    for (const address_range& table : tables_) {
      if (written.meets(table)) return true;
    }
    return false;
  }

  std::vector<sample_feature> features_;  // empty if any is unpooled or has no columns
  std::vector<range> padded_alike_;       // adjacent features that have the same padding id, or none
  std::vector<address_range> tables_;
  address_range around_tables_ = {~std::uint64_t{0}, 0};
  std::uint64_t table_bytes_ = 0;
  std::int64_t width_ = 0;
  bool has_padding_ = false;
  bool takes_weights_ = true;
  bool may_be_on_disk_ = false;
};

inline bool look_up_sample::run(backend::host& cpu, const sample_plan& plan, const sample_job& job,
                                sample_pooler kernel) {
  if (!plan.takes(job.bags, job.results)) return false;
  const trace_scope scope(cpu, "lookup");
  plan.prefetch(job.bags);
  return plan.pool(job, kernel);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
