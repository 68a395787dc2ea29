// Random draws that are the same with every standard library, which <random>'s distributions are not.
#pragma once

#include <concepts>
#include <cstdint>
#include <random>
#include <utility>
#include <vector>

namespace example {

/// A seeded source of random numbers.
class random_source {
 public:
  explicit random_source(std::uint64_t seed) : engine_(seed) {}

  /// An integer in [0, count).
  template <std::integral Integer>
  Integer below(Integer count) {
    return static_cast<Integer>(engine_() % static_cast<std::uint64_t>(count));
  }

  /// A number in [0, 1).
  double fraction() { return static_cast<double>(engine_() >> 11) * 0x1p-53; }

  /// Puts `values` in a random order.
  template <std::movable Value>
  void shuffle(std::vector<Value>& values) {
    for (auto left = values.size(); left > 1; --left) std::swap(values[left - 1], values[below(left)]);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace example
