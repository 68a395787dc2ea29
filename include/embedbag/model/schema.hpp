// The tables of a model and the features that read them, by name, as a config file gives them.
#pragma once

#include <embedbag/core/entry.hpp>
#include <embedbag/core/fault.hpp>
#include <embedbag/core/moved.hpp>
#include <embedbag/model/dynamic_options.hpp>
#include <embedbag/pooling/any.hpp>
#include <embedbag/table/initializer.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

/// The result borrows `name`.
inline fault_site named_site(const char* kind, const std::string& name, std::int64_t index) {
  return {.kind = kind, .name = name.c_str(), .index = static_cast<std::int32_t>(index)};
}

}  // namespace EMBEDBAG_DETAIL

/// One table of a schema. Its name must be unique, and not empty.
struct table_spec {
  std::string name;
  std::int64_t rows = 0;
  std::int64_t dim = 0;
  /// What initialize() fills the table with. If it has no seed, the schema gives it one from the table's name.
  embedbag::initializer initializer = {};
  /// A frozen table is looked up, but has no gradient and no optimizer state, and no update or renorm changes it.
  bool frozen = false;
  /// Overrides the optimizer's learning rate for this table.
  std::optional<double> learning_rate = std::nullopt;
  /// Makes the table dynamic, with `rows` as its capacity. A plain collection cannot hold such a table: use a
  /// mixed_collection or a sharded_collection.
  std::optional<dynamic_options> dynamic = std::nullopt;

  bool operator==(const table_spec&) const = default;
};

/// One input feature of a schema, and the table that it reads. Several features may share a table.
struct feature_spec {
  std::string name;
  std::string table;
  embedbag::pooling::any pooling = {};
  /// The most ids that a bag may have. A longer bag is an error. An unpooled feature must set it if the output is a
  /// single wide matrix, which then holds the bag's rows side by side, padded with zeros.
  std::optional<std::int64_t> max_length = std::nullopt;
  /// The padding id of all the feature's bags. It may be any value. A batch may repeat it, but not give another.
  std::optional<std::int64_t> padding_id = std::nullopt;

  bool operator==(const feature_spec&) const = default;
};

namespace EMBEDBAG_DETAIL {

struct feature_place {
  std::int64_t table;
  range columns;

  bool operator==(const feature_place&) const = default;
};

/// What a schema works out from its tables and features.
struct schema_index {
  std::vector<feature_place> places;
  /// Two hash tables of one size, for the tables and then the features. A slot has an index, or -1.
  std::vector<std::int64_t> slots;

  /// Returns the slot that has the name, or else the empty one where it belongs.
  template <class Spec>
  std::size_t slot_of(const std::vector<Spec>& specs, std::string_view name) const {
    const std::size_t size = slots.size() / 2;
    const std::size_t first = std::same_as<Spec, table_spec> ? 0 : size;
    std::size_t at = std::hash<std::string_view>()(name) % size;
    while (slots[first + at] >= 0 && specs.data()[slots[first + at]].name != name) at = (at + 1) % size;
    return first + at;
  }

  bool operator==(const schema_index&) const = default;
};

/// Also gives the tables their seeds.
struct index_schema {
  static schema_index run(std::vector<table_spec>& tables, const std::vector<feature_spec>& features);
};

}  // namespace EMBEDBAG_DETAIL

/// A validated list of tables and features, numbered in the order given. It is immutable, so threads may share it.
class schema {
 public:
  /// Throws errc::bad_argument on a repeated or unknown name, or a size or rate out of range.
  EMBEDBAG_API EMBEDBAG_COLD schema(std::vector<table_spec> tables, std::vector<feature_spec> features)
      : tables_(std::move(tables)),
        features_(std::move(features)),
        index_(detail::entry<detail::index_schema>()(tables_, features_)) {}

  EMBEDBAG_API const std::vector<table_spec>& tables() const { return tables_; }
  EMBEDBAG_API const std::vector<feature_spec>& features() const { return features_; }
  EMBEDBAG_API std::int64_t table_count() const { return std::ssize(tables_); }
  EMBEDBAG_API std::int64_t feature_count() const { return std::ssize(features_); }

  /// These throw errc::bad_argument if there is no such table or feature.
  EMBEDBAG_API const table_spec& table(std::int64_t index) const { return at(tables_, index, "table"); }
  EMBEDBAG_API const feature_spec& feature(std::int64_t index) const { return at(features_, index, "feature"); }
  EMBEDBAG_API std::int64_t table_index(std::string_view name) const { return find(tables_, name, "table"); }
  EMBEDBAG_API std::int64_t feature_index(std::string_view name) const { return find(features_, name, "feature"); }
  /// The index of the table that a feature reads.
  EMBEDBAG_API std::int64_t table_of(std::int64_t feature) const { return at(index_.places, feature, "feature").table; }

  /// The columns of the single wide output matrix, in which the features lie side by side, in order.
  EMBEDBAG_API std::int64_t first_column(std::int64_t feature) const {
    return at(index_.places, feature, "feature").columns.begin;
  }
  EMBEDBAG_API std::int64_t width(std::int64_t feature) const {
    return at(index_.places, feature, "feature").columns.size();
  }
  EMBEDBAG_API std::int64_t total_width() const { return index_.places.empty() ? 0 : index_.places.back().columns.end; }

  bool operator==(const schema&) const = default;

 private:
  template <class T>
  EMBEDBAG_API static const T& at(const std::vector<T>& items, std::int64_t index, const char* kind) {
    if (index < 0 || index >= std::ssize(items)) {
      detail::fail(errc::bad_argument, {"there is no ", kind, " ", index, ": there are ", std::ssize(items)});
    }
    return items[static_cast<std::size_t>(index)];
  }

  template <class Spec>
  EMBEDBAG_API std::int64_t find(const std::vector<Spec>& specs, std::string_view name, const char* kind) const {
    const std::int64_t index = specs.empty() ? -1 : index_.slots[index_.slot_of(specs, name)];
    if (index < 0) detail::fail(errc::bad_argument, {"there is no ", kind, " \"", name, "\""});
    return index;
  }

  std::vector<table_spec> tables_;
  std::vector<feature_spec> features_;
  detail::schema_index index_;
};

namespace EMBEDBAG_DETAIL {

/// Every schema has a table, so a count of zero means that it was moved from.
inline std::int64_t checked_table_count(const schema& described) {
  if (described.table_count() == 0) fail(moved_from("the model, or its schema,"));
  return described.table_count();
}

inline fault_site table_site(const schema& described, std::int64_t index) {
  return named_site("table", described.table(index).name, index);
}

inline fault_site feature_site(const schema& described, std::int64_t index) {
  return named_site("feature", described.feature(index).name, index);
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
