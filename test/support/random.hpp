// Seeded inputs. The standard's distributions differ between libraries, so none is used.
#pragma once

#include <embedbag/core/arithmetic.hpp>

#include <array>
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

  grid values(std::int64_t rows, std::int64_t cols) {
    grid made(rows, cols);
    for (double& value : made.values) value = between(-1, 1);
    return made;
  }

  std::vector<std::int64_t> ids(std::int64_t id_count, std::int64_t rows) {
    std::vector<std::int64_t> made(static_cast<std::size_t>(id_count));
    for (std::int64_t& id : made) id = below(rows);
    return made;
  }

  std::vector<float> weights(std::int64_t id_count) {
    std::vector<float> made(static_cast<std::size_t>(id_count));
    for (float& weight : made) weight = static_cast<float>(between(0.25, 2));
    return made;
  }

  /// Bags of any length up to the longest, in any form and with any integer types that can hold them.
  batch bags(const batch_shape& shape) {
    constexpr std::array types{integer::int64, integer::int32, integer::uint32, integer::uint64};
    batch made{.offsets = {0}, .skip_bad_ids = shape.with_bad_ids};
    made.given_as = one_of({form::offsets, form::offsets, form::starts, form::fixed});
    if (shape.bags == 0 || shape.longest == 0) made.given_as = form::offsets;
    made.id_type = one_of(types);
    made.offset_type = one_of(types);
    for (std::int64_t bag = 0; bag < shape.bags; ++bag) {
      made.offsets.push_back(made.offsets.back() +
                             (made.given_as == form::fixed ? shape.longest : below(shape.longest + 1)));
    }
    made.ids = ids(made.offsets.back(), shape.rows);
    if (shape.weighted) made.weights = weights(count(made.ids));
    const std::int64_t negative = made.id_type == integer::uint32 ? 0xffffffffLL : -1;
    if (shape.padded) made.padding_id = one_in(2) ? negative : below(shape.rows);
    for (std::int64_t& id : made.ids) {
      if (shape.padded && one_in(4)) id = *made.padding_id;
      if (shape.with_bad_ids && one_in(5)) id = one_of({shape.rows, negative - 1, std::int64_t{0x7fffffff}});
    }
    return made;
  }

 private:
  std::uint64_t counter_;
};

}  // namespace test
