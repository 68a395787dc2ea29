// A model's tables as they are now, and their stack: one range of rows, so that one sort serves them all.
#pragma once

#include <embedbag/backend/footprint.hpp>
#include <embedbag/engine/keys/dynamic_rows.hpp>
#include <embedbag/model/collection_state.hpp>
#include <embedbag/model/shape.hpp>

#include <concepts>
#include <cstdint>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct table_part {
  any_rows rows;
  fault_site site = {};
  bool frozen = false;
  dynamic_rows* dynamic = nullptr;
  const id_map* served = nullptr;

  bool takes_keys() const { return dynamic != nullptr && !frozen; }
  const graph_guard* graphs() const { return dynamic != nullptr ? &dynamic->store.graphs : nullptr; }

  EMBEDBAG_APART id_map map() const {
    if (dynamic != nullptr) return dynamic->map();
    return served != nullptr ? *served : id_map{.own_rows = rows.rows};
  }

  row_names names() const {
    if (dynamic == nullptr) return {};
    return {&dynamic->store.index().records->key, sizeof(key_record) / sizeof(std::int64_t)};
  }
};

/// It borrows the model. Construction throws if that has been moved from.
class table_list {
 public:
  const model_ref& model;

  explicit table_list(const model_ref& whole) : model(whole), count_(table_count_of(whole)) {}

  std::int64_t size() const { return count_; }

  EMBEDBAG_APART table_part operator[](std::int64_t index) const {
    const table_ref& table = model.table(index);
    table_part part = {table.rows, model.sole_site, false, dynamic(index), table.served};
    if (part.dynamic != nullptr) part.rows = part.dynamic->stored_rows();
    if (model.described != nullptr) {
      part.site = table_site(*model.described, index);
      part.frozen = model.described->table(index).frozen;
    }
    return part;
  }

  /// Null for any other kind of table.
  dynamic_rows* dynamic(std::int64_t index) const {
    const table_ref& table = model.table(index);
    if (table.dynamic == nullptr) return nullptr;
    auto& rows = static_cast<dynamic_rows&>(required(*table.dynamic));
    if (model.described != nullptr && rows.form.dim != table.rows.dim)
      require_as_described(*table.dynamic, model.described->table(index));
    return &rows;
  }

 private:
  std::int64_t count_;
};

/// Calls `function(index, table_part)` for each table, and returns the first failure, labelled with that table.
template <std::invocable<std::int64_t, const table_part&> Function>
status try_each_table(const model_ref& model, const Function& function) {
  const table_list tables(model);
  for (std::int64_t index = 0; index < tables.size(); ++index) {
    const table_part part = tables[index];
    EMBEDBAG_TRY(located(part.site, function(index, part)));
  }
  return {};
}

/// Returns the schema with each dynamic table as it is now. Assigning to a table or loading it can change that.
inline schema current_schema(const model_ref& model) {
  std::vector<table_spec> specs = model.described->tables();
  for (std::int64_t index = 0; table_spec & spec : specs) {
    if (const dynamic_rows* const table = table_list(model).dynamic(index++)) spec = table->as_spec(spec);
  }
  return {std::move(specs), model.described->features()};
}

inline status check_tables(const char* name, const model_ref& model) {
  return try_each_table(model,
                        [&](std::int64_t /*index*/, const table_part& part) { return check_table(name, part.rows); });
}

/// Checks that `given` is valid, and that its tables match those of `model`. Dynamic tables may differ in capacity.
inline status check_same_tables(const char* name, const model_ref& given, const model_ref& model) {
  EMBEDBAG_TRY(check_count(name, table_count_of(given), "tables", table_count_of(model), "in the model"));
  EMBEDBAG_TRY(check_tables(name, given));
  return try_each_table(model, [&](std::int64_t index, const table_part& /*part*/) -> status {
    const table_shape has = shape_of(given, index);
    const table_shape needs = shape_of(model, index);
    if (has.dynamic != needs.dynamic || has.dim != needs.dim || (has.rows != needs.rows && !has.dynamic)) {
      return {errc::bad_shape,
              {name, " is ", has.dynamic ? "dynamic, " : "", has.rows, " by ", has.dim, ", but must be ",
               needs.dynamic ? "dynamic, " : "", needs.rows, " by ", needs.dim}};
    }
    if (has.origin != needs.origin)
      return {errc::bad_shape, {name, " is another part of the table: use the same plan"}};
    return {};
  });
}

/// Each table has its current row count, so a sort wastes no bits on unused capacity.
class table_stack : public array_view<stacked_table> {
 public:
  template <back_end Backend>
  EMBEDBAG_APART table_stack(call<Backend>& work, const table_list& tables) {
    static_cast<array_view&>(*this) = work.list(tables.size(), [&](std::int64_t index) {
      const table_part part = tables[index];
      return stacked_table{std::exchange(rows_, rows_ + part.rows.rows), part.rows.rows, part.rows.dim, part.site,
                           part.names()};
    });
  }

  std::int64_t rows() const { return rows_; }

  /// Sets each feature's `first_stacked_row`. A frozen table's features get no gradient.
  void place(const table_list& tables, feature_list features) const {
    for (any_feature& feature : features) {
      const stacked_table& table = (*this)[feature.table_index];
      feature.first_stacked_row = tables[feature.table_index].frozen ? skipped : table.first_stacked_row;
      feature.names = table.names;
    }
  }

 private:
  std::int64_t rows_ = 0;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
