// A table whose ids are any 64-bit keys: an index from keys to rows, in front of ordinary rows.
#pragma once

#include <embedbag/backend/table_view.hpp>
#include <embedbag/engine/initialize.hpp>
#include <embedbag/engine/optimizer.hpp>
#include <embedbag/model/dynamic/key_store.hpp>
#include <embedbag/model/dynamic/options.hpp>
#include <embedbag/model/table/table.hpp>

#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

/// Owns a row of `dim` values for each of up to `capacity` keys, and grows with them. It moves; copy_to copies it.
/// Any number of threads may read it at once; a call that takes it as non-const needs it to itself.
template <row_layout Layout, memory_space Space = memory::host>
class dynamic_table {
  static_assert(std::is_empty_v<Layout> && !paged_layout<Layout>, "a dynamic table owns rows of one plain layout");

 public:
  using space_type = Space;
  using layout_type = Layout;
  using value_type = typename Layout::value_type;

  /// A new key's row comes from `values` and the key alone. Throws errc::bad_argument if a number is out of range.
  dynamic_table(std::int64_t capacity, std::int64_t dim, const embedbag::initializer& values = {},
                const dynamic_options& options = {}, allocator_ref<Space> allocator = {})
      : store_(capacity, options, allocator),
        elements_(detail::element_count(1, dim < 0 ? dim : Layout{}.row_size(detail::checked_dim(dim))), allocator),
        dim_(dim),
        initializer_(values) {}

  /// The number of keys.
  std::int64_t size() const { return store_.size(); }
  std::int64_t capacity() const { return store_.capacity(); }
  std::int64_t dim() const { return dim_; }
  const embedbag::initializer& initializer() const { return initializer_; }
  const dynamic_options& options() const { return store_.options; }
  /// The time by which usage is told: the number of calls that could insert.
  std::int64_t clock() const { return store_.clock; }
  /// The memory that maps keys to rows and back, and tells their usage.
  std::int64_t index_bytes() const { return store_.bytes(); }

  /// It waits for the device.
  dynamic_counters counters() const {
    dynamic_counters totals = store_.counters;
    const std::uint64_t* const misses = store_.misses.data();
    totals.misses =
        static_cast<std::int64_t>(host_readable<Space> ? detail::load_shared(*misses) : detail::fetch<Space>(misses));
    return totals;
  }

  /// The one row that stands for a missing key under missing_key::default_row. It starts as zeros, and no optimizer
  /// moves it. The view lasts until the table grows.
  table_view<Layout, Space> default_row() & { return {elements_.data(), 1, dim_}; }
  table_view<const Layout, Space> default_row() const& { return {elements_.data(), 1, dim_}; }
  EMBEDBAG_NOT_ON_TEMPORARY(default_row);

  /// Makes room for so many keys at once, which spares the copies of growing to them. Throws errc::too_large if they
  /// are more than the capacity.
  template <back_end Backend>
  void reserve(Backend& backend, std::int64_t keys) {
    detail::require_reachable<Backend, dynamic_table>();
    if (keys < 0 || keys > capacity()) {
      detail::fail(keys < 0 ? errc::bad_argument : errc::too_large,
                   {"cannot reserve ", keys, " keys: the capacity is ", capacity()});
    }
    if (keys > room_) {
      const std::int64_t grown = detail::clamped(room_ + room_ / 2 + 16, keys, capacity());
      const std::int64_t width = Layout{}.row_size(dim_);
      detail::lengthen(backend, elements_, store_.rows().size * width, detail::element_count(grown + 1, width),
                       store_.allocator());
      room_ = grown;
    }
    store_.reserve(backend, keys);
  }

  // The rest is for the library.

  detail::key_store<Space>& store() { return store_; }
  const detail::key_store<Space>& store() const { return store_; }
  table_view<Layout, Space> stored_rows() { return {elements_.data(), store_.rows().size, dim_}; }
  table_view<const Layout, Space> stored_rows() const { return {elements_.data(), store_.rows().size, dim_}; }
  /// What stored_rows() can come to before the next growth.
  std::int64_t allocated_rows() const { return room_ + 1; }

  template <back_end Backend>
  void prepare(detail::call<Backend>& work, detail::key_change& change) {
    reserve(work.backend, store_.size_after(change));
    store_.prepare(work, change);
  }

  template <memory_space From>
  void copy_from(const dynamic_table<Layout, From>& other) {
    store_.copy_from(other.store_);
    detail::copy_array(elements_, other.elements_);
    room_ = other.room_;
    dim_ = other.dim_;
    initializer_ = other.initializer_;
  }

  static std::int64_t table_count() { return 1; }

  detail::table_shape table_shape(std::int64_t /*index*/) const {
    detail::require_trainable<Layout>();
    return {.rows = capacity(), .dim = dim_, .dynamic = true};
  }

 private:
  template <row_layout, memory_space>
  friend class dynamic_table;

  detail::key_store<Space> store_;
  buffer<typename Layout::storage_type, Space> elements_;
  std::int64_t room_ = 0;
  std::int64_t dim_;
  embedbag::initializer initializer_;
};

namespace detail {

/// One of the tables of a call. `Table` is a dynamic_table, perhaps const.
template <class Table>
struct table_part {
  using layout = std::conditional_t<std::is_const_v<Table>, const layout_of<Table>, layout_of<Table>>;

  Table* dynamic;  // or null for a static table
  table_view<layout, typename Table::space_type> rows;
  fault_site site = {};
  bool frozen = false;

  bool takes_keys() const { return dynamic != nullptr && !frozen; }
};

/// The lazy_list of a lone table's table_part.
template <class Table>
auto sole_part(Table& table) {
  return lazy_list{just_one{},
                   [&table](std::int64_t /*index*/) { return table_part<Table>{&table, table.stored_rows()}; }};
}

}  // namespace detail
}  // namespace embedbag::inline EMBEDBAG_ABI
