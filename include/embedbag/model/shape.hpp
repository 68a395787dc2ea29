// The properties of a model's tables that never change.
#pragma once

#include <embedbag/model/dynamic_state.hpp>
#include <embedbag/model/schema.hpp>

#include <cstdint>
#include <optional>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct table_shape {
  std::int64_t rows = 0;
  std::int64_t dim = 0;
  bool frozen = false;
  std::optional<double> learning_rate = std::nullopt;
  /// A dynamic table grows, up to `rows` keys.
  bool dynamic = false;
  table_origin origin = {};
};

/// Throws if the model has been moved from.
inline std::int64_t table_count_of(const model_ref& model) {
  return model.described != nullptr ? checked_table_count(*model.described) : 1;
}

inline table_shape shape_of(const model_ref& model, std::int64_t table) {
  if (model.described != nullptr) {
    const table_spec& spec = model.described->table(table);
    return {spec.rows,
            spec.dim,
            spec.frozen,
            spec.learning_rate,
            spec.dynamic.has_value(),
            model.origins != nullptr ? model.origins[table] : table_origin{}};
  }
  if (model.sole.dynamic == nullptr) return {model.sole.rows.rows, model.sole.rows.dim};
  const dynamic_facts facts = required(*model.sole.dynamic).facts();
  return {.rows = facts.capacity, .dim = facts.dim, .dynamic = true};
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
