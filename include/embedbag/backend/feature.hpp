// A feature is one batch looked up in one table, with the matrix that receives its results or holds their gradient. The
// rules for offsets, padding and bad ids are here, for every back end.
#pragma once

#include <embedbag/backend/any_matrix.hpp>
#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/bags.hpp>
#include <embedbag/core/fault.hpp>
#include <embedbag/pooling/of_features.hpp>
#include <embedbag/pooling/pooling.hpp>
#include <embedbag/table/any_rows.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A segment is the ids that make one result. An unpooled lookup has segments of one id or none, so kernels need no
/// special case for it.
enum class segment_form : std::uint8_t {
  per_bag,
  per_id,             // segment s is position s
  per_id_from_first,  // like per_id, but from the first bag's start: the other ids belong to other features
  per_slot,           // max_length segments for each bag, side by side in the bag's row
};

/// A placeholder for a row that is not read.
inline constexpr std::int64_t skipped = -1;
inline constexpr std::int64_t any_length = INT64_MAX;

/// Whether an id is in its table, and is not padding.
struct row_test {
  std::int64_t rows;
  std::int64_t padding_id;

  EMBEDBAG_INLINE bool operator()(std::int64_t id) const {
    // Without a branch, since padding may be anywhere.
    return (static_cast<int>(static_cast<std::uint64_t>(id) < static_cast<std::uint64_t>(rows)) &
            static_cast<int>(id != padding_id)) != 0;
  }
};

/// The totals over the positions whose ids pass `counts`, added in position order.
template <class Counts>
EMBEDBAG_INLINE bag_totals totals_of(const bag_arrays& bags, range span, const Counts& counts) {
  if (!bags.weighted) {
    std::int64_t counted = span.size();
    for (std::int64_t position = span.begin; !bags.skips_nothing() && position < span.end; ++position) {
      counted -= counts(bags.ids[position]) ? 0 : 1;
    }
    return unweighted_totals(counted);
  }
  bag_totals sums = {};
  for (std::int64_t position = span.begin; position < span.end; ++position) {
    if (counts(bags.ids[position])) add_weight(sums, bags.weights[position]);
  }
  return sums;
}

struct feature_base {
  bag_arrays bags;
  any_matrix matrix = {};
  std::int64_t rows = 0;
  std::int64_t dim = 0;
  std::int64_t segments = 0;
  std::int64_t max_length = any_length;
  fault_site site = {};
  /// Tables are stacked for sorting: row `r` is stacked row `first_stacked_row + r`. It is `skipped` for a table that
  /// gets no gradient.
  std::int64_t first_stacked_row = 0;
  /// The offsets of this feature's ids, segments and max or min winners among those of the whole call.
  std::int64_t first_position = 0;
  std::int64_t first_segment = 0;
  std::int64_t first_winner = 0;
  /// Which of the model's tables it reads.
  std::int32_t table_index = 0;
  segment_form form = segment_form::per_bag;
  /// True if it uses the same id array as the previous feature.
  bool shares_ids = false;
  /// True if row 0 is a dynamic table's default row, which missing keys read. That row gets no gradient.
  bool has_default_row = false;

  /// The position where `segment` starts and the previous segment ends. Not bounds-checked.
  EMBEDBAG_INLINE std::int64_t bound(std::int64_t segment) const {
    if (form == segment_form::per_bag) return bags.start(segment);
    if (form == segment_form::per_slot) {
      const std::int64_t bag = segment / max_length;
      const range ids = bags.positions(bag, smaller(bag + 1, bags.count));
      return smaller(ids.begin + segment % max_length, ids.end);
    }
    const range ids = bags.positions(0, bags.count);
    return clamped(form == segment_form::per_id ? segment : ids.begin + segment, ids.begin, ids.end);
  }

  /// A segment's positions, clamped to the id array even if the offsets are bad.
  EMBEDBAG_INLINE range positions(std::int64_t segment) const {
    const std::int64_t begin = clamped(bound(segment), 0, bags.ids.size);
    return {begin, clamped(bound(segment + 1), begin, bags.ids.size)};
  }

  /// The positions of this feature's ids among those of the whole call.
  EMBEDBAG_INLINE range extent() const {
    const range own = bags.positions(0, bags.count);
    return {first_position + own.begin, first_position + own.end};
  }

  /// The element of the matrix at which a segment's result starts.
  EMBEDBAG_INLINE std::int64_t result_offset(std::int64_t segment) const {
    if (form != segment_form::per_slot) return segment * matrix.stride;
    return segment / max_length * matrix.stride + segment % max_length * dim;
  }

  EMBEDBAG_INLINE row_test test_for_rows() const { return {rows, bags.padded ? bags.padding_id : skipped}; }
  EMBEDBAG_INLINE bool is_row(std::int64_t id) const { return test_for_rows()(id); }

  /// Reports or counts an id that is not a row, unless it is padding.
  EMBEDBAG_INLINE void reject(std::int64_t position, std::int64_t id, const fault_reporter& faults) const {
    if (bags.is_padding(id)) return;
    if (bags.on_bad_id == bad_id::skip) return faults.count_skipped(1);
    faults.report({fault_kind::bad_id, site, position, id, rows});
  }

  /// Reports bad offsets or a bad length for one bag, and then returns false. Bag 0 may be checked even in a batch with
  /// no bags, to validate its single offset.
  EMBEDBAG_INLINE bool check_bag(std::int64_t bag, const fault_reporter& faults) const {
    const std::int64_t begin = bags.start(bag);
    const std::int64_t end = bags.start(smaller(bag + 1, bags.count));
    // The previous bag reports a negative start too, and either report may win, so they must be the same.
    const std::int64_t least = begin < 0 && bag > 0 ? larger(bags.start(bag - 1), 0) : 0;
    if (!check_offset(bag, begin, least, faults) || !check_offset(bag + 1, end, begin, faults)) return false;
    if (bag + 1 >= bags.count && bags.leaves_ids_over()) {
      faults.report({fault_kind::ids_left_over, site, bags.offsets.size - 1, end, bags.ids.size});
      return false;
    }
    if (end - begin > max_length) {
      faults.report({fault_kind::bag_too_long, site, bag, end - begin, max_length});
      return false;
    }
    if (bag == 0 && form == segment_form::per_id_from_first && bags.positions(0, bags.count).size() != segments) {
      faults.report({fault_kind::output_rows, site, 0, segments, bags.positions(0, bags.count).size()});
      return false;
    }
    return true;
  }

  /// False if check_bag() is sure to pass.
  EMBEDBAG_INLINE bool bags_need_checking() const {
    return !bags.fixed || bags.length > max_length || form == segment_form::per_id_from_first;
  }

  EMBEDBAG_INLINE bag_totals totals(range span) const { return totals_of(bags, span, test_for_rows()); }

 private:
  EMBEDBAG_INLINE bool check_offset(std::int64_t index, std::int64_t offset, std::int64_t least,
                                    const fault_reporter& faults) const {
    if (offset >= least && offset <= bags.ids.size) return true;
    const bool below = offset < least;
    faults.report({below ? fault_kind::offset_below : fault_kind::offset_beyond, site, bags.first + index, offset,
                   below ? least : bags.ids.size});
    return false;
  }
};

/// Maps a row to the id that the user knows it by: its number, or in a dynamic table its key, `keys[row * stride]`.
struct row_names {
  const std::int64_t* keys = nullptr;
  std::int64_t stride = 0;

  EMBEDBAG_INLINE bool are_keys() const { return keys != nullptr; }
  EMBEDBAG_INLINE std::int64_t operator()(std::int64_t row) const { return are_keys() ? keys[row * stride] : row; }
};

/// A feature as the engine sees it.
struct any_feature : feature_base {
  any_rows table = {};
  embedbag::pooling::any pooling = {};
  const void* typed_pooling = nullptr;  // see call_pooling
  row_names names = {};                 // set with `first_stacked_row`
  /// For lookup_dot() and a weight gradient: where the scores go, by position, and whether they are left zero instead.
  float* scores = nullptr;
  bool wants_scores = false;
};

/// A matrix's rows, seen as a table's.
inline any_rows as_rows(const any_matrix& values) {
  return {values.data, values.rows, values.cols, values.stride, values.cols, static_cast<int>(values.element_bytes())};
}

using feature_list = array_view<any_feature>;

/// The feature of a call on one table. Nothing is checked.
inline any_feature sole_feature(const any_rows& rows, const bag_arrays& batch, const any_matrix& results,
                                const pooling::any& rule, const void* typed_rule = nullptr) {
  const bool unpooled = rule.combines == combiner::none;
  return {{.bags = batch,
           .matrix = results,
           .rows = rows.rows,
           .dim = rows.dim,
           .segments = unpooled ? batch.ids.size : batch.count,
           .form = unpooled ? segment_form::per_id : segment_form::per_bag},
          rows,
          rule,
          typed_rule};
}

/// Returns the index of the first feature whose ids end after the call's `position`, or the number of features.
template <class Features>
EMBEDBAG_INLINE std::int64_t first_feature_past(const Features& features, std::int64_t position) {
  return partition_point(std::int64_t{0}, features.size(),
                         [&](std::int64_t index) { return features[index].extent().end <= position; });
}

/// Stands in for the table of a feature whose rows are never read.
template <std::floating_point T>
struct no_table {
  using value_type = T;
};

/// A feature as a kernel sees it.
template <class Table, pooling_rule Pooling>
struct feature : feature_base {
  using value_type = typename Table::value_type;
  using table_type = Table;
  using pooling_type = Pooling;

  Table table;
  Pooling pooling;

  EMBEDBAG_INLINE value_type divisor(range span) const {
    return needs_divisor(pooling) ? divisor_of<value_type>(pooling, totals(span)) : value_type{1};
  }
};

template <class Table, pooling_rule Pooling>
auto typed_feature(const any_feature& plain) {
  const auto rule = typed_pooling(plain.pooling, plain.typed_pooling, static_cast<Pooling*>(nullptr));
  using typed = feature<Table, std::remove_const_t<decltype(rule)>>;
  if constexpr (table_like<Table>) {
    return typed{plain, view_as<const layout_of<Table>, typename Table::space_type>(plain.table), rule};
  } else {
    return typed{plain, {}, rule};
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
