// What a collection's calls take, and the features that they make of it.
#pragma once

#include <embedbag/core/bags.hpp>
#include <embedbag/engine/checks.hpp>
#include <embedbag/engine/offsets.hpp>
#include <embedbag/model/collection/collection.hpp>

#include <concepts>
#include <cstdint>
#include <iterator>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

struct length_arrays : bag_arrays {
  index_array lengths;
};

}  // namespace detail

/// A feature-major batch given by the length of each bag, as TorchRec has it. It borrows its arrays. A call makes the
/// offsets in its back end's scratch.
template <memory_space Space = memory::host>
class jagged_lengths {
 public:
  using space_type = Space;

  template <contiguous_array Ids, contiguous_array Lengths>
  jagged_lengths(Ids&& ids, Lengths&& lengths, const std::type_identity_t<bag_options<Space>>& options = {})
      : internals_{
            detail::describe_bags(detail::indices_in<Space>(std::forward<Ids>(ids)), {}, std::ssize(lengths), options),
            detail::indices_in<Space>(std::forward<Lengths>(lengths))} {}

  /// The number of bags, of all features.
  std::int64_t size() const { return internals_.count; }
  std::int64_t id_count() const { return internals_.ids.size; }

 private:
  friend detail::access;

  detail::length_arrays internals_;
};

template <contiguous_array Ids, contiguous_array Lengths>
jagged_lengths(Ids&&, Lengths&&, const bag_options<detail::space_of<Ids>>& = {})
    -> jagged_lengths<detail::space_of<Ids>>;

/// One batch for all F features, in which bag f B + b is sample b of feature f: `bags`, or jagged_lengths.
template <class Batch>
concept jagged_batch = requires(const Batch& batch) {
  { detail::internals(batch) } -> std::convertible_to<const detail::bag_arrays&>;
};

/// A jagged batch, or an array with one `bags` for each feature.
template <class Batch>
concept collection_batch = jagged_batch<Batch> || requires(const Batch& batch) {
  { *std::data(batch) } -> std::convertible_to<const bags<typename Batch::value_type::space_type>&>;
};

/// One matrix of schema().total_width() columns, or an array with one matrix or matrix_view for each feature.
template <class Matrices>
concept collection_matrices = matrix_like<Matrices> || matrix_like<detail::element_of<Matrices>>;

namespace detail {

template <collection_matrices Matrices>
auto* first_matrix(Matrices& matrices) {
  if constexpr (matrix_like<Matrices>) {
    return &matrices;
  } else {
    return std::data(matrices);
  }
}

template <collection_matrices Matrices>
using matrix_in = std::remove_pointer_t<decltype(first_matrix(std::declval<Matrices&>()))>;

template <std::integral Count>
status check_count(const char* name, Count given, const char* unit, std::int64_t needed, const char* of) {
  if (std::cmp_equal(given, needed)) return {};
  return {errc::bad_shape, {name, " has ", given, " ", unit, ", but there are ", needed, " ", of}};
}

/// Each feature's bags, whichever way they were given.
template <collection_batch Batch>
class feature_batches {
 public:
  static constexpr bool jagged = jagged_batch<Batch>;

  explicit feature_batches(const Batch& batch) : batch_(batch) {}

  /// Checks what can be checked without reading the arrays. It must come before the rest.
  template <back_end Backend>
  status prepare([[maybe_unused]] call<Backend>& work, const schema& described) {
    if constexpr (jagged) {
      require_reachable<Backend, Batch>();
      all_ = internals(batch_);
      EMBEDBAG_TRY(check_bags(all_));
      if (all_.count % described.feature_count() != 0) {
        return {errc::bad_shape,
                {"the batch has ", all_.count, " bags, which is not as many for each of the ",
                 described.feature_count(), " features"}};
      }
      if constexpr (requires { internals(batch_).lengths; }) {
        EMBEDBAG_TRY(check_array("lengths", internals(batch_).lengths.data, all_.count));
        auto* const offsets = work.template scratch<std::int64_t>(all_.count + 1);
        EMBEDBAG_TRY(sum_lengths(work, internals(batch_).lengths, all_.ids.size, offsets));
        all_.offsets = {offsets, all_.count + 1};
      }
      all_.count /= described.feature_count();
    } else {
      require_reachable<Backend, typename Batch::value_type>();
      EMBEDBAG_TRY(check_count("the batch", std::size(batch_), "parts", described.feature_count(), "features"));
      for (std::int64_t index = 0; index < described.feature_count(); ++index) {
        if (const status checked = check_bags((*this)[index]); !checked.ok())
          return located(described.feature_site(index), checked);
      }
    }
    return {};
  }

  bag_arrays operator[](std::int64_t feature) const {
    if constexpr (jagged) {
      bag_arrays part = all_;
      part.first = feature * all_.count;
      return part;
    } else {
      return internals(std::data(batch_)[feature]);
    }
  }

 private:
  const Batch& batch_;
  bag_arrays all_;
};

/// For a call that has neither output nor gradient.
struct no_matrices {};

/// A feature's bags and its part of the matrices, in a table of the schema's shape. Nothing is checked.
template <class Batches, class Matrices>
feature_base describe_feature(const schema& described, std::int64_t index, const Batches& batches,
                              [[maybe_unused]] const Matrices& matrices) {
  const feature_spec& spec = described.feature(index);
  const stacked_table keys = described.stacked_table_of(described.table_of(index));
  feature_base made = {.bags = batches[index],
                       .rows = keys.rows,
                       .dim = keys.dim,
                       .max_length = spec.max_length.value_or(any_length),
                       .site = described.feature_site(index),
                       .first_stacked_row = described.table(keys.site.index).frozen ? skipped : keys.first_stacked_row,
                       .shares_ids = Batches::jagged && index > 0};
  made.segments = made.bags.count;
  const bool unpooled = spec.pooling.combines == combiner::none;
  if constexpr (matrix_like<Matrices>) {
    made.matrix = any_matrix::of(matrices.view());
    made.matrix.cols = described.width(index);
    if (made.matrix.rows > 0) {
      made.matrix.data =
          static_cast<char*>(made.matrix.data) + described.first_column(index) * made.matrix.element_bytes();
    }
    if (unpooled) {
      made.form = segment_form::per_slot;
      made.segments *= made.max_length;
    }
  } else if constexpr (!std::same_as<Matrices, no_matrices>) {
    made.matrix = any_matrix::of(std::data(matrices)[index].view());
    if (unpooled) {
      // Only the offsets, which may be on a device, say how many of a jagged batch's ids are this feature's.
      made.form = Batches::jagged ? segment_form::per_id_from_first : segment_form::per_id;
      made.segments = Batches::jagged ? made.matrix.rows : made.bags.ids.size;
    }
  }
  return made;
}

template <class Batches, class Matrices>
status check_feature(const schema& described, std::int64_t index, const Batches& batches,
                     [[maybe_unused]] const char* name, [[maybe_unused]] const Matrices& matrices) {
  const feature_spec& spec = described.feature(index);
  EMBEDBAG_TRY(check_weights_allowed(batches[index], spec.pooling.combines));
  if constexpr (matrix_like<Matrices>) {
    if (spec.pooling.combines == combiner::none && !spec.max_length) {
      return {errc::bad_argument, {"it is unpooled, so it needs a max_length, or else a matrix for each feature"}};
    }
    if (batches[index].count == matrices.rows()) return {};
    return {errc::bad_shape, {"it has ", batches[index].count, " bags, but ", name, " has ", matrices.rows(), " rows"}};
  } else if constexpr (!std::same_as<Matrices, no_matrices>) {
    const feature_base made = describe_feature(described, index, batches, matrices);
    return check_matrix(name, made.matrix, made.segments, made.dim);
  } else {
    return {};
  }
}

/// Prepares the batches, and checks their shapes and those of the matrices against a schema.
template <back_end Backend, class Batches, class Matrices>
status check_features(call<Backend>& work, const schema& described, Batches& batches, const char* name,
                      const Matrices& matrices) {
  EMBEDBAG_TRY(batches.prepare(work, described));
  if constexpr (matrix_like<Matrices>) {
    EMBEDBAG_TRY(check_matrix(name, any_matrix::of(matrices.view()), batches[0].count, described.total_width()));
  } else if constexpr (!std::same_as<Matrices, no_matrices>) {
    EMBEDBAG_TRY(check_count(name, std::size(matrices), "matrices", described.feature_count(), "features"));
  }
  for (std::int64_t index = 0; index < described.feature_count(); ++index) {
    const status checked = check_feature(described, index, batches, name, matrices);
    if (!checked.ok()) return located(described.feature_site(index), checked);
  }
  return {};
}

/// The lazy_list of a collection's features. It borrows all its arguments.
template <back_end Backend, collection_like Collection, class Batches, class Matrices>
auto features_of(const Collection& model, const Batches& batches, const Matrices& matrices) {
  return lazy_list{model.schema().feature_count(), [&](std::int64_t index) {
                     const schema& described = model.schema();
                     auto rows = readable<Backend>(model.table(described.table_of(index)));
                     return feature<decltype(rows), pooling::any>{describe_feature(described, index, batches, matrices),
                                                                  rows, described.feature(index).pooling};
                   }};
}

/// The lazy_list of a schema's stacked_table.
inline auto stacked_table_of(const schema& described) {
  return lazy_list{described.table_count(), [&](std::int64_t index) { return described.stacked_table_of(index); }};
}

}  // namespace detail
}  // namespace embedbag::inline EMBEDBAG_ABI
