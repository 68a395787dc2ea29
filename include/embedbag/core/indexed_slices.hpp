// A sparse gradient: some rows of a dense matrix, and their ids.
#pragma once

#include <embedbag/core/array_view.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/matrix.hpp>
#include <embedbag/core/memory.hpp>
#include <embedbag/core/moved.hpp>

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

  EMBEDBAG_API slices_view view() const { return *this; }
};

namespace EMBEDBAG_DETAIL {

template <std::floating_point T, memory_space Space>
struct slices_storage {
  allocator_ref<Space> allocator = {};
  buffer<std::int64_t, Space> ids = {};
  buffer<T, Space> values = {};
  buffer<std::int64_t, Space> count = {};
  moving_size<> capacity = 0;
  moving_size<> dim = 0;
  moving_size<> dense_rows = 0;

  /// Makes room for slices of a new shape, for a call that is about to fill them and set the count. It allocates only
  /// to grow.
  void reshape(std::int64_t new_capacity, std::int64_t new_dim, std::int64_t new_dense_rows) {
    if (count.size() == 0 || new_capacity > ids.size() || element_count(new_capacity, new_dim) > values.size()) {
      // The distinct ids of like batches differ a little in number, which should not cost another allocation.
      const std::int64_t room = larger(new_capacity, smaller(new_capacity + new_capacity / 8, new_dense_rows));
      *this = {allocator, uninitialized_buffer<std::int64_t, Space>(room, allocator),
               uninitialized_buffer<T, Space>(element_count(room, new_dim), allocator),
               buffer<std::int64_t, Space>(1, allocator)};
    }
    capacity = new_capacity;
    dim = new_dim;
    dense_rows = new_dense_rows;
  }
};

}  // namespace EMBEDBAG_DETAIL

/// Owned slices. Those that the library makes have ascending, distinct ids; a user's may repeat, and repeats add.
/// On a device the count stays there, so that no call waits for it: size(), ids() and values() do wait.
template <std::floating_point T, memory_space Space = memory::host>
class indexed_slices {
 public:
  using space_type = Space;
  using value_type = T;

  indexed_slices() = default;

  /// No slices yet; the storage will come from `allocator`.
  EMBEDBAG_API explicit indexed_slices(allocator_ref<Space> allocator) : internals_{allocator} {}

  /// `count` zeroed slices, to be filled through ids() and values().
  EMBEDBAG_API indexed_slices(std::int64_t count, std::int64_t dim, std::int64_t dense_rows,
                              allocator_ref<Space> allocator = {})
      : internals_{allocator,
                   buffer<std::int64_t, Space>(count, allocator),
                   buffer<T, Space>(detail::element_count(count, dim), allocator),
                   buffer<std::int64_t, Space>(1, allocator),
                   count,
                   dim,
                   dense_rows} {
    detail::copy_elements<Space, memory::host>(internals_.count.data(), &count, 1);
  }

  EMBEDBAG_API std::int64_t size() const {
    return internals_.count.size() > 0 ? detail::fetch<Space>(internals_.count.data()) : 0;
  }
  EMBEDBAG_API std::int64_t dim() const { return internals_.dim; }
  /// The rows of the table that this is the gradient of, or any_key.
  EMBEDBAG_API std::int64_t dense_rows() const { return internals_.dense_rows; }

  EMBEDBAG_API auto ids() & { return detail::span_in<std::int64_t, Space>(internals_.ids.data(), size()); }
  EMBEDBAG_API auto ids() const& { return detail::span_in<const std::int64_t, Space>(internals_.ids.data(), size()); }
  EMBEDBAG_NOT_ON_TEMPORARY(ids);

  EMBEDBAG_API matrix_view<T, Space> values() & { return {internals_.values.data(), size(), internals_.dim}; }
  EMBEDBAG_API matrix_view<const T, Space> values() const& {
    return {internals_.values.data(), size(), internals_.dim};
  }
  EMBEDBAG_NOT_ON_TEMPORARY(values);

  /// All the storage, with the count beside it. It does not wait.
  EMBEDBAG_API slices_view<T, Space> view() & {
    return {{internals_.ids.data(), internals_.capacity},
            {internals_.values.data(), internals_.capacity, internals_.dim},
            internals_.dense_rows,
            internals_.count.data()};
  }
  EMBEDBAG_API slices_view<const T, Space> view() const& {
    return {{internals_.ids.data(), internals_.capacity},
            {internals_.values.data(), internals_.capacity, internals_.dim},
            internals_.dense_rows,
            internals_.count.data()};
  }
  EMBEDBAG_NOT_ON_TEMPORARY(view);

 private:
  friend detail::access;

  detail::slices_storage<T, Space> internals_;
};

/// indexed_slices or a slices_view.
template <class Slices>
concept slices_like = requires(Slices& slices) { slices.view().dense_rows; };

}  // namespace embedbag::inline EMBEDBAG_ABI
