// A model's tables and their optimizer state, by their names in a checkpoint.
#pragma once

#include <embedbag/engine/keys/transfer.hpp>
#include <embedbag/engine/optimizer.hpp>
#include <embedbag/engine/tables.hpp>
#include <embedbag/io/checkpoint/checkpoint.hpp>
#include <embedbag/io/checkpoint/optimizer_progress.hpp>

#include <concepts>
#include <cstdint>
#include <string>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// It borrows the model and the optimizer.
class named_tables : public checkpoint_tables {
 public:
  std::vector<std::string> names;

  explicit named_tables(const checkpoint_tables& given) : checkpoint_tables(given) {
    if (optimizer != nullptr) require_shapes(*optimizer, model);
    require(check_tables("the table", model));
    for (std::int64_t index = 0; index < table_count_of(model); ++index)
      names.push_back(model.described != nullptr ? model.described->table(index).name : "weight");
  }

  /// Calls function(index, name, rows) for each static table.
  template <std::invocable<std::int64_t, const std::string&, const any_rows&> Function>
  void for_each_static(const Function& function) const {
    for (std::int64_t index = 0; const std::string& name : names) {
      if (model.table(index).dynamic == nullptr) function(index, name, model.table(index).rows);
      ++index;
    }
  }

  /// Calls function(index, state_name, state) for each static table that has optimizer state.
  template <std::invocable<std::int64_t, const std::string&, const any_rows&> Function>
  void for_each_static_state(const Function& function) const {
    if (optimizer == nullptr) return;
    for_each_static([&](std::int64_t index, const std::string& name, const any_rows& /*rows*/) {
      const optimized_table& kept = optimizer->at(index);
      if (kept.static_size() > 0)
        function(index, state_name(name), state_rows(kept.state_data(), kept.state_rows(), kept.state_width()));
    });
  }

  /// Calls function(index, name, table, state) for each dynamic table.
  template <std::invocable<std::int64_t, const std::string&, dynamic_rows&, const state_ref&> Function>
  void for_each_dynamic(const Function& function) const {
    for (std::int64_t index = 0; const std::string& name : names) {
      if (const table_part part = table_list(model)[index]; part.dynamic != nullptr)
        function(index, name, *part.dynamic, part.frozen ? state_ref{} : state_for(optimizer, index));
      ++index;
    }
  }
};

template <back_end Backend>
executor_ref threads_of([[maybe_unused]] const Backend& backend) {
  if constexpr (requires { backend.executor(); }) return backend.executor();
  return {};
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
