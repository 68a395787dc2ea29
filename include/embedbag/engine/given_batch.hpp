// Splits a call's batch and matrices into features.
#pragma once

#include <embedbag/engine/offsets.hpp>
#include <embedbag/engine/table_lookup.hpp>
#include <embedbag/engine/tables.hpp>

#include <concepts>
#include <cstdint>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// It borrows the arguments. check() must be called first, and validates everything that needs no array to be read.
class given_batch {
 public:
  const table_list tables;

  explicit given_batch(const batch_call& arguments)
      : tables(arguments.model),
        batch_(arguments.batch),
        matrices_(arguments.matrices),
        pooling_(arguments.pooling),
        schema_(arguments.model.outputs != nullptr ? arguments.model.outputs : arguments.model.described) {}

  /// `name` is that of the matrices.
  template <back_end Backend>
  status check(call<Backend>& work, const char* name) {
    if (schema_ == nullptr)
      return has_matrices() ? check_sole_feature(describe(0), pooling_, name) : check_inputs(describe(0));
    if (batch_.broadcast.size != 0)
      EMBEDBAG_TRY(count_broadcast(work.template host_scratch<std::int64_t>(count() + 1)));
    EMBEDBAG_TRY(batch_.jagged != nullptr ? split_jagged() : check_parts());
    if (batch_.lengths != nullptr) {
      const index_array lengths = {batch_.lengths->data, batch_.jagged->count, batch_.lengths->type};
      EMBEDBAG_TRY(check_array("lengths", lengths.data, lengths.size));
      first_bags_.offsets = {work.template scratch<std::int64_t>(lengths.size + 1), lengths.size + 1};
      EMBEDBAG_TRY(sum_lengths(work, lengths, first_bags_.ids.size, std::exchange(first_bags_.must_use_last_id, false),
                               first_bags_.offsets));
    }
    return check_matrices(name);
  }

  const kept_batch* kept() const { return batch_.kept; }
  bool has_matrices() const { return matrices_.form != matrix_form::none; }
  bool is_broadcast(std::int64_t feature) const { return broadcast_before(feature + 1) > broadcast_before(feature); }
  std::int64_t count() const { return schema_ != nullptr ? schema_->feature_count() : 1; }

  EMBEDBAG_APART any_feature describe(std::int64_t index) const {
    if (schema_ == nullptr)
      return sole_feature(tables[0].rows, *batch_.jagged, matrices_.wide, pooling_.rule, pooling_.typed);
    const feature_spec& spec = schema_->feature(index);
    const std::int64_t table = schema_->table_of(index);
    const dynamic_rows* const dynamic = tables.dynamic(table);
    any_feature made = {{.bags = bags_of(index),
                         .rows = schema_->table(table).rows,
                         .dim = schema_->table(table).dim,
                         .max_length = spec.max_length.value_or(any_length),
                         .site = feature_site(*schema_, index),
                         .table_index = static_cast<std::int32_t>(table),
                         .shares_ids = batch_.shares_ids && index > 0},
                        dynamic != nullptr ? dynamic->stored_rows() : tables.model.table(table).rows,
                        spec.pooling};
    made.segments = made.bags.count;
    const bool unpooled = spec.pooling.combines == combiner::none;
    if (matrices_.form == matrix_form::wide) {
      made.matrix = matrices_.wide;
      made.matrix.cols = schema_->width(index);
      if (made.matrix.rows > 0)
        made.matrix.data =
            static_cast<char*>(made.matrix.data) + schema_->first_column(index) * made.matrix.element_bytes();
      made.segments = made.matrix.rows = made.bags.count = smaller(made.bags.count, matrices_.wide.rows);
      if (unpooled) {
        made.form = segment_form::per_slot;
        made.segments *= made.max_length;
      }
    } else if (has_matrices()) {
      made.matrix = matrices_.each[index];
      if (unpooled) {
        // Only the offsets, which may be on a device, say how many of a jagged batch's ids are this feature's.
        made.form = batch_.shares_ids ? segment_form::per_id_from_first : segment_form::per_id;
        made.segments = batch_.shares_ids ? made.matrix.rows : made.bags.ids.size;
      }
    }
    return made;
  }

  /// The features, with no allocation.
  list_ref<any_feature> features() const {
    return {this, count(), [](const void* self, std::int64_t index) {
              return static_cast<const given_batch*>(self)->describe(index);
            }};
  }

  /// The features, in the call's scratch.
  template <back_end Backend>
  feature_list list(call<Backend>& work) const {
    return work.list(count(), [&](std::int64_t index) { return describe(index); });
  }

  /// Calls `check(feature)` for each feature, and returns the first failure, labelled with that feature.
  template <std::invocable<const any_feature&> Check>
  status check_each(const Check& check) const {
    for (std::int64_t index = 0; index < count(); ++index) {
      const any_feature feature = describe(index);
      if (const status checked = check(feature); !checked.ok()) return located(feature.site, checked);
    }
    return {};
  }

 private:
  std::int64_t broadcast_before(std::int64_t feature) const {
    return broadcast_before_ != nullptr ? broadcast_before_[feature] : 0;
  }

  status count_broadcast(std::int64_t* before) {
    const index_array& listed = batch_.broadcast;
    EMBEDBAG_TRY(check_array("the broadcast features", listed.data, listed.size));
    for (std::int64_t feature = 0; feature <= count(); ++feature) before[feature] = 0;
    for (std::int64_t item = 0; item < listed.size; ++item) {
      const std::int64_t feature = listed[item];
      if (feature < 0 || feature >= count())
        return {errc::bad_argument, {"there is no feature ", feature, " to broadcast: there are ", count()}, item};
      before[feature + 1] = 1;
    }
    for (std::int64_t feature = 0; feature < count(); ++feature) before[feature + 1] += before[feature];
    broadcast_before_ = before;
    return {};
  }

  /// Finds the number of bags that each feature has, unless it is broadcast.
  status split_jagged() {
    first_bags_ = *batch_.jagged;
    EMBEDBAG_TRY(check_bags(first_bags_));
    const std::int64_t bags = first_bags_.count;
    const std::int64_t once = broadcast_before(count());
    const std::int64_t samples = first_bags_.count = once < count() ? (bags - once) / (count() - once) : 0;
    if (samples >= 0 && once + samples * (count() - once) == bags) return {};
    if (once == 0)
      return {errc::bad_shape,
              {"the batch has ", bags, " bags, which is not a multiple of the ", count(), " features"}};
    return {errc::bad_shape,
            {"the batch has ", bags, " bags, which is not one for each of the ", once,
             " broadcast features and as many for each of the other ", count() - once}};
  }

  status check_parts() const {
    EMBEDBAG_TRY(check_count("the batch", batch_.parts.size(), "parts", count(), "features"));
    for (std::int64_t index = 0; index < count(); ++index)
      EMBEDBAG_TRY(located(feature_site(*schema_, index), check_bags(bags_of(index))));
    return {};
  }

  EMBEDBAG_APART bag_arrays bags_of(std::int64_t feature) const {
    bag_arrays part = batch_.jagged != nullptr ? first_bags_ : batch_.parts[feature];
    part.inherit_padding(schema_->feature(feature).padding_id);
    if (batch_.jagged == nullptr) return part;
    part.first = (feature - broadcast_before(feature)) * part.count + broadcast_before(feature);
    if (is_broadcast(feature)) part.count = 1;
    return part;
  }

  status check_matrices(const char* name) const {
    if (matrices_.form == matrix_form::wide) {
      const std::int64_t rows = batch_.broadcast.size > 0 ? matrices_.wide.rows : bags_of(0).count;
      EMBEDBAG_TRY(check_matrix(name, matrices_.wide, rows, schema_->total_width()));
    } else if (has_matrices()) {
      EMBEDBAG_TRY(check_count(name, matrices_.each.size(), "matrices", count(), "features"));
    }
    for (std::int64_t index = 0; index < count(); ++index) {
      if (const status checked = check_feature(index, name); !checked.ok())
        return located(feature_site(*schema_, index), checked);
    }
    return {};
  }

  status check_feature(std::int64_t index, const char* name) const {
    const feature_spec& spec = schema_->feature(index);
    const bag_arrays bags = bags_of(index);
    if (spec.padding_id && !bags.is_padding(*spec.padding_id))
      return {errc::bad_argument, {"its padding_id is ", *spec.padding_id, ", but the batch's is ", bags.padding_id}};
    EMBEDBAG_TRY(check_weights_allowed(bags, spec.pooling.combines));
    EMBEDBAG_TRY(pooling_.check(spec.pooling));
    if (!has_matrices()) return {};
    if (matrices_.form == matrix_form::per_feature) {
      const any_feature made = describe(index);
      return check_matrix(name, made.matrix, made.segments, made.dim);
    }
    if (spec.pooling.combines == combiner::none && !spec.max_length) {
      return {errc::bad_argument, {"it is unpooled, so it needs a max_length, or else a matrix for each feature"}};
    }
    if (bags.count == (is_broadcast(index) ? 1 : matrices_.wide.rows)) return {};
    if (is_broadcast(index)) return {errc::bad_shape, {"it is broadcast, so it must have one bag, not ", bags.count}};
    return {errc::bad_shape, {"it has ", bags.count, " bags, but ", name, " has ", matrices_.wide.rows, " rows"}};
  }

  const batch_ref& batch_;
  const matrices_ref& matrices_;
  const call_pooling& pooling_;
  const schema* schema_;
  bag_arrays first_bags_;                           // a jagged batch, with `count` set to the bags per feature
  const std::int64_t* broadcast_before_ = nullptr;  // by feature
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
