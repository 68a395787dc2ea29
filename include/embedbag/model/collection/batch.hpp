// The features that a schema makes of a call's batch and matrices.
#pragma once

#include <embedbag/engine/offsets.hpp>
#include <embedbag/engine/pass.hpp>
#include <embedbag/model/collection/jagged_lengths.hpp>
#include <embedbag/model/collection/schema.hpp>

#include <concepts>
#include <cstdint>
#include <iterator>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A given_batch. `Listed` is a pooling::of_features.
template <back_end Backend, collection_batch Batch, class Matrices, class Listed>
class schema_batch {
 public:
  schema_batch(const schema& described, const Batch& batch, const Matrices& matrices)
      : schema_(described), batch_(batch), matrices_(matrices) {}

  status check(call<Backend>& work, const char* name) {
    EMBEDBAG_TRY(prepare_bags(work));
    if constexpr (has_wide_matrix) {
      EMBEDBAG_TRY(check_matrix(name, any_matrix::of(matrices_.view()), bags_of(0).count, schema_.total_width()));
    } else if constexpr (has_matrices) {
      EMBEDBAG_TRY(check_count(name, std::size(matrices_), "matrices", count(), "features"));
    }
    for (std::int64_t index = 0; index < count(); ++index) {
      if (const status checked = check_feature(index, name); !checked.ok())
        return located(feature_site(schema_, index), checked);
    }
    return {};
  }

  std::int64_t count() const { return schema_.feature_count(); }

  feature_base describe(std::int64_t index) const {
    const feature_spec& spec = schema_.feature(index);
    const std::int64_t table = schema_.table_of(index);
    feature_base made = {.bags = bags_of(index),
                         .rows = schema_.table(table).rows,
                         .dim = schema_.table(table).dim,
                         .max_length = spec.max_length.value_or(any_length),
                         .site = feature_site(schema_, index),
                         .table_index = static_cast<std::int32_t>(table),
                         .shares_ids = is_jagged && index > 0};
    made.segments = made.bags.count;
    [[maybe_unused]] const bool unpooled = spec.pooling.combines == combiner::none;
    if constexpr (has_wide_matrix) {
      made.matrix = any_matrix::of(matrices_.view());
      made.matrix.cols = schema_.width(index);
      if (made.matrix.rows > 0) {
        made.matrix.data =
            static_cast<char*>(made.matrix.data) + schema_.first_column(index) * made.matrix.element_bytes();
      }
      if (unpooled) {
        made.form = segment_form::per_slot;
        made.segments *= made.max_length;
      }
    } else if constexpr (has_matrices) {
      made.matrix = any_matrix::of(std::data(matrices_)[index].view());
      if (unpooled) {
        // Only the offsets, which may be on a device, say how many of a jagged batch's ids are this feature's.
        made.form = is_jagged ? segment_form::per_id_from_first : segment_form::per_id;
        made.segments = is_jagged ? made.matrix.rows : made.bags.ids.size;
      }
    }
    return made;
  }

  auto pooling(std::int64_t index) const {
    return compiled_pooling<is_synchronous<Backend>>(schema_.feature(index).pooling, Listed{});
  }

  static constexpr bool has_matrices = !std::same_as<Matrices, no_matrices>;

 private:
  static constexpr bool is_jagged = jagged_batch<Batch>;
  static constexpr bool has_wide_matrix = matrix_like<Matrices>;

  status prepare_bags([[maybe_unused]] call<Backend>& work) {
    if constexpr (is_jagged) {
      require_reachable<Backend, Batch>();
      first_bags_ = internals(batch_);
      bag_arrays& all = first_bags_;
      EMBEDBAG_TRY(check_bags(all));
      if (all.count % count() != 0) {
        return {errc::bad_shape,
                {"the batch has ", all.count, " bags, which is not as many for each of the ", count(), " features"}};
      }
      if constexpr (!one_batch<Batch>) {
        const index_array lengths = internals(batch_).lengths;
        EMBEDBAG_TRY(check_array("lengths", lengths.data, all.count));
        auto* const offsets = work.template scratch<std::int64_t>(all.count + 1);
        EMBEDBAG_TRY(sum_lengths(work, lengths, all.ids.size, offsets));
        all.offsets = {offsets, all.count + 1};
      }
      all.count /= count();
    } else {
      require_reachable<Backend, typename Batch::value_type>();
      EMBEDBAG_TRY(check_count("the batch", std::size(batch_), "parts", count(), "features"));
      for (std::int64_t index = 0; index < count(); ++index) {
        EMBEDBAG_TRY(located(feature_site(schema_, index), check_bags(bags_of(index))));
      }
    }
    return {};
  }

  bag_arrays bags_of(std::int64_t feature) const {
    if constexpr (is_jagged) {
      bag_arrays part = first_bags_;
      part.first = feature * first_bags_.count;
      return part;
    } else {
      return internals(std::data(batch_)[feature]);
    }
  }

  status check_feature(std::int64_t index, [[maybe_unused]] const char* name) const {
    const feature_spec& spec = schema_.feature(index);
    EMBEDBAG_TRY(check_weights_allowed(bags_of(index), spec.pooling.combines));
    if constexpr (has_matrices && !is_synchronous<Backend>) EMBEDBAG_TRY(check_on_device(pooling(index)));
    if constexpr (has_wide_matrix) {
      if (spec.pooling.combines == combiner::none && !spec.max_length) {
        return {errc::bad_argument, {"it is unpooled, so it needs a max_length, or else a matrix for each feature"}};
      }
      if (bags_of(index).count == matrices_.rows()) return {};
      return {errc::bad_shape,
              {"it has ", bags_of(index).count, " bags, but ", name, " has ", matrices_.rows(), " rows"}};
    } else if constexpr (has_matrices) {
      const feature_base made = describe(index);
      return check_matrix(name, made.matrix, made.segments, made.dim);
    } else {
      return {};
    }
  }

  const schema& schema_;
  const Batch& batch_;
  const Matrices& matrices_;
  bag_arrays first_bags_;  // of a jagged batch: the first feature's
};

/// What the local models that have a schema share.
struct schema_kind : local_kind {
  static constexpr bool has_schema = true;

  template <class Model>
  static table_shape shape(const Model& model, std::int64_t table) {
    const table_spec& spec = model.schema().table(table);
    return {spec.rows, spec.dim, spec.frozen, spec.learning_rate, spec.dynamic.has_value()};
  }

  template <back_end Backend, class Model, collection_batch Batch, class Matrices, class Listed>
  static auto read_batch(const Model& model, const Batch& batch, const Matrices& matrices, Listed /*poolings*/) {
    return schema_batch<Backend, Batch, Matrices, Listed>(model.schema(), batch, matrices);
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
