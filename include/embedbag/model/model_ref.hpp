// What a model is to the engine: tables, each with or without keys, and the features that read them. Every typed
// owner is a handle on such a description.
#pragma once

#include <embedbag/core/entry.hpp>
#include <embedbag/core/fault.hpp>
#include <embedbag/table/any_rows.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

class schema;

namespace EMBEDBAG_DETAIL {

class dynamic_state;
class sample_plan;
struct id_map;

/// The position of a shard's rows and columns in the whole table.
struct table_origin {
  std::int64_t first_row = 0;
  std::int64_t row_step = 1;
  std::int64_t first_column = 0;

  bool operator==(const table_origin&) const = default;
};

struct table_ref {
  any_rows rows = {};  // of a table that is not a dynamic_table
  /// A dynamic_table's handle, which its user can assign to.
  const owned<dynamic_state>* dynamic = nullptr;
  /// How a replica finds its rows.
  const id_map* served = nullptr;
};

struct model_ref {
  /// Null for one table, whose pooling comes with each call.
  const schema* described = nullptr;
  /// Null for one table, and for a model that has been moved from.
  const table_ref* tables = nullptr;
  table_ref sole = {};
  fault_site sole_site = {};
  bool may_have_keys = false;
  const sample_plan* plan = nullptr;
  /// These two are set if the tables are shards: where each lies, and the widths of this rank's outputs.
  const table_origin* origins = nullptr;
  const schema* outputs = nullptr;

  const table_ref& table(std::int64_t index) const { return tables != nullptr ? tables[index] : sole; }
};

/// What a handle's type says of its model.
struct model_traits {
  bool has_schema = false;
  bool may_have_keys = false;
  bool is_local = true;
};

template <class Model>
concept model_handle = requires(const Model& model) {
  { internals(model).ref() } -> std::same_as<model_ref>;
};

}  // namespace EMBEDBAG_DETAIL

/// A table, a dynamic table, a collection (local, mixed or sharded), or a view of one of these.
template <class Model>
concept model_like = table_like<Model> || detail::model_handle<std::remove_cvref_t<Model>>;

namespace EMBEDBAG_DETAIL {

template <class Model>
inline constexpr model_traits traits_of = {};

template <class Model>
  requires model_handle<std::remove_cvref_t<Model>>
inline constexpr model_traits traits_of<Model> = internals_of<Model>::traits;

template <class Model>
concept schema_model = model_like<Model> && traits_of<Model>.has_schema;

template <class Model>
concept local_model = model_like<Model> && traits_of<Model>.is_local;

template <class Model>
concept may_have_keys = model_like<Model> && traits_of<Model>.may_have_keys;

template <class Model>
concept has_table_views = requires(Model& model) {
  { model.table(std::int64_t{0}) } -> table_like;
};

/// A view may be const itself, and still write its rows.
template <class Model>
concept writable_model =
    writable_table<Model> ||
    (has_table_views<Model> && writable_table<decltype(std::declval<Model&>().table(std::int64_t{0}))>) ||
    (may_have_keys<Model> && !std::is_const_v<std::remove_reference_t<Model>>);

/// The result borrows the model.
template <model_like Model>
model_ref ref_of(Model& model) {
  if constexpr (table_like<Model>) {
    return {.sole = {any_rows::of(model)}};
  } else {
    return internals(model).ref();
  }
}

}  // namespace EMBEDBAG_DETAIL

}  // namespace embedbag::inline EMBEDBAG_ABI
