// Lays out an optimizer's state, and checks that a model is the one that it was made for.
#pragma once

#include <embedbag/engine/keys/state.hpp>
#include <embedbag/engine/tables.hpp>
#include <embedbag/optimizer/core.hpp>

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Returns each table's own rule, or null.
EMBEDBAG_COLD inline std::vector<const void*> own_rules(const model_ref& model, const given_rules& rules) {
  std::vector<const void*> found(static_cast<std::size_t>(table_count_of(model)));
  for (std::int64_t item = 0; item < rules.own.size(); ++item) {
    const auto [name, rule] = rules.own[item];
    const std::int64_t table = model.described->table_index(name);
    if (std::exchange(found.data()[table], rule) != nullptr)
      fail(errc::bad_argument, {"table \"", name, "\" is given more than one rule"});
    const table_shape shape = shape_of(model, table);
    if (shape.frozen) fail(errc::bad_argument, {"table \"", name, "\" is given a rule, but it is frozen"});
    const double rate = rules.calls->rate(const_cast<void*>(rule));
    if (shape.learning_rate && *shape.learning_rate != rate) {
      fail(errc::bad_argument, {"table \"", name, "\" has a learning_rate of ", *shape.learning_rate,
                                " in the schema, but of ", rate, " in its rule"});
    }
  }
  return found;
}

inline std::int64_t count_state::run(const model_ref& model, const given_rules& rules) {
  std::int64_t size = 0;
  for (std::int64_t table = 0; const void* own : own_rules(model, rules))
    size += optimized_table{shape_of(model, table++), rules.calls->facts(own != nullptr ? own : rules.shared).state}
                .static_size();
  return size;
}

/// Tells tables apart, and survives a move.
inline const void* identity_of(const model_ref& model, std::int64_t table) {
  const table_ref& held = model.table(table);
  return held.dynamic != nullptr ? held.dynamic->get() : held.rows.data;
}

inline void bind_state(optimizer_core& core, const model_ref& model) {
  for (std::int64_t table = 0; table < core.table_count(); ++table)
    core.tables.data()[table].owner = identity_of(model, table);
}

/// Fills the first `rows` rows. It allocates nothing, since a load calls it after its last chance to fail.
inline void fill_initial_state(const optimizer_core& core, std::int64_t table, std::int64_t rows) {
  const optimized_table& kept = core.at(table);
  if (rows * kept.state_width() == 0) return;
  constexpr std::int64_t bytes = sizeof(float);
  const auto repeat = [&](float* first, std::int64_t done, std::int64_t size) {
    for (; done < size; done *= 2) copy_bytes(core.space(), first + done, first, smaller(done, size - done) * bytes);
  };
  float* next = kept.state_data();
  for (int which = 0; which < kept.state.groups + kept.state.trailing; ++which) {
    const std::int64_t size = which < kept.state.groups ? kept.shape.dim : 1;
    const auto value = static_cast<float>(core.calls->initial_state(core.rule(table), which));
    copy_bytes(core.space(), next, &value, smaller(size, 1) * bytes);
    repeat(std::exchange(next, next + size), 1, size);
  }
  repeat(kept.state_data(), kept.state_width(), rows * kept.state_width());
}

[[gnu::cold]] inline void start_optimizer::run(optimizer_core& core, const model_ref& model, const given_rules& rules,
                                               const any_allocator& allocator, const array_view<float>* state) {
  const std::vector<const void*> own = own_rules(model, rules);
  const std::int64_t count = std::ssize(own);
  const rule_calls& calls = *(core.calls = rules.calls);
  core.tables = std::vector<optimized_table>(own.size());
  core.rules = any_buffer({}, count + 1, calls.bytes);
  std::memcpy(core.shared_rule(), rules.shared, static_cast<std::size_t>(calls.bytes));
  calls.check(core.shared_rule(), core.shared_rate());
  buffer<table_clock> clocks(count);
  std::int64_t size = 0;
  for (std::int64_t index = 0; index < count; ++index) {
    const bool has_own_rule = own.data()[index] != nullptr;
    void* const rule = core.place_of_rule(index);
    std::memcpy(rule, has_own_rule ? own.data()[index] : rules.shared, static_cast<std::size_t>(calls.bytes));
    const table_shape shape = shape_of(model, index);
    // Not value_or(), whose one copy in a program might come from a file with -march flags.
    const double rate = shape.learning_rate ? *shape.learning_rate : calls.rate(rule);
    calls.check(rule, rate);
    optimized_table& table = core.tables.data()[index];
    table = {shape, calls.facts(rule).state, nullptr, has_own_rule || shape.learning_rate.has_value(), has_own_rule};
    if (table.grows()) table.grown = {growing_array<float>(allocator, table.state_width()), 1};
    clocks.data()[index] = {0, rate, table.has_own_rate};
    size += table.static_size();
  }
  core.clocks = any_buffer(allocator, count, sizeof(table_clock));
  copy_bytes(core.space(), core.clocks.as<void>(), clocks.data(), core.clocks.bytes());
  if (state == nullptr) {
    core.owned_state = any_buffer(allocator, size, sizeof(float));
  } else if (state->size() != size) {
    fail(errc::bad_shape, {"state has ", state->size(), " floats, but ", size, " are needed"});
  }
  float* next = state != nullptr ? state->data() : core.owned_state.as<float>();
  for (std::int64_t index = 0; index < count; ++index) {
    optimized_table& table = core.tables.data()[index];
    table.static_state = std::exchange(next, next + table.static_size());
    if (state == nullptr || table.grows()) fill_initial_state(core, index, table.state_rows());
  }
  bind_state(core, model);
}

inline void reset_optimizer::run(optimizer_core& core) {
  for (std::int64_t table = 0; table < core.table_count(); ++table) {
    optimized_table& kept = core.tables.data()[table];
    fill_initial_state(core, table, kept.state_rows());
    if (std::exchange(kept.grown.token, 0) != 0) core.graphs.expire();
    kept.owner = nullptr;
  }
  core.set_step(0);
}

inline void apply_settings::run(optimizer_core& core) {
  core.graphs.expire();
  for (std::int64_t table = 0; table < core.table_count(); ++table) {
    if (core.at(table).grows()) fill_initial_state(core, table, 1);
  }
}

inline void require_shape(const optimizer_core& core, std::int64_t table, const table_shape& given) {
  const table_shape& made = core.at(table).shape;
  if (given.dynamic != made.dynamic) {
    fail(errc::bad_shape, {"the optimizer's table ", table, " is ", made.dynamic ? "dynamic" : "static",
                           ", but it is given a ", given.dynamic ? "dynamic" : "static", " one"});
  }
  if (given.rows != made.rows || given.dim != made.dim || given.frozen != made.frozen) {
    fail(errc::bad_shape,
         {"the optimizer was made for a ", made.frozen ? "frozen " : "", "table of ", made.rows, " by ", made.dim,
          ", but table ", table, " is ", given.frozen ? "frozen, " : "", given.rows, " by ", given.dim});
  }
}

/// Throws errc::bad_shape unless the model has the shape that the optimizer was made for.
inline void require_shapes(const optimizer_core& core, const model_ref& model) {
  const std::int64_t count = table_count_of(model);
  if (core.table_count() == 0) fail(moved_from("the optimizer"));
  if (count != core.table_count())
    fail(errc::bad_shape, {"the optimizer was made for ", core.table_count(), " tables, but there are ", count});
  for (std::int64_t table = 0; table < count; ++table) require_shape(core, table, shape_of(model, table));
}

inline void require_owner(const optimizer_core& core, std::int64_t table, const void* identity) {
  const optimized_table& kept = core.at(table);
  if (kept.owner == nullptr || kept.owner == identity || kept.state_rows() * kept.state_width() == 0) return;
  fail(errc::bad_argument,
       {"the optimizer's state for table ", table,
        " belongs to another table: give each model its own optimizer, or call rebind() if this is a copy"});
}

/// Throws unless the optimizer's state is that of this model.
inline void require_made_for(const optimizer_core& core, const model_ref& model) {
  require_shapes(core, model);
  for (std::int64_t table = 0; table < core.table_count(); ++table)
    require_owner(core, table, identity_of(model, table));
}

inline void rebind_optimizer::run(optimizer_core& core, const model_ref& model) {
  require_shapes(core, model);
  const table_list tables(model);
  for (std::int64_t table = 0; table < tables.size(); ++table) {
    const growing_state& state = core.at(table).grown;
    if (state.token == 0 || state.version == tables.dynamic(table)->store.state_version) continue;
    fail(located(
        tables[table].site,
        {errc::bad_argument,
         {"the optimizer's state is not that of these keys: rebind() needs a copy_to() made since the last step"}}));
  }
  for (std::int64_t table = 0; table < tables.size(); ++table) {
    if (const std::uint64_t token = core.at(table).grown.token; token != 0)
      tables.dynamic(table)->store.state_token = token;
  }
  bind_state(core, model);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
