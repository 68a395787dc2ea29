// Static and dynamic tables that are looked up and trained in one call.
#pragma once

#include <embedbag/model/collection_state.hpp>
#include <embedbag/model/dynamic_table.hpp>

#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// Owns a schema's tables. Dynamic tables start empty, and static ones zero-filled. All the features that read one
/// dynamic table count as a single batch for that table.
///
/// The class is move-only: copy it with copy_to(). Any number of threads may read it at once, but a write needs
/// exclusive access.
template <row_layout Layout, memory_space Space = memory::host>
class mixed_collection {
 public:
  using space_type = Space;
  using layout_type = Layout;
  using value_type = typename Layout::value_type;
  using dynamic_type = embedbag::dynamic_table<Layout, Space>;

  /// The constructors throw as those of schema and buffer do.
  EMBEDBAG_API EMBEDBAG_COLD explicit mixed_collection(embedbag::schema described, allocator_ref<Space> allocator = {})
      : internals_{std::move(described)}, dynamic_tables_(schema().tables().size()) {
    const auto handle_of = [](const void* first, std::int64_t index) {
      return &detail::internals(static_cast<dynamic_type&>(static_cast<slot*>(const_cast<void*>(first))[index])).state;
    };

    internals_.state = detail::owned(detail::entry<detail::own_tables>()(
        schema(), detail::owned_layout::of<Layout>(), /*align_rows=*/false, detail::any_allocator::of(allocator),
        {dynamic_tables_.data(), table_count(), handle_of}));
  }

  EMBEDBAG_API mixed_collection(std::vector<table_spec> tables, std::vector<feature_spec> features,
                                allocator_ref<Space> allocator = {})
      : mixed_collection(embedbag::schema(std::move(tables), std::move(features)), allocator) {}

  EMBEDBAG_API const embedbag::schema& schema() const { return internals_.described; }
  EMBEDBAG_API std::int64_t table_count() const { return schema().table_count(); }

  /// static_table() and dynamic_table() take a table's index or name. They throw errc::bad_argument if there is no such
  /// table, or if it is of the other kind.
  EMBEDBAG_API table_view<Layout, Space> static_table(std::int64_t index) & {
    return internals_.template static_table<Layout, Space>(index);
  }
  EMBEDBAG_API table_view<const Layout, Space> static_table(std::int64_t index) const& {
    return internals_.template static_table<const Layout, Space>(index);
  }
  EMBEDBAG_API auto static_table(std::string_view name) & { return static_table(schema().table_index(name)); }
  EMBEDBAG_API auto static_table(std::string_view name) const& { return static_table(schema().table_index(name)); }
  EMBEDBAG_NOT_ON_TEMPORARY(static_table);

  EMBEDBAG_API dynamic_type& dynamic_table(std::int64_t index) & { return *required_dynamic(*this, index); }
  EMBEDBAG_API const dynamic_type& dynamic_table(std::int64_t index) const& { return *required_dynamic(*this, index); }
  EMBEDBAG_API dynamic_type& dynamic_table(std::string_view name) & {
    return dynamic_table(schema().table_index(name));
  }
  EMBEDBAG_API const dynamic_type& dynamic_table(std::string_view name) const& {
    return dynamic_table(schema().table_index(name));
  }
  EMBEDBAG_NOT_ON_TEMPORARY(dynamic_table);

 private:
  friend detail::access;

  /// Stays empty for a static table.
  struct slot : dynamic_type {
    slot() = default;
  };

  template <class Self>
  EMBEDBAG_API static auto* required_dynamic(Self& self, std::int64_t index) {
    const table_spec& spec = self.schema().table(index);
    if (!spec.dynamic) detail::fail(errc::bad_argument, {"table \"", spec.name, "\" is static, not dynamic"});
    std::conditional_t<std::is_const_v<Self>, const dynamic_type, dynamic_type>& found =
        self.dynamic_tables_.data()[index];
    detail::require_as_described(detail::internals(found).state, spec);
    return &found;
  }

  detail::collection_handle<true> internals_;
  std::vector<slot> dynamic_tables_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI
