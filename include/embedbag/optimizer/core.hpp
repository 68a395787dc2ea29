// An optimizer with its rule's type erased: its state, and what it knows of each table of its model.
#pragma once

#include <embedbag/backend/list.hpp>
#include <embedbag/core/graph_guard.hpp>
#include <embedbag/core/growing_array.hpp>
#include <embedbag/model/shape.hpp>
#include <embedbag/rule/one_of.hpp>
#include <embedbag/rule/rounding.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct rule_facts {
  row_form state;
  std::string_view name;
  bool adapts_to_rows;
};

/// What the host asks of a type of rule. Each function takes a pointer to one.
struct rule_calls {
  std::int64_t bytes;
  double& (*rate)(void* rule);
  rule_facts (*facts)(const void* rule);
  double (*initial_state)(const void* rule, int which);
  /// Throws unless the rule would be valid at this learning rate.
  void (*check)(const void* rule, double rate);
};

template <update_rule Rule>
struct typed_rule_calls {
  static double& rate(void* rule) { return static_cast<Rule*>(rule)->learning_rate; }

  template <update_rule Chosen>
  static rule_facts facts_of() {
    rule_facts found = {{column_states_of<Chosen>, row_states_of<Chosen>}, "unnamed", adapts_to_rows<Chosen>};
    if constexpr (requires { std::string_view(Chosen::name); }) found.name = Chosen::name;
    return found;
  }

  /// Only a one_of is read.
  static rule_facts facts([[maybe_unused]] const void* rule) {
    if constexpr (is_rule_choice<Rule>) {
      return static_cast<const Rule*>(rule)->visit([]<class Chosen>(const Chosen&) { return facts_of<Chosen>(); });
    } else {
      return facts_of<Rule>();
    }
  }

  static double initial_state(const void* rule, int which) {
    return visit_rule(*static_cast<const Rule*>(rule),
                      [&](const auto& chosen) { return initial_state_of(chosen, which); });
  }

  static void check(const void* rule, double at_rate) {
    Rule changed = *static_cast<const Rule*>(rule);
    changed.learning_rate = at_rate;
    check_rule(changed);
  }

  static const rule_calls* run() {
    static constexpr rule_calls calls = {sizeof(Rule), rate, facts, initial_state, check};
    return &calls;
  }
};

/// The optimizer state of a dynamic table. Row 0 is never updated, and so keeps the initial values.

struct growing_state {
  growing_array<float> values = {};
  std::int64_t rows = 0;
  /// Equals the table's token once this optimizer has updated it. Until then it is zero, and only row 0 is valid.
  std::uint64_t token = 0;
  std::uint64_t version = 0;  // see key_store::state_version
};

/// A table's step count and learning rate. They live in the optimizer's memory space, since a captured CUDA graph
/// replays its arguments unchanged.
struct table_clock {
  std::int64_t step;
  double learning_rate;
  bool has_own_rate;
};

struct set_shared_rate {
  table_clock* clocks;
  double learning_rate;

  EMBEDBAG_INLINE void operator()(std::int64_t table) const {
    if (!clocks[table].has_own_rate) clocks[table].learning_rate = learning_rate;
  }
};

struct optimized_table {
  table_shape shape;
  row_form state;
  float* static_state = nullptr;
  /// The host's copy of the flag in the table_clock.
  bool has_own_rate = false;
  bool has_own_rule = false;
  growing_state grown = {};
  /// The table that the state belongs to: see identity_of(). If it is null, the next step decides.
  const void* owner = nullptr;

  bool grows() const { return shape.dynamic && !shape.frozen; }
  std::int64_t state_width() const { return state.width(shape.dim); }
  std::int64_t state_rows() const { return grows() ? grown.rows : (shape.frozen ? 0 : shape.rows); }
  float* state_data() const { return grows() ? grown.values.data() : static_state; }
  std::int64_t static_size() const { return shape.dynamic ? 0 : element_count(state_rows(), state_width()); }
};

struct optimizer_core {
  const rule_calls* calls = nullptr;
  rounding mode = rounding::stochastic;
  std::uint64_t seed = 0;
  std::vector<optimized_table> tables = {};
  any_buffer rules = {};  // the shared one, and then a place for each table's own
  any_buffer clocks = {};
  any_buffer owned_state = {};
  /// A graph replays the rules, the rounding and the seed that it captured.
  graph_guard graphs = {};

  std::int64_t table_count() const { return std::ssize(tables); }
  const any_space& space() const { return *clocks.allocator().space; }

  const optimized_table& at(std::int64_t table) const {
    if (table < 0 || table >= table_count())
      fail(errc::bad_argument, {"there is no table ", table, ": the optimizer has ", tables.size()});
    return tables.data()[table];
  }

  void* shared_rule() const {
    if (tables.empty()) fail(moved_from("the optimizer"));
    return rules.as<void>();
  }

  void* place_of_rule(std::int64_t table) const { return rules.as<std::byte>() + (table + 1) * calls->bytes; }
  const void* rule(std::int64_t table) const { return at(table).has_own_rule ? place_of_rule(table) : shared_rule(); }
  double& shared_rate() const { return calls->rate(shared_rule()); }

  table_clock clock(std::int64_t table) const {
    at(table);
    table_clock copy = {};
    copy_bytes(space(), &copy, clocks.as<table_clock>() + table, sizeof(copy));
    return copy;
  }

  std::int64_t step() const { return tables.empty() ? 0 : clock(0).step; }

  void set_step(std::int64_t count) const {
    if (count < 0) fail(errc::bad_argument, {"step is ", count, ", but must be at least 0"});
    edit_clocks([&](table_clock* all, std::int64_t table) { all[table].step = count; });
  }

  void check_shared_rate(double rate) const {
    for (std::int64_t table = 0; table < table_count(); ++table) {
      if (at(table).has_own_rule && !at(table).has_own_rate) calls->check(rule(table), rate);
    }
    calls->check(shared_rule(), rate);
  }

  void set_rate(double rate) const {
    check_shared_rate(rate);
    edit_clocks([&](table_clock* all, std::int64_t table) { set_shared_rate{all, rate}(table); });
    shared_rate() = rate;
  }

  std::optional<double> own_rate(std::int64_t table) const {
    const table_clock now = clock(table);
    return now.has_own_rate ? std::optional(now.learning_rate) : std::nullopt;
  }

  void set_own_rate(std::int64_t table, std::optional<double> rate) {
    const table_clock changed = {step(), rate ? *rate : shared_rate(), rate.has_value()};
    calls->check(rule(table), changed.learning_rate);
    copy_bytes(space(), clocks.as<table_clock>() + table, &changed, sizeof(changed));
    tables.data()[table].has_own_rate = rate.has_value();
  }

 private:
  template <class Edit>
  void edit_clocks(const Edit& edit) const {
    const any_buffer copy({}, space().is_host ? 0 : clocks.bytes(), 1);
    copy_bytes(space(), copy.as<void>(), clocks.as<void>(), copy.bytes());
    for (std::int64_t table = 0; table < table_count(); ++table)
      edit((space().is_host ? clocks : copy).as<table_clock>(), table);
    copy_bytes(space(), clocks.as<void>(), copy.as<void>(), copy.bytes());
  }
};

/// An optimizer's rules, as its constructor is given them.
struct given_rules {
  struct named {
    std::string_view table;
    const void* rule;
  };

  const rule_calls* calls;
  const void* shared;
  list_ref<named> own = {};

  template <update_rule Rule>
  static given_rules of(const Rule& rule) {
    return {entry<typed_rule_calls<Rule>>()(), &rule};
  }

  template <model_like Model, update_rule... Rules>
  static given_rules of(const optimizer::by_table<Rules...>& rules) {
    static_assert(schema_model<Model>, "by_table names the tables of a collection: give a lone table its rule");
    given_rules made = of(rules.rule);
    made.own = {rules.tables.data(), std::ssize(rules.tables), [](const void* first, std::int64_t index) {
                  const auto& [name, rule] = static_cast<decltype(rules.tables.data())>(first)[index];
                  return named{name, &rule};
                }};
    return made;
  }
};

/// Fills in a core that has only its rounding and its seed. `state` is null unless the caller owns the state.
struct start_optimizer {
  static void run(optimizer_core& core, const model_ref& model, const given_rules& rules,
                  const any_allocator& allocator, const array_view<float>* state);
};

struct reset_optimizer {
  static void run(optimizer_core& core);
};

struct rebind_optimizer {
  static void run(optimizer_core& core, const model_ref& model);
};

/// Follows any change to the rules, the rounding or the seed.
struct apply_settings {
  static void run(optimizer_core& core);
};

struct count_state {
  static std::int64_t run(const model_ref& model, const given_rules& rules);
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
