// What the handle of any local collection knows of its implementation, which is in engine/collection.hpp.
#pragma once

#include <embedbag/backend/list.hpp>
#include <embedbag/model/dynamic_state.hpp>
#include <embedbag/model/schema.hpp>

#include <cstdint>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A version of a published model.
struct version_mark {
  std::uint64_t sequence = 0;  // zero for none
  std::int64_t number = 0;
  std::uint64_t id = 0;  // distinguishes versions with the same number from different forks of the trainer

  bool operator==(const version_mark&) const = default;
};

class collection_state {
 public:
  const table_ref* tables = nullptr;
  const sample_plan* plan = nullptr;

  virtual ~collection_state() = default;
};

/// Allocates the tables. `dynamic` has an empty handle for each table, or none if no table may be dynamic.
struct own_tables {
  static collection_state* run(const schema& described, const owned_layout& layout, bool align_rows,
                               const any_allocator& allocator, list_ref<owned<dynamic_state>*> dynamic);
};

struct borrow_tables {
  static collection_state* run(const schema& described, list_ref<any_rows> tables, bool must_be_apart);

  /// The result borrows the state of the views' layouts.
  template <table_like View>
  static owned<collection_state> of(const schema& described, const std::vector<View>& views, bool must_be_apart) {
    const auto rows_of = [](const void* first, std::int64_t index) {
      return any_rows::of(static_cast<const View*>(first)[index]);
    };
    return owned(entry<borrow_tables>()(described, {views.data(), std::ssize(views), rows_of}, must_be_apart));
  }
};

template <bool MayHaveKeys>
struct collection_handle {
  static constexpr model_traits traits = {.has_schema = true, .may_have_keys = MayHaveKeys};

  schema described;
  owned<collection_state> state = owned<collection_state>();

  model_ref ref() const {
    if (state.get() == nullptr) return {&described};
    return {.described = &described, .tables = state->tables, .may_have_keys = MayHaveKeys, .plan = state->plan};
  }

  template <class Layout, memory_space Space>
  table_view<Layout, Space> static_table(std::int64_t index) const {
    const table_spec& spec = described.table(index);
    if (spec.dynamic) fail(errc::bad_argument, {"table \"", spec.name, "\" is dynamic, not static"});
    return owner_view<Layout, Space>(state->tables[index].rows);
  }
};

/// Throws unless a mixed_collection's dynamic table is still one that its schema describes.
inline void require_as_described(const owned<dynamic_state>& table, const table_spec& spec) {
  // The user can assign another table to it, and kernels trust the schema's width.
  if (table.get() == nullptr || table->facts().dim == spec.dim) return;
  fail(errc::bad_shape, {"table \"", spec.name, "\" is ", table->facts().dim, " wide, but the schema says ", spec.dim});
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
