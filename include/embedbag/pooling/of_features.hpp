// The poolings of a collection's features. A device cannot call the function pointers that pooling::any keeps for a
// user-defined pooling, so the call must list their types.
#pragma once

#include <embedbag/pooling/any.hpp>

#include <concepts>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {
namespace pooling {

/// The pooling argument of a call on a collection, in which each feature has its own pooling. On a device, `Own` must
/// list the user-defined types, as in `lookup<pooling::of_features<damped_mean>>(...)`.
template <pooling_rule... Own>
struct of_features {
  static constexpr combiner combines = combiner::add;
};

}  // namespace pooling

namespace EMBEDBAG_DETAIL {

template <class Pooling>
inline constexpr bool is_of_features = false;
template <class... Own>
inline constexpr bool is_of_features<pooling::of_features<Own...>> = true;

/// A pooling::any that calls the listed types directly.
template <pooling_rule... Own>
struct any_among : pooling::any {
  int index = -1;  // in `Own`

  explicit any_among(const pooling::any& rule) : any(rule) {
    int next = 0;
    ((index = holds<Own>() ? next : index, ++next), ...);
  }

  EMBEDBAG_INLINE double divisor(const bag_totals& bag) const {
    double result = 0;
    const bool is_own = visit([&](const auto& own) {
      if constexpr (has_divisor<decltype(own)>) result = own.divisor(bag);
    });
    return is_own ? result : any::divisor(bag);
  }

  EMBEDBAG_INLINE double divisor_slope(const bag_totals& bag, double weight) const {
    double result = 0;
    const bool is_own = visit([&](const auto& own) {
      if constexpr (has_slope<decltype(own)>) result = own.divisor_slope(bag, weight);
    });
    return is_own ? result : any::divisor_slope(bag, weight);
  }

 private:
  template <class One>
  bool holds() const {
    if constexpr (has_divisor<One>) return internals(*this).own == &own_pooling_of<One>;
    return false;
  }

  template <class Function>
  EMBEDBAG_INLINE bool visit(const Function& function) const {
    int next = 0;
    return ((index == next++ && (function(*reinterpret_cast<const Own*>(internals(*this).own_rule)), true)) || ...);
  }
};

/// False if the type alone shows that the pooling is never max or min.
template <pooling_rule Pooling>
inline constexpr bool may_pick_a_row = [] {
  if constexpr (fixed_combiner<Pooling> && !is_of_features<Pooling>) return picks_a_row(Pooling::combines);
  return true;
}();

/// Returns a feature's pooling as a call's kernels take it. `own` points to the Pooling of a call on one table.
template <pooling_rule Pooling>
auto typed_pooling([[maybe_unused]] const pooling::any& rule, [[maybe_unused]] const void* own, Pooling* /*type*/) {
  if constexpr (std::is_empty_v<Pooling> && std::default_initializable<Pooling>) {
    return Pooling{};
  } else {
    return *static_cast<const Pooling*>(own);
  }
}

template <class... Own>
auto typed_pooling(const pooling::any& rule, const void* /*own*/, pooling::of_features<Own...>* /*type*/) {
  return std::conditional_t < sizeof...(Own) == 0, pooling::any, any_among < Own... >> (rule);
}

/// Whether a device's kernels, compiled for `Pooling`, can apply this rule.
template <pooling_rule Pooling>
bool is_compiled_in(const pooling::any& rule) {
  if constexpr (is_of_features<Pooling> && !std::same_as<Pooling, pooling::of_features<>>) {
    if (typed_pooling(rule, nullptr, static_cast<Pooling*>(nullptr)).index >= 0) return true;
  }
  return internals(rule).own == nullptr || !(is_of_features<Pooling> || std::derived_from<Pooling, pooling::any>);
}

/// Lets pooling::any hold a pooling of any size.
template <has_divisor Pooling>
struct borrowed_pooling {
  const Pooling* rule;
  combiner combines;

  double divisor(const bag_totals& bag) const { return rule->divisor(bag); }

  double divisor_slope([[maybe_unused]] const bag_totals& bag, [[maybe_unused]] double weight) const {
    if constexpr (has_slope<Pooling>) return rule->divisor_slope(bag, weight);
    return 0;
  }
};

/// The pooling that a call names. It borrows the argument.
struct call_pooling {
  pooling::any rule;
  const void* typed = nullptr;
  bool (*is_compiled)(const pooling::any&) = nullptr;  // null on the host, which can apply any

  template <bool OnHost, pooling_rule Pooling>
  static call_pooling of(const Pooling& given) {
    static_assert(has_sound_hooks<Pooling>);
    call_pooling made = {{}, &given};
    if constexpr (!OnHost) made.is_compiled = is_compiled_in<Pooling>;
    if constexpr (std::derived_from<Pooling, pooling::any> || !has_divisor<Pooling> ||
                  (sizeof(Pooling) <= sizeof(any_divisor::own_rule) && alignof(Pooling) <= 8)) {
      made.rule = given;
    } else {
      made.rule = borrowed_pooling<Pooling>{&given, given.combines};
    }
    return made;
  }

  status check(const pooling::any& of_feature) const {
    if (is_compiled == nullptr || is_compiled(of_feature)) return {};
    return {errc::bad_argument,
            {"a device needs the type of a pooling of your own: call lookup<pooling::of_features<yours>>(...) and so "
             "on. A lone table can take the pooling itself, as lookup<yours>(...)"}};
  }
};

inline bool lacks_slope(const pooling::any& rule) {
  return internals(rule).own != nullptr && internals(rule).own->divisor_slope == nullptr;
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
