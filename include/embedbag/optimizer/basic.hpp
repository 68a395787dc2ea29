// An update rule with its state, for one table or for all the tables of a collection.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/model/type_checks.hpp>
#include <embedbag/optimizer/core.hpp>

#include <concepts>
#include <cstdint>
#include <optional>

namespace embedbag::inline EMBEDBAG_ABI {

namespace optimizer {

/// The options that every optimizer's constructor takes after its rule.
template <memory_space Space = memory::host>
struct options {
  embedbag::rounding rounding = rounding::stochastic;
  /// The seed of the stochastic rounding.
  std::uint64_t seed = 0;
  allocator_ref<Space> allocator = {};
  /// Caller-owned memory for the state: state_size() floats, which must outlive the optimizer. Its contents are used as
  /// they are, and reset() initialises them. It excludes the state of dynamic tables, which grows and comes from
  /// `allocator`.
  std::optional<array_view<float, Space>> state = std::nullopt;
};

/// An optimizer: an update rule, its state and the step count. It does not hold the model, but its state belongs to the
/// tables that it was made for, and an update of any others throws. It serves one call at a time.
///
/// Members that read or write device memory wait for the device, unless they take a back end. Members that take a table
/// index throw errc::bad_argument if there is no such table.
template <update_rule Rule, memory_space Space = memory::host>
class basic {
 public:
  using rule_type = Rule;
  using space_type = Space;

  /// Throws errc::bad_argument if a hyperparameter is out of range.
  template <model_like Model>
  EMBEDBAG_API basic(const Model& model, const Rule& rule, const options<Space>& settings = {}) {
    start(model, detail::given_rules::of(rule), settings);
  }

  /// Gives the named tables their own rules. Also throws if a name is repeated, unknown, or that of a frozen table.
  template <model_like Model, update_rule... Rules>
    requires std::same_as<Rule, one_of<Rules...>>
  EMBEDBAG_API basic(const Model& model, const by_table<Rules...>& rules, const options<Space>& settings = {}) {
    start(model, detail::given_rules::of<Model>(rules), settings);
  }

  /// The number of floats of state that a model needs.
  template <model_like Model>
    requires(!detail::is_rule_choice<Rule>)
  EMBEDBAG_API static std::int64_t state_size(const Model& model) {
    return detail::entry<detail::count_state>()(detail::ref_of(model),
                                                {detail::entry<detail::typed_rule_calls<Rule>>()(), nullptr});
  }

  template <model_like Model, update_rule... Rules>
    requires std::same_as<Rule, one_of<Rules...>>
  EMBEDBAG_API static std::int64_t state_size(const Model& model, const by_table<Rules...>& rules) {
    return detail::entry<detail::count_state>()(detail::ref_of(model), detail::given_rules::of<Model>(rules));
  }

  /// The rule of the tables that have no rule of their own.
  EMBEDBAG_API const Rule& rule() const { return *static_cast<const Rule*>(internals_.shared_rule()); }

  EMBEDBAG_API Rule rule(std::int64_t table) const { return *static_cast<const Rule*>(internals_.rule(table)); }

  /// Replaces rule() between steps, its learning rate included. Throws errc::bad_argument if a hyperparameter is out of
  /// range, or if `changed` holds a different type of rule.
  EMBEDBAG_API void set_rule(const Rule& changed) {
    require_same_kind(changed, rule());
    set_learning_rate(changed.learning_rate);
    *static_cast<Rule*>(internals_.shared_rule()) = changed;
    detail::entry<detail::apply_settings>()(internals_);
  }

  /// Changes a table's hyperparameters between steps. `changed.learning_rate` becomes the table's own rate. Throws
  /// errc::bad_argument if `changed` holds a different type of rule from the table's current one.
  EMBEDBAG_API void set_rule(std::int64_t table, const Rule& changed)
    requires detail::is_rule_choice<Rule>
  {
    require_same_kind(changed, rule(table));
    *static_cast<Rule*>(internals_.place_of_rule(table)) = changed;
    internals_.tables.data()[table].has_own_rule = true;
    set_table_learning_rate(table, changed.learning_rate);
    detail::entry<detail::apply_settings>()(internals_);
  }

  EMBEDBAG_API embedbag::rounding rounding() const { return internals_.mode; }
  EMBEDBAG_API void set_rounding(embedbag::rounding mode) {
    internals_.mode = mode;
    detail::entry<detail::apply_settings>()(internals_);
  }

  EMBEDBAG_API std::uint64_t seed() const { return internals_.seed; }
  EMBEDBAG_API void set_seed(std::uint64_t seed) {
    internals_.seed = seed;
    detail::entry<detail::apply_settings>()(internals_);
  }
  EMBEDBAG_API std::int64_t table_count() const { return internals_.table_count(); }

  /// Returns a table's state, with one row per table row: `dim` floats for each column state, then the row states. A
  /// frozen table has no state. Read a dynamic table's state by key, with export_entries().
  EMBEDBAG_API matrix_view<float, Space> state(std::int64_t table = 0) & { return state_of(table); }
  EMBEDBAG_API matrix_view<const float, Space> state(std::int64_t table = 0) const& { return state_of(table); }
  EMBEDBAG_NOT_ON_TEMPORARY(state);

  /// Makes the state belong to a copy of the model, and no longer to the original. Throws errc::bad_shape if the shapes
  /// differ, and errc::bad_argument if a dynamic table was not made by copy_to() since the last step.
  template <model_like Model>
  EMBEDBAG_API void rebind(Model&& copy) {
    static_assert(detail::writable_model<Model>,
                  "an optimizer updates its tables, and these are const or a read-only view");
    detail::entry<detail::rebind_optimizer>()(internals_, detail::ref_of(copy));
  }

  /// Resets the state and the step count to their initial values. The next step may then be on any model of the same
  /// shape.
  EMBEDBAG_API void reset() { detail::entry<detail::reset_optimizer>()(internals_); }

  /// The number of updates so far, including empty ones.
  EMBEDBAG_API std::int64_t step() const { return internals_.step(); }

  /// Throws errc::bad_argument if `step` is negative.
  EMBEDBAG_API void set_step(std::int64_t step) { internals_.set_step(step); }

  /// The learning rate of the tables that have no rate of their own.
  EMBEDBAG_API double learning_rate() const { return rule().learning_rate; }

  /// Sets the rate of the tables that have no rate of their own. Throws errc::bad_argument if a rule rejects it.
  EMBEDBAG_API void set_learning_rate(double rate) { internals_.set_rate(rate); }

  /// Sets the same rate without waiting: the change is queued in order with the back end's other calls.
  template <class Backend>
    requires reachable_from<Space, typename Backend::space_type>
  EMBEDBAG_API void set_learning_rate(Backend& backend, double rate) {
    internals_.check_shared_rate(rate);
    detail::primitives_of(backend).for_each(table_count(),
                                            detail::set_shared_rate{internals_.clocks.as<detail::table_clock>(), rate});
    internals_.shared_rate() = rate;
  }

  /// Returns a table's own learning rate, or std::nullopt if it follows learning_rate().
  EMBEDBAG_API std::optional<double> table_learning_rate(std::int64_t table) const {
    return internals_.own_rate(table);
  }

  /// Gives a table its own learning rate. With std::nullopt, the table follows learning_rate() again.
  EMBEDBAG_API void set_table_learning_rate(std::int64_t table, std::optional<double> rate) {
    internals_.set_own_rate(table, rate);
  }

 private:
  friend detail::access;

  template <model_like Model>
  EMBEDBAG_API EMBEDBAG_COLD void start(const Model& model, const detail::given_rules& rules,
                                        const options<Space>& settings) {
    detail::require_trainable<detail::layout_of<Model>>();
    internals_.mode = settings.rounding;
    internals_.seed = settings.seed;
    array_view<float> state;
    if (settings.state) state = {settings.state->data(), settings.state->size()};
    detail::entry<detail::start_optimizer>()(internals_, detail::ref_of(model), rules,
                                             detail::any_allocator::of(settings.allocator),
                                             settings.state ? &state : nullptr);
  }

  /// Also checks the hyperparameters of `changed`.
  EMBEDBAG_API static void require_same_kind(const Rule& changed, [[maybe_unused]] const Rule& current) {
    if constexpr (detail::is_rule_choice<Rule>) {
      if (changed.index() != current.index())
        detail::fail(errc::bad_argument, {"the optimizer has the state of another kind of rule"});
    }
    detail::check_rule(changed);
  }

  EMBEDBAG_API matrix_view<float, Space> state_of(std::int64_t table) const {
    const detail::optimized_table& kept = internals_.at(table);
    return {kept.state_data(), kept.state_rows(), kept.state_width()};
  }

  detail::optimizer_core internals_;
};

template <model_like Model, update_rule Rule>
basic(const Model&, const Rule&, const options<typename Model::space_type>& = {})
    -> basic<Rule, typename Model::space_type>;

template <model_like Model, update_rule... Rules>
basic(const Model&, const by_table<Rules...>&, const options<typename Model::space_type>& = {})
    -> basic<one_of<Rules...>, typename Model::space_type>;

}  // namespace optimizer
}  // namespace embedbag::inline EMBEDBAG_ABI

/// Defines the optimizer class `name<Space>` for a rule. `Space` is deduced from the model passed to its constructor.
#define EMBEDBAG_DEFINE_OPTIMIZER(name, rule)                                                             \
  template <::embedbag::memory_space Space = ::embedbag::memory::host>                                    \
  struct name : ::embedbag::optimizer::basic<rule, Space> { /* NOLINT(bugprone-macro-parentheses) */      \
    template <::embedbag::model_like Model>                                                               \
    EMBEDBAG_API name(const Model& model, const rule& chosen,                                             \
                      const ::embedbag::optimizer::options<Space>& settings = {})                         \
        : ::embedbag::optimizer::basic<rule, Space>(model, chosen, settings) {}                           \
  };                                                                                                      \
  template <::embedbag::model_like Model>                                                                 \
  name(const Model&, const rule&, const ::embedbag::optimizer::options<typename Model::space_type>& = {}) \
      ->name<typename Model::space_type> /* NOLINT(bugprone-macro-parentheses) */
