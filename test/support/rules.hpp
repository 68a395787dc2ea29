// The library's update rules, made from the settings that the reference takes.
#pragma once

#include <embedbag/embedbag.hpp>

#include <concepts>

#include "support/reference.hpp"

namespace eb = embedbag;

namespace test {

using eb::optimizer::adagrad_rule;
using eb::optimizer::adam_rule;
using eb::optimizer::ftrl_rule;
using eb::optimizer::rowwise_adagrad_rule;
using eb::optimizer::sgd_rule;

template <class Rule>
Rule rule_from(const settings& chosen) {
  constexpr bool is_sgd = std::same_as<Rule, sgd_rule>;
  constexpr bool is_adam = std::same_as<Rule, adam_rule>;
  constexpr bool is_ftrl = std::same_as<Rule, ftrl_rule>;
  Rule made{.learning_rate = chosen.learning_rate};
  if constexpr (!is_ftrl) made.weight_decay = chosen.weight_decay;
  if constexpr (!is_sgd && !is_ftrl) made.epsilon = chosen.epsilon.value_or(made.epsilon);
  if constexpr (!is_sgd && !is_adam) {
    made.initial_accumulator = chosen.initial_accumulator.value_or(made.initial_accumulator);
  }
  if constexpr (is_adam) {
    made.beta1 = chosen.beta1.value_or(made.beta1);
    made.beta2 = chosen.beta2.value_or(made.beta2);
    made.epsilon_before_correction = chosen.as_sparse_adam;
  }
  if constexpr (is_ftrl) {
    made.l1 = chosen.l1;
    made.l2 = chosen.l2;
    made.beta = chosen.beta;
    made.start_from_rows = false;  // as in TensorFlow, which the reference follows
  }
  return made;
}

/// Calls function(the rule that the settings choose).
template <class Function>
void with_rule(const settings& chosen, const Function& function) {
  if (chosen.kind == rule::sgd) function(rule_from<sgd_rule>(chosen));
  if (chosen.kind == rule::adagrad) function(rule_from<adagrad_rule>(chosen));
  if (chosen.kind == rule::rowwise_adagrad) function(rule_from<rowwise_adagrad_rule>(chosen));
  if (chosen.kind == rule::adam) function(rule_from<adam_rule>(chosen));
  if (chosen.kind == rule::ftrl) function(rule_from<ftrl_rule>(chosen));
}

}  // namespace test
