// An update rule with its state, for one table or for all the tables of a collection.
#pragma once

#include <embedbag/core/array_view.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/growing_array.hpp>
#include <embedbag/core/matrix.hpp>
#include <embedbag/core/moved.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/engine/model.hpp>
#include <embedbag/optimizer/rule.hpp>

#include <cstdint>
#include <iterator>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

/// The state of a dynamic table. Row 0 is never updated, and so keeps the starting values.
template <memory_space Space>
struct growing_state {
  growing_array<float, Space> values = {};
  std::int64_t rows = 0;
  /// Equal to the table's once this has updated it. Until then it is zero, and no other row means anything.
  std::uint64_t token = 0;
};

template <row_layout Layout>
constexpr void require_trainable() {
  static_assert(trainable_layout<Layout>,
                "an optimizer cannot update a quantised or read-only layout: train in floats, then convert()");
}

/// Lives in the optimizer's space, since a captured CUDA graph repeats its arguments.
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
  std::int64_t first_state;
};

template <memory_space Space>
struct optimizer_tables {
  std::vector<optimized_table> tables;
  buffer<table_clock, Space> clocks = {};
  std::vector<growing_state<Space>> growing = {};  // by table, if any is dynamic

  const optimized_table& at(std::int64_t table) const {
    if (table < 0 || table >= std::ssize(tables)) {
      fail(errc::bad_argument, {"there is no table ", table, ": the optimizer has ", tables.size()});
    }
    return tables[static_cast<std::size_t>(table)];
  }

  void require_shape(std::int64_t table, const table_shape& given) const {
    const table_shape& made = at(table).shape;
    if (given.dynamic != made.dynamic) {
      fail(errc::bad_shape, {"the optimizer was made for a ", made.dynamic ? "dynamic" : "static", " table, but table ",
                             table, " is not one"});
    }
    if (given.rows != made.rows || given.dim != made.dim || given.frozen != made.frozen) {
      fail(errc::bad_shape,
           {"the optimizer was made for a ", made.frozen ? "frozen " : "", "table of ", made.rows, " by ", made.dim,
            ", but table ", table, " is ", given.frozen ? "frozen, " : "", given.rows, " by ", given.dim});
    }
  }
};

/// Throws errc::bad_shape unless the model has the shape that the optimizer was made for.
template <class Optimizer, model_like Model>
void require_made_for(const Optimizer& optimizer, const Model& model) {
  require_trainable<layout_of<Model>>();
  const std::int64_t count = tables_of(model).size();
  if (optimizer.table_count() == 0) fail(moved_from("the optimizer"));
  if (count != optimizer.table_count()) {
    fail(errc::bad_shape, {"the optimizer was made for ", optimizer.table_count(), " tables, but there are ", count});
  }
  for (std::int64_t table = 0; table < count; ++table)
    internals(optimizer).require_shape(table, shape_of(model, table));
}

}  // namespace EMBEDBAG_DETAIL

/// What an optimizer can be made for.
template <class Model>
concept trainable_model = model_like<Model>;

namespace optimizer {

/// What every optimizer takes after its rule.
template <memory_space Space = memory::host>
struct options {
  embedbag::rounding rounding = rounding::stochastic;
  /// Of the stochastic rounding.
  std::uint64_t seed = 0;
  allocator_ref<Space> allocator = {};
  /// The caller's memory for the state, state_size() floats, used as it stands; reset() starts it afresh. The
  /// state of dynamic tables is no part of it: that grows, from the allocator.
  std::optional<array_view<float, Space>> state = std::nullopt;
};

/// Holds a rule, its state and the step count, but not the model: updates refuse a model of another shape. It serves
/// one call at a time. Members that read or set what lives on a device wait for it, unless they take a back end. Those
/// that take a table's index throw errc::bad_argument if there is no such table.
template <update_rule Rule, memory_space Space = memory::host>
class basic {
 public:
  using rule_type = Rule;
  using space_type = Space;

  /// Throws errc::bad_argument if a hyperparameter is out of range.
  template <trainable_model Model>
  EMBEDBAG_API basic(const Model& model, const Rule& rule, const options<Space>& settings = {})
      : rule_(rule),
        rounding_(settings.rounding),
        seed_(settings.seed),
        internals_{std::vector<detail::optimized_table>(static_cast<std::size_t>(detail::tables_of(model).size()))} {
    detail::require_trainable<detail::layout_of<Model>>();
    detail::check_rule(rule);
    buffer<detail::table_clock> clocks(table_count());
    std::int64_t size = 0;
    for (std::int64_t index = 0; index < table_count(); ++index) {
      const detail::table_shape shape = detail::shape_of(model, index);
      const double rate = checked_rate(shape.learning_rate ? *shape.learning_rate : rule.learning_rate);
      clocks.data()[index] = {0, rate, shape.learning_rate.has_value()};
      internals_.tables[static_cast<std::size_t>(index)] = {shape, size};
      if (shape.dynamic && !shape.frozen) add_growing(index, settings.allocator);
      size += state_size_of(shape);
    }
    internals_.clocks = buffer<detail::table_clock, Space>(clocks.size(), settings.allocator);
    detail::copy_elements<Space, memory::host>(internals_.clocks.data(), clocks.data(), clocks.size());
    if (settings.state) {
      if (settings.state->size() != size) {
        detail::fail(errc::bad_shape, {"state has ", settings.state->size(), " floats, but ", size, " are needed"});
      }
      state_ = settings.state->data();
    } else {
      owned_state_ = detail::uninitialized_buffer<float, Space>(size, settings.allocator);
      state_ = owned_state_.data();
      reset();
    }
  }

  /// The number of floats of state that a model needs.
  template <trainable_model Model>
  EMBEDBAG_API static std::int64_t state_size(const Model& model) {
    std::int64_t size = 0;
    for (std::int64_t index = 0; index < detail::tables_of(model).size(); ++index) {
      size += state_size_of(detail::shape_of(model, index));
    }
    return size;
  }

  EMBEDBAG_API const Rule& rule() const { return rule_; }
  EMBEDBAG_API embedbag::rounding rounding() const { return rounding_; }
  std::uint64_t seed() const { return seed_; }
  EMBEDBAG_API void set_seed(std::uint64_t seed) { seed_ = seed; }
  EMBEDBAG_API std::int64_t table_count() const { return std::ssize(internals_.tables); }

  /// A table's state, a row for each of its rows: `dim` floats for each column state, then the row states. A frozen
  /// table has none. A dynamic table's is read by key, with export_entries().
  EMBEDBAG_API matrix_view<float, Space> state(std::int64_t table = 0) & { return state_of(table); }
  EMBEDBAG_API matrix_view<const float, Space> state(std::int64_t table = 0) const& { return state_of(table); }
  EMBEDBAG_NOT_ON_TEMPORARY(state);

  /// Puts the state and the step count back to their starting values.
  EMBEDBAG_API void reset() {
    for (std::int64_t table = 0; table < table_count(); ++table)
      fill_initial(state_of(table), internals_.at(table).shape.dim);
    for (detail::growing_state<Space>& grown : internals_.growing) grown.token = 0;
    set_step(0);
  }

  /// How many updates have been made, empty ones too.
  EMBEDBAG_API std::int64_t step() const {
    return table_count() > 0 ? detail::fetch<Space>(internals_.clocks.data()).step : 0;
  }

  /// Throws errc::bad_argument if it is negative.
  EMBEDBAG_API void set_step(std::int64_t step) {
    if (step < 0) detail::fail(errc::bad_argument, {"step is ", step, ", but must be at least 0"});
    edit_clocks([&](detail::table_clock* clocks, std::int64_t table) { clocks[table].step = step; });
  }

  /// The rate of the tables that have none of their own.
  EMBEDBAG_API double learning_rate() const { return rule_.learning_rate; }

  /// Throws errc::bad_argument if the rule refuses that rate.
  EMBEDBAG_API void set_learning_rate(double rate) {
    checked_rate(rate);
    edit_clocks([&](detail::table_clock* clocks, std::int64_t table) { detail::set_shared_rate{clocks, rate}(table); });
    rule_.learning_rate = rate;
  }

  /// The same, in order with the back end's other calls and without waiting.
  template <class Backend>
    requires reachable_from<Space, typename Backend::space_type>
  EMBEDBAG_API void set_learning_rate(Backend& backend, double rate) {
    detail::primitives_of(backend).for_each(table_count(),
                                            detail::set_shared_rate{internals_.clocks.data(), checked_rate(rate)});
    rule_.learning_rate = rate;
  }

  /// A table's own rate, if it has one.
  EMBEDBAG_API std::optional<double> table_learning_rate(std::int64_t table) const {
    internals_.at(table);
    const detail::table_clock clock = detail::fetch<Space>(internals_.clocks.data() + table);
    return clock.has_own_rate ? std::optional(clock.learning_rate) : std::nullopt;
  }

  /// With std::nullopt, the table follows learning_rate() again.
  EMBEDBAG_API void set_table_learning_rate(std::int64_t table, std::optional<double> rate) {
    internals_.at(table);
    const detail::table_clock clock = {step(), checked_rate(rate ? *rate : learning_rate()), rate.has_value()};
    detail::copy_elements<Space, memory::host>(internals_.clocks.data() + table, &clock, 1);
  }

 private:
  friend detail::access;

  EMBEDBAG_API static std::int64_t state_size_of(const detail::table_shape& shape) {
    return shape.frozen || shape.dynamic ? 0 : detail::element_count(shape.rows, detail::state_width<Rule>(shape.dim));
  }

  EMBEDBAG_API void add_growing(std::int64_t table, allocator_ref<Space> allocator) {
    internals_.growing.resize(static_cast<std::size_t>(table_count()));
    internals_.growing[static_cast<std::size_t>(table)] = {
        detail::growing_array<float, Space>(allocator, detail::state_width<Rule>(internals_.at(table).shape.dim)), 1};
    fill_initial(state_of(table), internals_.at(table).shape.dim);
  }

  EMBEDBAG_API double checked_rate(double rate) const {
    Rule changed = rule_;
    changed.learning_rate = rate;
    detail::check_rule(changed);
    return rate;
  }

  EMBEDBAG_API matrix_view<float, Space> state_of(std::int64_t table) const {
    const auto& [shape, first_state] = internals_.at(table);
    if (shape.dynamic && !shape.frozen) {
      const detail::growing_state<Space>& grown = internals_.growing[static_cast<std::size_t>(table)];
      return {grown.values.data(), grown.rows, detail::state_width<Rule>(shape.dim)};
    }
    return {state_ + first_state, shape.frozen ? 0 : shape.rows, detail::state_width<Rule>(shape.dim)};
  }

  EMBEDBAG_API void fill_initial(matrix_view<float, Space> rows, std::int64_t dim) const {
    const std::int64_t size = rows.rows() * rows.cols();
    if (size == 0) return;
    buffer<float> first_row(rows.cols());
    const std::int64_t column_floats = detail::column_states_of<Rule> * dim;
    for (std::int64_t i = 0; i < rows.cols(); ++i) {
      const std::int64_t which = i < column_floats ? i / dim : detail::column_states_of<Rule> + i - column_floats;
      first_row.data()[i] = static_cast<float>(detail::initial_state_of(rule_, static_cast<int>(which)));
    }
    detail::copy_elements<Space, memory::host>(rows.data(), first_row.data(), rows.cols());
    for (std::int64_t done = rows.cols(); done < size; done *= 2) {
      detail::copy_elements<Space, Space>(rows.data() + done, rows.data(), detail::smaller(done, size - done));
    }
  }

  template <class Edit>
  EMBEDBAG_API void edit_clocks(const Edit& edit) {
    if constexpr (std::same_as<Space, memory::host>) {
      for (std::int64_t table = 0; table < table_count(); ++table) edit(internals_.clocks.data(), table);
    } else {
      buffer<detail::table_clock> clocks(table_count());
      detail::copy_elements<memory::host, Space>(clocks.data(), internals_.clocks.data(), table_count());
      for (std::int64_t table = 0; table < table_count(); ++table) edit(clocks.data(), table);
      detail::copy_elements<Space, memory::host>(internals_.clocks.data(), clocks.data(), table_count());
    }
  }

  Rule rule_;
  embedbag::rounding rounding_;
  std::uint64_t seed_;
  detail::optimizer_tables<Space> internals_;
  buffer<float, Space> owned_state_;
  float* state_ = nullptr;
};

template <trainable_model Model, update_rule Rule>
basic(const Model&, const Rule&, const options<typename Model::space_type>& = {})
    -> basic<Rule, typename Model::space_type>;

}  // namespace optimizer
}  // namespace embedbag::inline EMBEDBAG_ABI

/// Defines the optimizer `name<Space>` of a rule, whose space is deduced from the model that it is made for.
#define EMBEDBAG_DEFINE_OPTIMIZER(name, rule)                                                             \
  template <::embedbag::memory_space Space = ::embedbag::memory::host>                                    \
  struct name : ::embedbag::optimizer::basic<rule, Space> { /* NOLINT(bugprone-macro-parentheses) */      \
    template <::embedbag::trainable_model Model>                                                          \
    EMBEDBAG_API name(const Model& model, const rule& chosen,                                             \
                      const ::embedbag::optimizer::options<Space>& settings = {})                         \
        : ::embedbag::optimizer::basic<rule, Space>(model, chosen, settings) {}                           \
  };                                                                                                      \
  template <::embedbag::trainable_model Model>                                                            \
  name(const Model&, const rule&, const ::embedbag::optimizer::options<typename Model::space_type>& = {}) \
      ->name<typename Model::space_type> /* NOLINT(bugprone-macro-parentheses) */
