// A batch: an array of ids, split into bags.
#pragma once

#include <embedbag/core/access.hpp>
#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/array_view.hpp>
#include <embedbag/core/index_array.hpp>
#include <embedbag/core/status.hpp>

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

/// What to do with an id outside [0, rows) that is not the padding id.
enum class bad_id : std::uint8_t {
  error,  ///< fail the call with errc::bad_id
  skip,   ///< treat it as padding, and count it in the back end's skipped_bad_ids()
};

/// What a batch holds besides its ids and offsets.
template <memory_space Space = memory::host>
struct bag_options {
  /// One weight for each id. If absent, every weight is 1.
  std::optional<array_view<const float, Space>> weights = std::nullopt;
  /// An id that is not read, not counted and gets no gradient. It may be any value, such as -1.
  std::optional<std::int64_t> padding_id = std::nullopt;
  bad_id on_bad_id = bad_id::error;
  /// Allows unused ids after the last bag, as in an array of fixed size that a CUDA graph reads. Without it they are an
  /// error.
  bool has_spare_room = false;
};

namespace EMBEDBAG_DETAIL {

/// A batch as kernels see it. Nothing here has been checked.
struct bag_arrays {
  index_array ids;
  index_array offsets;
  const float* weights = nullptr;
  std::int64_t weight_count = 0;
  std::int64_t count = 0;
  std::int64_t first = 0;   // the index in `offsets` of the first bag
  std::int64_t length = 0;  // of every bag, if `fixed`
  std::int64_t padding_id = 0;
  bool fixed = false;
  bool weighted = false;
  bool padded = false;
  bad_id on_bad_id = bad_id::error;
  bool must_use_last_id = false;  // false if the last bag runs to the end anyway

  /// The position where `bag` starts and the previous bag ends. A missing last offset defaults to the id count.
  EMBEDBAG_INLINE std::int64_t start(std::int64_t bag) const {
    const std::int64_t index = first + bag;
    if (fixed) return index * length;
    return index < offsets.size ? offsets[index] : ids.size;
  }

  /// The positions of bags [first_bag, last_bag), clamped to the id array even if the offsets are bad.
  EMBEDBAG_INLINE range positions(std::int64_t first_bag, std::int64_t last_bag) const {
    const std::int64_t begin = clamped(start(first_bag), 0, ids.size);
    return {begin, clamped(start(last_bag), begin, ids.size)};
  }

  /// Whether these bags end the batch, and wrongly leave ids after them.
  EMBEDBAG_INLINE bool leaves_ids_over() const {
    return must_use_last_id && first + count + 1 == offsets.size && offsets[first + count] < ids.size;
  }

  EMBEDBAG_INLINE float weight(std::int64_t position) const { return weighted ? weights[position] : 1.0F; }
  EMBEDBAG_INLINE bool is_padding(std::int64_t id) const { return padded && id == padding_id; }

  /// Whether a call that succeeds has used every id of every bag.
  EMBEDBAG_INLINE bool skips_nothing() const { return !padded && on_bad_id == bad_id::error; }

  /// Takes a feature's padding id, unless the batch has one of its own.
  void inherit_padding(const std::optional<std::int64_t>& id) {
    if (!id || padded) return;
    padded = true;
    padding_id = *id;
  }

  /// Whether two batches can differ only in the values in their arrays.
  bool has_form_of(const bag_arrays& other) const {
    return ids.size == other.ids.size && offsets.size == other.offsets.size && weight_count == other.weight_count &&
           count == other.count && first == other.first && length == other.length && padding_id == other.padding_id &&
           fixed == other.fixed && weighted == other.weighted && padded == other.padded &&
           on_bad_id == other.on_bad_id && must_use_last_id == other.must_use_last_id;
  }
};

template <memory_space Space>
bag_arrays describe_bags(index_array ids, index_array offsets, std::int64_t count, const bag_options<Space>& options) {
  const auto weights = options.weights.value_or(array_view<const float, Space>());
  return {.ids = ids,
          .offsets = offsets,
          .weights = weights.data(),
          .weight_count = weights.size(),
          .count = count,
          .padding_id = options.padding_id.value_or(0),
          .weighted = options.weights.has_value(),
          .padded = options.padding_id.has_value(),
          .on_bad_id = options.on_bad_id,
          .must_use_last_id = !options.has_spare_room && (count == 0 || offsets.size != count)};
}

inline bag_arrays with_fixed_length(bag_arrays bags, std::int64_t length) {
  bags.fixed = true;
  bags.length = length;
  bags.count = length > 0 ? bags.ids.size / length : 0;
  return bags;
}

inline status check_array(const char* name, const void* data, std::int64_t size) {
  if (size < 0) return {errc::bad_shape, {name, " has a size of ", size}};
  if (size > 0 && data == nullptr) return {errc::bad_argument, {name, " is null, with a size of ", size}};
  return {};
}

/// Checks what can be checked without reading the arrays.
inline status check_bags(const bag_arrays& bags) {
  EMBEDBAG_TRY(check_array("ids", bags.ids.data, bags.ids.size));
  EMBEDBAG_TRY(check_array("offsets", bags.offsets.data, bags.offsets.size));
  if (bags.fixed && (bags.length <= 0 || bags.ids.size % bags.length != 0)) {
    return {errc::bad_offsets,
            {"the bag length is ", bags.length, ", but must be positive and divide the ", bags.ids.size, " ids"}};
  }
  if (bags.must_use_last_id && bags.count == 0 && bags.offsets.size == 0 && bags.ids.size > 0)
    return {errc::bad_offsets, {"there are ", bags.ids.size, " ids, but no bags"}};
  if (bags.weighted && bags.weight_count != bags.ids.size) {
    return {errc::bad_shape, {"weights has ", bags.weight_count, " values, but there are ", bags.ids.size, " ids"}};
  }
  return check_array("weights", bags.weights, bags.weight_count);
}

}  // namespace EMBEDBAG_DETAIL

/// A batch of bags. It borrows its arrays, which must outlive it. Construction never fails: operations validate it.
template <memory_space Space = memory::host>
class bags {
 public:
  using space_type = Space;

  bags() = default;

  /// Bag `b` holds the ids from `offsets[b]` up to, but not including, `offsets[b + 1]`. The last offset must be the id
  /// count.
  template <contiguous_array Ids, contiguous_array Offsets>
  EMBEDBAG_API bags(Ids&& ids, Offsets&& offsets, const std::type_identity_t<bag_options<Space>>& options = {})
      : internals_(detail::describe_bags(detail::indices_in<Space>(std::forward<Ids>(ids)),
                                         detail::indices_in<Space>(std::forward<Offsets>(offsets)),
                                         detail::larger(static_cast<std::int64_t>(std::size(offsets)) - 1, 0),
                                         options)) {}

  /// The number of bags.
  EMBEDBAG_API std::int64_t size() const { return internals_.count; }
  EMBEDBAG_API std::int64_t id_count() const { return internals_.ids.size; }

 private:
  friend detail::access;

  EMBEDBAG_API explicit bags(const detail::bag_arrays& arrays) : internals_(arrays) {}

  detail::bag_arrays internals_;
};

template <contiguous_array Ids, contiguous_array Offsets>
bags(Ids&&, Offsets&&, const bag_options<detail::space_of<Ids>>& = {}) -> bags<detail::space_of<Ids>>;

/// Makes a batch from offsets with no closing entry, as in PyTorch by default. The last bag runs to the end of `ids`.
template <contiguous_array Ids, contiguous_array Starts, memory_space Space = detail::space_of<Ids>>
EMBEDBAG_API bags<Space> bags_from_starts(Ids&& ids, Starts&& starts,
                                          const std::type_identity_t<bag_options<Space>>& options = {}) {
  const detail::index_array offsets = detail::indices_in<Space>(std::forward<Starts>(starts));
  return detail::access::make<bags<Space>>(
      detail::describe_bags(detail::indices_in<Space>(std::forward<Ids>(ids)), offsets, offsets.size, options));
}

/// Makes a batch in which every bag has `length` ids. `length` must be positive and divide the id count.
template <contiguous_array Ids, memory_space Space = detail::space_of<Ids>>
EMBEDBAG_API bags<Space> fixed_bags(Ids&& ids, std::int64_t length,
                                    const std::type_identity_t<bag_options<Space>>& options = {}) {
  const detail::index_array indices = detail::indices_in<Space>(std::forward<Ids>(ids));
  return detail::access::make<bags<Space>>(
      detail::with_fixed_length(detail::describe_bags(indices, {}, 0, options), length));
}

}  // namespace embedbag::inline EMBEDBAG_ABI
