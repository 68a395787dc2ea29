// What a dynamic_table's handle knows of its implementation, which is in engine/keys/.
#pragma once

#include <embedbag/core/any_buffer.hpp>
#include <embedbag/core/moved.hpp>
#include <embedbag/model/dynamic_options.hpp>
#include <embedbag/model/model_ref.hpp>
#include <embedbag/table/initializer.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A layout with no state, as an owner needs it.
struct owned_layout {
  std::int64_t (*row_size)(std::int64_t dim);
  int element_bytes;
  bool is_paged;
  void (*require_fits)(const initializer& values);

  template <row_layout Layout>
  static owned_layout of();
};

template <row_layout Layout>
struct find_owned_layout {
  static owned_layout run() {
    return {[](std::int64_t dim) -> std::int64_t { return Layout{}.row_size(dim); },
            sizeof(typename Layout::storage_type), paged_layout<Layout>,
            [](const initializer& values) { internals(values).require_fits<Layout>(); }};
  }
};

template <row_layout Layout>
owned_layout owned_layout::of() {
  return entry<find_owned_layout<Layout>>()();
}

/// The defaults are those of a table that has been moved from.
struct dynamic_facts {
  std::int64_t size = 0;
  std::int64_t capacity = 0;
  std::int64_t dim = 0;
  std::int64_t clock = 0;
  std::int64_t evicted_count = 0;
  std::int64_t index_bytes = 0;
};

/// Borrows what admission has counted, for a binding that saves tables in a form of its own.
struct admission_counts {
  std::uint32_t* counters;
  std::int64_t size;
  std::int64_t& deferrals;
};

class dynamic_state {
 public:
  initializer new_rows;

  virtual ~dynamic_state() = default;
  virtual dynamic_facts facts() const = 0;
  virtual const dynamic_options& options() const = 0;
  virtual dynamic_counters counters() const = 0;
  virtual any_rows default_row() const = 0;
  virtual admission_counts admission() = 0;
};

struct make_dynamic_state {
  static dynamic_state* run(std::int64_t capacity, std::int64_t dim, const owned_layout& layout,
                            const initializer& values, const dynamic_options& options, const any_allocator& allocator);
};

inline dynamic_state& required(const owned<dynamic_state>& state) {
  if (state.get() == nullptr) fail(moved_from("the dynamic table"));
  return *state.get();
}

struct dynamic_handle {
  static constexpr model_traits traits = {.may_have_keys = true};

  owned<dynamic_state> state = owned<dynamic_state>();

  model_ref ref() const { return {.sole = {.dynamic = &state}, .may_have_keys = true}; }
  dynamic_facts facts() const { return state.get() != nullptr ? state->facts() : dynamic_facts{}; }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
