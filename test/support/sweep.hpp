// What the tests in behaviour/engine/ share.
#pragma once

#include <array>
#include <cstdint>

#include "support/catch.hpp"
#include "support/engine.hpp"
#include "support/random.hpp"

namespace test {

using embedbag::errc;

/// Both sides of each pack's width and of each tile's.
inline constexpr std::array<std::int64_t, 24> widths{1,  2,  3,  4,  5,  7,  8,   9,   15,  16,  17,  31,
                                                     32, 33, 48, 64, 65, 96, 127, 128, 129, 256, 257, 1280};

inline void on_each_engine(const std::function<void(engine&)>& check) {
  for (const auto& each : engines()) {
    INFO("on " << each->name());
    check(*each);
  }
}

/// Half of the time, dense and aligned.
inline placement any_placement(random& draw) {
  return draw.one_in(2) ? placement{} : placement{.gap = draw.below(6), .skew = draw.below(4)};
}

/// A format that a table's lookups may be written in.
inline format any_output(random& draw, format table) {
  return table == format::f64 ? table : draw.one_of({format::f32, format::f32, format::f16, format::bf16});
}

/// A format that the engine takes a table's gradients in.
inline format any_gradient(random& draw, format table) { return draw.one_of({table, arithmetic(table)}); }

/// A small batch with any of the options that the pooling takes.
inline batch any_batch(random& draw, pool rule, std::int64_t rows, std::int64_t bags = 9, std::int64_t longest = 7) {
  return draw.bags({.rows = rows,
                    .bags = bags,
                    .longest = longest,
                    .weighted = !picks(rule) && draw.one_in(2),
                    .padded = draw.one_in(3),
                    .with_bad_ids = draw.one_in(4)});
}

}  // namespace test
