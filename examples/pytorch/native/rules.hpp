// The update rules.
#pragma once

#include <optional>
#include <string>

#include "tensors.hpp"

namespace embedbag_torch {

namespace opt = eb::optimizer;

using any_rule =
    opt::one_of<opt::sgd_rule, opt::momentum_rule, opt::adagrad_rule, opt::rowwise_adagrad_rule, opt::adam_rule,
                opt::partial_rowwise_adam_rule, opt::lamb_rule, opt::lars_rule, opt::ftrl_rule>;
using any_optimizer = opt::basic<any_rule>;

inline const char* name_of(const any_rule& rule) {
  return rule.visit([](auto chosen) { return chosen.name; });
}

/// The one hyperparameter that matters between steps, since a new key's state starts from it.
inline double initial_accumulator_of(const any_rule& rule) {
  return rule.visit([](auto chosen) {
    if constexpr (requires { chosen.initial_accumulator; }) return chosen.initial_accumulator;
    return 0.0;
  });
}

/// The rule of that name. Its other hyperparameters are the defaults.
template <eb::update_rule... Rules>
any_rule rule_named(const std::string& name, std::optional<double> accumulator, const opt::one_of<Rules...>* /*type*/) {
  const auto starting_there = [&](auto rule) {
    if constexpr (requires { rule.initial_accumulator; })
      rule.initial_accumulator = accumulator.value_or(rule.initial_accumulator);
    return any_rule(rule);
  };
  for (const any_rule& rule : {starting_there(Rules{})...}) {
    if (name == name_of(rule)) return rule;
  }
  throw std::invalid_argument("there is no update rule \"" + name + "\"");
}

inline eb::rounding rounding_for(bool stochastic) {
  return stochastic ? eb::rounding::stochastic : eb::rounding::nearest;
}

/// A function named as the rule is, of its hyperparameters in order.
template <eb::update_rule Rule, class... Hyperparameters>
void define_rule(nb::module_& module) {
  module.def(Rule::name, [](Hyperparameters... values) {
    const Rule rule = {values...};
    eb::detail::check_rule(rule);
    return any_rule(rule);
  });
}

inline void define_rules(nb::module_& module) {
  nb::class_<any_rule>(module, "Rule")
      .def_prop_ro("name", &name_of)
      .def("initial_state", [](const any_rule& rule, int64_t dim) {
        const eb::table<eb::layout::f32> one_row(1, dim);
        const auto [optimizer, owner] = given_to_python(any_optimizer(one_row, rule));
        return tensor_of(optimizer.state().data(), 1, optimizer.state().cols(), owner);
      });
  define_rule<opt::sgd_rule, double, double>(module);
  define_rule<opt::momentum_rule, double, double, double, bool>(module);
  define_rule<opt::adagrad_rule, double, double, double, double>(module);
  define_rule<opt::rowwise_adagrad_rule, double, double, double, double>(module);
  define_rule<opt::adam_rule, double, double, double, double, double, bool>(module);
  define_rule<opt::partial_rowwise_adam_rule, double, double, double, double, double>(module);
  define_rule<opt::lamb_rule, double, double, double, double, double>(module);
  define_rule<opt::lars_rule, double, double, double, double>(module);
  define_rule<opt::ftrl_rule, double, double, double, double, double, bool>(module);
}

}  // namespace embedbag_torch
