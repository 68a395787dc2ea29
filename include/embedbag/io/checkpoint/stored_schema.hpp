// Stores a collection's schema in a file's metadata, reads it back, and views the file's tables in place.
#pragma once

#include <embedbag/io/checkpoint/fields.hpp>
#include <embedbag/layout/shipped.hpp>
#include <embedbag/model/collection.hpp>
#include <embedbag/pooling/rules.hpp>

#include <concepts>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

inline constexpr const char* feature_count_field = "embedbag.schema.features";

inline std::string schema_field(const char* count_field, std::int64_t index, const char* field) {
  return std::string(count_field) + '.' + std::to_string(index) + '.' + field;
}

/// Calls function(field, number) for the capacity, each option and each initializer parameter of a dynamic table.
template <class Spec, class Function>
void for_each_dynamic_number(Spec& spec, const Function& function) {
  function("capacity", spec.rows);
  function("on_full", spec.dynamic->on_full);
  function("on_miss", spec.dynamic->on_miss);
  function("admit_after", spec.dynamic->admit_after);
  function("admission_counters", spec.dynamic->admission_counters);
  function("calls_in_flight", spec.dynamic->calls_in_flight);
  function("count_repeats", spec.dynamic->count_repeats);
  function("keep_evicted", spec.dynamic->keep_evicted);
  auto& start = internals(spec.initializer);
  function("initializer.normal", start.is_normal);
  function("initializer.offset", start.offset);
  function("initializer.spread", start.spread);
  function("initializer.ceiling", start.ceiling);
  function("initializer.seed", start.seed);
}

/// A float is stored as its bits, since not every standard library parses one from text exactly.
template <class T>
std::uint64_t as_number(T value) {
  if constexpr (std::floating_point<T>) {
    return bits_as<std::uint32_t>(value);
  } else {
    return static_cast<std::uint64_t>(value);
  }
}

/// `field_of` gives the metadata key of each number.
template <std::invocable<const char*> FieldOf>
void add_dynamic(std::map<std::string, std::string>& metadata, const table_spec& spec, const FieldOf& field_of) {
  for_each_dynamic_number(
      spec, [&](const char* name, auto value) { metadata[field_of(name)] = std::to_string(as_number(value)); });
}

template <std::invocable<const char*> FieldOf>
void read_dynamic(const tensor_file& file, table_spec& spec, const FieldOf& field_of) {
  spec.dynamic.emplace();
  for_each_dynamic_number(spec, [&]<class T>(const char* name, T& value) {
    const std::string field = field_of(name);
    if (std::same_as<T, bool> && !file.metadata().contains(field)) return;
    const auto number = required_number<std::uint64_t>(file, field);
    bool is_valid = true;
    if constexpr (std::floating_point<T>) {
      value = bits_as<T>(static_cast<std::uint32_t>(number));
      is_valid = is_finite(value);
    } else {
      value = static_cast<T>(number);
    }
    if constexpr (std::same_as<T, when_full>) is_valid = value <= when_full::evict_least_frequent;
    if constexpr (std::same_as<T, missing_key>) is_valid = value <= missing_key::default_row;
    if (!is_valid || as_number(value) != number)
      internals(file).refuse(errc::bad_file, {"\"", field, "\" cannot be ", number});
  });
}

/// The tables' shapes are not written, since their tensors give them.
inline void add_schema(std::map<std::string, std::string>& metadata, const schema& described) {
  metadata[table_count_field] = std::to_string(described.table_count());
  for (std::int64_t index = 0; index < described.table_count(); ++index) {
    const table_spec& table = described.table(index);
    const auto field_of = [&](const char* field) { return schema_field(table_count_field, index, field); };
    metadata[field_of("name")] = table.name;
    metadata[field_of("frozen")] = table.frozen ? "1" : "0";
    if (table.dynamic) add_dynamic(metadata, table, field_of);
  }
  metadata[feature_count_field] = std::to_string(described.feature_count());
  for (std::int64_t index = 0; index < described.feature_count(); ++index) {
    const feature_spec& feature = described.feature(index);
    const auto field_of = [&](const char* field) { return schema_field(feature_count_field, index, field); };
    metadata[field_of("name")] = feature.name;
    metadata[field_of("table")] = feature.table;
    metadata[field_of("pooling")] = feature.pooling.name();
    if (feature.max_length) metadata[field_of("max_length")] = std::to_string(*feature.max_length);
    if (feature.padding_id) metadata[field_of("padding_id")] = std::to_string(*feature.padding_id);
  }
}

/// Checks the stated dim against the tensor's shape, so that a damaged file cannot cause an oversized allocation.
template <storable_layout... Layouts>
status check_stated_dim(const tensor_info& tensor, layout_list<Layouts...> /*known*/) {
  std::int64_t dim = 0;
  status outcome;
  ((outcome = tensor.layout == Layouts::name() ? find_stored_dim(tensor, stored_layout::of<Layouts>(), dim) : outcome),
   ...);
  return outcome;
}

inline table_spec stored_spec(const tensor_file& file, std::string_view name) {
  table_spec spec{.name = std::string(name)};
  require(internals(file).with_tensor(name, [&](const tensor_info& tensor) {
    EMBEDBAG_TRY(check_table_rank(tensor));
    if (tensor.layout.empty()) return other_layout(tensor, "a table");
    spec.rows = tensor.extents[0];
    spec.dim = tensor.dim;
    return check_stated_dim(tensor, shipped_layouts{});
  }));
  return spec;
}

struct read_stored_schema {
  static schema run(const tensor_file& file) {
    require_readable_version(file);
    const auto& opened = internals(file);
    require(opened.blame(check_whole_model(opened.index)));
    if (!file.metadata().contains(table_count_field)) {
      internals(file).refuse(errc::bad_file,
                             {"this is not a collection's full checkpoint, or is one of a mixed collection from "
                              "release 1.0, so it does not say what the features are; ",
                              kind_of_file(opened.index)});
    }
    std::vector<table_spec> tables;
    for (std::int64_t index = 0, count = required_number(file, table_count_field); index < count; ++index) {
      const auto field_of = [&](const char* field) { return schema_field(table_count_field, index, field); };
      tables.push_back(stored_spec(file, required_text(file, field_of("name"))));
      tables.back().frozen = required_number(file, field_of("frozen")) != 0;
      if (file.metadata().contains(field_of("capacity"))) read_dynamic(file, tables.back(), field_of);
    }
    std::vector<feature_spec> features;
    for (std::int64_t index = 0, count = required_number(file, feature_count_field); index < count; ++index) {
      const auto field_of = [&](const char* field) { return schema_field(feature_count_field, index, field); };
      const auto text = [&](const char* field) { return std::string(required_text(file, field_of(field))); };
      if (text("pooling") == "own") {
        internals(file).refuse(errc::bad_argument,
                               {"feature \"", text("name"),
                                "\" has a pooling of your own, which a file cannot hold: give the schema in code"});
      }
      features.push_back({text("name"), text("table"), pooling::any::named(text("pooling"))});
      if (file.metadata().contains(field_of("max_length")))
        features.back().max_length = required_number(file, field_of("max_length"));
      if (file.metadata().contains(field_of("padding_id")))
        features.back().padding_id = required_number<std::int64_t>(file, field_of("padding_id"), INT64_MIN);
    }

    return {std::move(tables), std::move(features)};
  }
};

template <storable_layout Layout>
collection_view<const Layout> view_described(const tensor_file& file, schema described, const Layout& layout) {
  std::vector<table_view<const Layout>> tables;
  for (const table_spec& spec : described.tables()) tables.push_back(file.view<Layout>(spec.name, layout));
  return {std::move(described), std::move(tables)};
}

}  // namespace EMBEDBAG_DETAIL

/// Reads the schema from the checkpoint of a collection or a mixed collection. Initializers are included only for
/// dynamic tables. Learning rates are not included: load_checkpoint() restores them. Throws errc::bad_file if the file
/// has no schema, errc::bad_argument if a feature has a user-defined pooling, and whatever the schema's constructor
/// throws.
EMBEDBAG_API inline schema read_schema(const tensor_file& file) {
  return detail::entry<detail::read_stored_schema>()(file);
}

/// Views a collection's checkpoint in place. With a layout::one_of, each table uses the layout that the file records.
/// The file must outlive the view. Throws as read_schema() and tensor_file::view() do.
template <storable_layout Layout>
EMBEDBAG_API collection_view<const Layout> view_collection(const tensor_file& file) {
  static_assert(std::is_empty_v<Layout> || detail::variant_layout<Layout>,
                "a file does not hold a layout's state: pass the features, and then the layout");
  return detail::view_described(file, read_schema(file), Layout{});
}

/// Views any file as a collection, such as one saved from PyTorch. The tables are the tensors that the features name.
template <storable_layout Layout>
EMBEDBAG_API collection_view<const Layout> view_collection(const tensor_file& file, std::vector<feature_spec> features,
                                                           const Layout& layout = {}) {
  std::set<std::string_view> seen;
  std::vector<table_spec> specs;
  for (const feature_spec& feature : features) {
    if (!seen.insert(feature.table).second) continue;
    const table_view<const Layout> rows = file.view<Layout>(feature.table, layout);
    specs.push_back(table_spec{.name = feature.table, .rows = rows.rows(), .dim = rows.dim()});
  }
  return detail::view_described<Layout>(file, {std::move(specs), std::move(features)}, layout);
}

/// Refuses a temporary file at compile time.
template <storable_layout Layout>
EMBEDBAG_API void view_collection(const tensor_file&& /*file*/, const std::vector<feature_spec>& /*features*/ = {},
                                  const Layout& /*layout*/ = {}) {
  static_assert(detail::never<Layout>, "the view would point into a file that is about to be closed: name the file");
}

}  // namespace embedbag::inline EMBEDBAG_ABI
