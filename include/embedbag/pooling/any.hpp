// A pooling chosen at run time, as a config file does.
#pragma once

#include <embedbag/core/config.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/pooling/pooling.hpp>
#include <embedbag/pooling/rules.hpp>

#include <cstdint>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::pooling {

/// Any of the shipped poolings, by default `sum`.
class any {
 public:
  combiner combines = combiner::add;

  any() = default;
  any(sum /*rule*/) {}
  any(mean /*rule*/) : divisor_(divided_as::mean) {}
  any(mean_by_count /*rule*/) : divisor_(divided_as::mean_by_count) {}
  any(sqrtn /*rule*/) : divisor_(divided_as::sqrtn) {}
  any(max /*rule*/) : combines(combiner::max) {}
  any(min /*rule*/) : combines(combiner::min) {}
  any(none /*rule*/) : combines(combiner::none) {}

  /// The pooling of that name, such as "mean". Throws errc::bad_argument if there is none.
  static any named(std::string_view name) {
    for (const any rule :
         {any(), any(mean{}), any(mean_by_count{}), any(sqrtn{}), any(max{}), any(min{}), any(none{})}) {
      if (name == rule.name()) return rule;
    }
    detail::fail(errc::bad_argument,
                 {"the pooling \"", name, "\" is not one of sum, mean, mean_by_count, sqrtn, max, min and none"});
  }

  /// What named() takes.
  const char* name() const {
    constexpr const char* sums[] = {"sum", "mean", "mean_by_count", "sqrtn"};
    constexpr const char* combiners[] = {"sum", "max", "min", "none"};
    return combines == combiner::add ? sums[static_cast<int>(divisor_)] : combiners[static_cast<int>(combines)];
  }

  EMBEDBAG_INLINE double divisor(const bag_totals& bag) const {
    if (divisor_ == divided_as::mean) return mean::divisor(bag);
    if (divisor_ == divided_as::mean_by_count) return mean_by_count::divisor(bag);
    return divisor_ == divided_as::sqrtn ? sqrtn::divisor(bag) : 1;
  }

  EMBEDBAG_INLINE double divisor_slope(const bag_totals& bag, double weight) const {
    if (divisor_ == divided_as::mean) return mean::divisor_slope(bag, weight);
    return divisor_ == divided_as::sqrtn ? sqrtn::divisor_slope(bag, weight) : 0;
  }

  bool operator==(const any&) const = default;

  // The rest is for the library.

  EMBEDBAG_INLINE bool divides() const { return divisor_ != divided_as::sum; }

 private:
  enum class divided_as : std::uint8_t { sum, mean, mean_by_count, sqrtn };

  divided_as divisor_ = divided_as::sum;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::pooling
