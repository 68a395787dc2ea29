// A table whose ids are any 64-bit keys: an index from keys to rows, in front of ordinary rows.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/model/dynamic_state.hpp>
#include <embedbag/model/type_checks.hpp>

#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

template <back_end Backend>
struct reserve_keys {
  static void run(Backend& backend, const model_ref& table, std::int64_t keys);
};

}  // namespace EMBEDBAG_DETAIL

/// Owns a row of `dim` values for each of up to `capacity` keys, and grows as keys are inserted. The class is
/// move-only: copy it with copy_to(). Any number of threads may read it at once, but a call that takes it as non-const
/// needs exclusive access.
template <row_layout Layout, memory_space Space = memory::host>
class dynamic_table {
  static_assert(std::is_empty_v<Layout> && !paged_layout<Layout>, "a dynamic table owns rows of one plain layout");

 public:
  using space_type = Space;
  using layout_type = Layout;
  using value_type = typename Layout::value_type;

  /// A new key's row depends only on the initializer `values` and the key. Throws errc::bad_argument if a numeric
  /// argument or option is out of range.
  EMBEDBAG_API dynamic_table(std::int64_t capacity, std::int64_t dim, const embedbag::initializer& values = {},
                             const dynamic_options& options = {}, allocator_ref<Space> allocator = {})
      : internals_{detail::owned(
            detail::entry<detail::make_dynamic_state>()(capacity, dim, detail::owned_layout::of<Layout>(), values,
                                                        options, detail::any_allocator::of(allocator)))} {}

  /// The number of keys.
  EMBEDBAG_API std::int64_t size() const { return internals_.facts().size; }
  EMBEDBAG_API std::int64_t capacity() const { return internals_.facts().capacity; }
  EMBEDBAG_API std::int64_t dim() const { return internals_.facts().dim; }
  EMBEDBAG_API const embedbag::initializer& initializer() const { return detail::required(internals_.state).new_rows; }
  EMBEDBAG_API const dynamic_options& options() const { return detail::required(internals_.state).options(); }
  /// The number of calls so far that could insert. Eviction uses it as its clock.
  EMBEDBAG_API std::int64_t clock() const { return internals_.facts().clock; }
  /// The number of evicted entries that are waiting for take_evicted().
  EMBEDBAG_API std::int64_t evicted_count() const { return internals_.facts().evicted_count; }

  /// The bytes used to map keys to rows and back, and to hold the keys' usage.
  EMBEDBAG_API std::int64_t index_bytes() const { return internals_.facts().index_bytes; }

  /// Returns the table's counters. It waits for the device.
  EMBEDBAG_API dynamic_counters counters() const {
    return internals_.state.get() != nullptr ? internals_.state->counters() : dynamic_counters{};
  }

  /// The row that a missing key reads under missing_key::default_row. It starts as zeros, and optimizers never update
  /// it. The view is invalidated when the table grows, and by shrink_to_fit().
  EMBEDBAG_API table_view<Layout, Space> default_row() & {
    return detail::view_as<Layout, Space>(detail::required(internals_.state).default_row());
  }
  EMBEDBAG_API table_view<const Layout, Space> default_row() const& {
    return detail::view_as<const Layout, Space>(detail::required(internals_.state).default_row());
  }
  EMBEDBAG_NOT_ON_TEMPORARY(default_row);

  /// Allocates room for `keys` keys now, so that later calls need not grow the table. Throws errc::too_large if that
  /// exceeds the capacity.
  template <back_end Backend>
  EMBEDBAG_API void reserve(Backend& backend, std::int64_t keys) {
    detail::require_reachable<Backend, dynamic_table>();
    detail::entry<detail::reserve_keys<Backend>>()(backend, internals_.ref(), keys);
  }

 protected:
  /// As if moved from.
  dynamic_table() = default;

 private:
  friend detail::access;

  detail::dynamic_handle internals_;
};
}  // namespace embedbag::inline EMBEDBAG_ABI
