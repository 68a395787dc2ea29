// Many tables that are looked up and trained in one call: owned, or borrowed.
#pragma once

#include <embedbag/model/collection_state.hpp>
#include <embedbag/table/options.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// Borrows one table view for each table of a schema. A const Layout makes it read-only, and a layout::one_of lets the
/// tables have different layouts.
template <class Layout, memory_space Space = memory::host>
  requires row_layout<std::remove_const_t<Layout>>
class collection_view {
 public:
  using space_type = Space;
  using layout_type = std::remove_const_t<Layout>;
  using value_type = typename layout_type::value_type;

  /// Throws unless the views are valid and have the schema's shapes. Writable views must also not overlap.
  EMBEDBAG_API collection_view(embedbag::schema described, std::vector<table_view<Layout, Space>> tables)
      : tables_(std::move(tables)), internals_{std::move(described)} {
    internals_.state = detail::borrow_tables::of(schema(), tables_, /*must_be_apart=*/!std::is_const_v<Layout>);
  }

  EMBEDBAG_API collection_view(const collection_view& other) : collection_view(other.schema(), other.tables_) {}
  EMBEDBAG_API collection_view& operator=(const collection_view& other) { return *this = collection_view(other); }
  collection_view(collection_view&&) noexcept = default;
  collection_view& operator=(collection_view&&) noexcept = default;

  EMBEDBAG_API const embedbag::schema& schema() const { return internals_.described; }
  EMBEDBAG_API std::int64_t table_count() const { return schema().table_count(); }

  /// Throws errc::bad_argument if there is no such table.
  EMBEDBAG_API table_view<Layout, Space> table(std::int64_t index) const {
    schema().table(index);
    return tables_[static_cast<std::size_t>(index)];
  }
  EMBEDBAG_API table_view<Layout, Space> table(std::string_view name) const {
    return table(schema().table_index(name));
  }

 private:
  friend detail::access;

  std::vector<table_view<Layout, Space>> tables_;
  detail::collection_handle<false> internals_;
};

/// Owns a schema's tables, zero-filled, in one buffer. Each table starts on a cache line. The class is move-only: copy
/// it with copy_to(). Any number of threads may read it at once, but a write needs exclusive access.
template <row_layout Layout, memory_space Space = memory::host>
class collection {
  static_assert(std::is_empty_v<Layout>,
                "a collection cannot give a layout its state: own each table, and make a collection_view of them");

 public:
  using space_type = Space;
  using layout_type = Layout;
  using value_type = typename Layout::value_type;

  /// The constructors throw as those of schema and buffer do, and errc::bad_argument for a dynamic table.
  EMBEDBAG_API explicit collection(const embedbag::schema& described, allocator_ref<Space> allocator = {})
      : collection(described, table_options<Space>{.allocator = allocator}) {}

  EMBEDBAG_API collection(std::vector<table_spec> tables, std::vector<feature_spec> features,
                          allocator_ref<Space> allocator = {})
      : collection(embedbag::schema(std::move(tables), std::move(features)), allocator) {}

  /// The same, with table_options that apply to every table.
  template <detail::options_for<Space> Options = table_options<Space>>
  EMBEDBAG_API explicit collection(const embedbag::schema& described, const Options& options) : internals_{described} {
    internals_.state = detail::owned(
        detail::entry<detail::own_tables>()(described, detail::owned_layout::of<Layout>(), options.align_rows,
                                            detail::any_allocator::of(options.allocator), {}));
  }

  template <detail::options_for<Space> Options = table_options<Space>>
  EMBEDBAG_API collection(std::vector<table_spec> tables, std::vector<feature_spec> features, const Options& options)
      : collection(embedbag::schema(std::move(tables), std::move(features)), options) {}

  EMBEDBAG_API const embedbag::schema& schema() const { return internals_.described; }
  EMBEDBAG_API std::int64_t table_count() const { return schema().table_count(); }

  /// Throws errc::bad_argument if there is no such table.
  EMBEDBAG_API table_view<Layout, Space> table(std::int64_t index) & {
    return internals_.template static_table<Layout, Space>(index);
  }
  EMBEDBAG_API table_view<const Layout, Space> table(std::int64_t index) const& {
    return internals_.template static_table<const Layout, Space>(index);
  }
  EMBEDBAG_API table_view<Layout, Space> table(std::string_view name) & { return table(schema().table_index(name)); }
  EMBEDBAG_API table_view<const Layout, Space> table(std::string_view name) const& {
    return table(schema().table_index(name));
  }
  EMBEDBAG_NOT_ON_TEMPORARY(table);

 private:
  friend detail::access;

  detail::collection_handle<false> internals_;
};

/// A collection or a collection_view.
template <class Collection>
concept collection_like = requires(Collection& model, std::int64_t index) {
  { model.schema() } -> std::same_as<const schema&>;
  { model.table(index) } -> table_like;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
