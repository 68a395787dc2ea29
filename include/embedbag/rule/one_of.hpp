// An update rule chosen at run time, so that the tables of one collection can have different ones.
#pragma once

#include <embedbag/core/variant.hpp>
#include <embedbag/rule/rule.hpp>
#include <embedbag/rule/step_plan.hpp>

#include <concepts>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace optimizer {

/// Holds any one of `Rules`. Each of them converts to it implicitly.
template <update_rule... Rules>
class one_of {
 public:
  /// Initialised from the chosen rule's learning rate, which it then overrides.
  double learning_rate;

  template <class Chosen>
    requires(std::same_as<Chosen, Rules> || ...)
  EMBEDBAG_API one_of(const Chosen& chosen) : learning_rate(chosen.learning_rate), chosen_(chosen) {}

  /// The index of the chosen rule in `Rules`.
  EMBEDBAG_API int index() const { return chosen_.index(); }

  /// Calls `function` with the chosen rule, and returns its result.
  template <class Function>
  EMBEDBAG_INLINE auto visit(const Function& function) const {
    return chosen_.visit(at_rate<Function>{learning_rate, function});
  }

 private:
  /// Not a lambda, since nvcc lets none of those call a function of the host's.
  template <class Function>
  struct at_rate {
    double rate;
    const Function& function;

    EMBEDBAG_MAY_CALL_HOST
    template <class Chosen>
    EMBEDBAG_INLINE auto operator()(Chosen chosen) const {
      chosen.learning_rate = rate;
      return function(chosen);
    }
  };

  detail::variant<Rules...> chosen_;
};

/// Pass this to an optimizer in place of a single rule, to give the tables of a collection different rules.
template <update_rule... Rules>
struct by_table {
  /// The rule of every table that `tables` does not name.
  one_of<Rules...> rule;
  /// Pairs of a table's name and its rule. Each rule's learning rate becomes that table's own rate.
  std::vector<std::pair<std::string, one_of<Rules...>>> tables = {};
};

}  // namespace optimizer

namespace EMBEDBAG_DETAIL {

template <class Rule>
inline constexpr bool is_rule_choice = false;

template <update_rule... Rules>
inline constexpr bool is_rule_choice<optimizer::one_of<Rules...>> = true;

/// Calls `function` with the rule, or for a one_of with the rule that it holds, and returns its result.
template <update_rule Rule, class Function>
auto visit_rule(const Rule& rule, const Function& function) {
  if constexpr (is_rule_choice<Rule>) {
    return rule.visit(function);
  } else {
    return function(rule);
  }
}

template <update_rule... Rules>
void check_rule(const optimizer::one_of<Rules...>& rule) {
  rule.visit([](const auto& chosen) { check_rule(chosen); });
}

template <update_rule... Rules>
class step_plan<optimizer::one_of<Rules...>> : public variant<step_plan<Rules>...> {
  using plans = variant<step_plan<Rules>...>;

 public:
  EMBEDBAG_INLINE step_plan(const optimizer::one_of<Rules...>& rule, std::int64_t step, rounding mode,
                            std::uint64_t seed, step_phase phase)
      : plans(rule.visit([&]<class Chosen>(const Chosen& chosen)
                             EMBEDBAG_LAMBDA { return plans(step_plan<Chosen>(chosen, step, mode, seed, phase)); })) {}
};

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
