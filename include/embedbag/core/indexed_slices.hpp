// A sparse gradient: some rows of a dense matrix, and their ids.
#pragma once

#include <embedbag/core/array_view.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/matrix.hpp>
#include <embedbag/core/memory.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

/// The dense_rows of a dynamic table's slices, whose ids are its keys.
inline constexpr std::int64_t any_key = INT64_MAX;

/// Borrowed slices: row i of `values` belongs to row ids[i] of a matrix of `dense_rows`. T may be const.
template <class T, memory_space Space = memory::host>
  requires std::floating_point<T>
struct slices_view {
  using space_type = Space;
  using value_type = std::remove_const_t<T>;
  using id_type = std::conditional_t<std::is_const_v<T>, const std::int64_t, std::int64_t>;

  array_view<id_type, Space> ids = {};
  matrix_view<T, Space> values = {};
  std::int64_t dense_rows = 0;
  /// How many of the slices are in use, in `Space`; null means all. A call that fills the view needs it.
  id_type* count = nullptr;

  slices_view view() const { return *this; }
};

/// Owned slices. Those that the library makes have ascending, distinct ids; a user's may repeat, and repeats add.
/// On a device the count stays there, so that no call waits for it: size(), ids() and values() do wait.
template <std::floating_point T, memory_space Space = memory::host>
class indexed_slices {
 public:
  using space_type = Space;
  using value_type = T;

  indexed_slices() = default;

  /// No slices yet; the storage will come from `allocator`.
  explicit indexed_slices(allocator_ref<Space> allocator) : allocator_(allocator) {}

  /// `count` zeroed slices, to be filled through ids() and values().
  indexed_slices(std::int64_t count, std::int64_t dim, std::int64_t dense_rows, allocator_ref<Space> allocator = {})
      : allocator_(allocator),
        ids_(count, allocator),
        values_(detail::element_count(count, dim), allocator),
        count_(1, allocator),
        capacity_(count),
        dim_(dim),
        dense_rows_(dense_rows) {
    detail::copy_elements<Space, memory::host>(count_.data(), &count, 1);
  }

  std::int64_t size() const { return count_.size() > 0 ? detail::fetch<Space>(count_.data()) : 0; }
  std::int64_t dim() const { return dim_; }
  /// The rows of the table that this is the gradient of, or any_key.
  std::int64_t dense_rows() const { return dense_rows_; }

  auto ids() & { return detail::span_in<std::int64_t, Space>(ids_.data(), size()); }
  auto ids() const& { return detail::span_in<const std::int64_t, Space>(ids_.data(), size()); }
  EMBEDBAG_NOT_ON_TEMPORARY(ids);

  matrix_view<T, Space> values() & { return {values_.data(), size(), dim_}; }
  matrix_view<const T, Space> values() const& { return {values_.data(), size(), dim_}; }
  EMBEDBAG_NOT_ON_TEMPORARY(values);

  /// All the storage, with the count beside it. It does not wait.
  slices_view<T, Space> view() & {
    return {{ids_.data(), capacity_}, {values_.data(), capacity_, dim_}, dense_rows_, count_.data()};
  }
  slices_view<const T, Space> view() const& {
    return {{ids_.data(), capacity_}, {values_.data(), capacity_, dim_}, dense_rows_, count_.data()};
  }
  EMBEDBAG_NOT_ON_TEMPORARY(view);

  // The rest is for the library.

  /// Makes room for `capacity` slices of a new shape, for a call that is about to fill them and set the count.
  /// It allocates only to grow.
  void prepare(std::int64_t capacity, std::int64_t dim, std::int64_t dense_rows) {
    if (count_.size() == 0 || capacity > ids_.size() || detail::element_count(capacity, dim) > values_.size()) {
      // The distinct ids of like batches differ a little in number, which should not cost another allocation.
      const std::int64_t room = detail::larger(capacity, detail::smaller(capacity + capacity / 8, dense_rows));
      indexed_slices grown(allocator_);
      grown.ids_ = {detail::uninitialized{}, room, allocator_};
      grown.values_ = {detail::uninitialized{}, detail::element_count(room, dim), allocator_};
      grown.count_ = buffer<std::int64_t, Space>(1, allocator_);
      *this = std::move(grown);
    }
    capacity_ = capacity;
    dim_ = dim;
    dense_rows_ = dense_rows;
  }

 private:
  allocator_ref<Space> allocator_;
  buffer<std::int64_t, Space> ids_;
  buffer<T, Space> values_;
  buffer<std::int64_t, Space> count_;
  std::int64_t capacity_ = 0;
  std::int64_t dim_ = 0;
  std::int64_t dense_rows_ = 0;
};

/// indexed_slices or a slices_view.
template <class Slices>
concept slices_like = requires(Slices& slices) { slices.view().dense_rows; };

}  // namespace embedbag::inline EMBEDBAG_ABI
