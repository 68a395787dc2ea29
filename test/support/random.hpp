// Seeded inputs. The standard's distributions differ between libraries, so none is used.
#pragma once

#include <embedbag/core/arithmetic.hpp>

#include <cstdint>
#include <initializer_list>
#include <vector>

#include "support/grid.hpp"
#include "support/reference.hpp"

namespace test {

/// What random::bags makes.
struct batch_shape {
  std::int64_t rows = 0;
  std::int64_t bags = 9;
  std::int64_t longest = 7;
  bool weighted = false;
  bool padded = false;
  bool with_bad_ids = false;  // which the batch skips
};

class random {
 public:
  explicit random(std::uint64_t seed) : counter_(embedbag::detail::scramble(seed)) {}

  std::int64_t below(std::int64_t limit) {
    return static_cast<std::int64_t>(embedbag::detail::scramble(counter_++) % static_cast<std::uint64_t>(limit));
  }

  bool one_in(std::int64_t odds) { return below(odds) == 0; }

  /// A value that a float holds exactly, with a full mantissa so that the order of additions shows.
  double between(double low, double high) {
    return static_cast<float>(low + (high - low) * static_cast<double>(below(1LL << 40)) * 0x1p-40);
  }

  template <class Choices>
  auto one_of(const Choices& choices) {
    return *(choices.begin() + below(count(choices)));
  }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return one_of<std::initializer_list<T>>(choices);
  }

  grid values(std::int64_t rows, std::int64_t cols);
  std::vector<std::int64_t> ids(std::int64_t id_count, std::int64_t rows);
  std::vector<float> weights(std::int64_t id_count);

  /// Bags of any length up to the longest, in any form and with any integer types that can hold them.
  batch bags(const batch_shape& shape);

 private:
  std::uint64_t counter_;
};

}  // namespace test
