// What the tests in behaviour/engine/ share. A call is costly to compile for every layout, so each file there has all
// the tests of its calls: against the reference, against other libraries, and on random input.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "support/catch.hpp"
#include "support/each_back_end.hpp"
#include "support/golden.hpp"
#include "support/random.hpp"
#include "support/uploaded.hpp"

namespace test {

using embedbag::errc;

/// Both sides of each pack's width and of each tile's.
inline constexpr std::array<std::int64_t, 24> widths{1,  2,  3,  4,  5,  7,  8,   9,   15,  16,  17,  31,
                                                     32, 33, 48, 64, 65, 96, 127, 128, 129, 256, 257, 1280};

inline verdict near(const slices& got, const slices& wanted, double tolerance = 1e-5) {
  if (got.ids != wanted.ids) return {"the ids differ: " + equal(as_row(got.ids), as_row(wanted.ids)).problem};
  if (got.dense_rows != wanted.dense_rows) return {text("dense_rows is ", got.dense_rows)};
  return near(got.values, wanted.values, tolerance);
}

/// Half of the time, dense and aligned.
inline placement any_placement(random& draw) {
  return draw.one_in(2) ? placement{} : placement{.gap = draw.below(6), .skew = draw.below(4)};
}

/// A format that a table's lookups may be written in.
inline format any_output(random& draw, format table) {
  return table == format::f64 ? table : draw.one_of({format::f32, format::f32, format::f16, format::bf16});
}

/// A format that a table's gradients may be given in.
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

inline batch pytorch_bags(const golden& file) {
  batch bags{.ids = file.integers("ids"), .offsets = file.integers("starts"), .given_as = form::starts};
  bags.offsets.push_back(count(bags.ids));
  return bags;
}

/// More than 2^31 elements in f16, all zeros but for the last row. Its tests need 12 GB, so they run only when their
/// tag is asked for.
struct huge_table {
  static constexpr std::int64_t rows = (1 << 24) + 2;

  stored last_row = stored(random(6).values(1, 128), format::f16);
  batch to_last_row = {.ids = {1, rows - 1}, .offsets = {0, 2}, .given_as = form::fixed, .id_type = integer::int32};

  stored make() const {
    stored table(format::f16, rows, last_row.dim);
    std::ranges::fill(table.bytes, 0);
    std::ranges::copy_backward(last_row.bytes, table.bytes.end());
    return table;
  }
};

}  // namespace test
