// The calls that rewrite whole rows: convert, assign_rows, initialize and renorm.
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "support/sweep.hpp"

namespace test {
namespace {

void check_convert(random& draw, format from, format to, std::int64_t rows, std::int64_t dim) {
  const stored source(draw.values(rows, dim), from, any_placement(draw));
  const placement where = any_placement(draw);
  const stored wanted(source.values(), to, where);
  INFO(text(name(from), " to ", name(to), ", ", dim, " wide"));
  on_each_engine([&](engine& on) {
    stored got(to, rows, dim, where);
    on.convert(source, got);
    REQUIRE(got.gaps_intact());
    if (quantised(from)) {
      REQUIRE(near(got.values(), wanted.values(), tolerance(format::f32)));
    } else {
      REQUIRE(got == wanted);
    }
  });
}

grid initialized(engine& on, stored table, const distribution& values) {
  on.initialize(table, values);
  REQUIRE(table.gaps_intact());
  return table.values();
}

// The Kolmogorov-Smirnov statistic. Above 1.95 has odds of one in a thousand.
double distance_from(std::vector<double> sample, const std::function<double(double)>& distribution_function) {
  std::ranges::sort(sample);
  const auto size = static_cast<double>(sample.size());
  double largest = 0;
  double rank = 0.5;
  for (const double value : sample)
    largest = std::fmax(largest, std::fabs(distribution_function(value) - rank++ / size));
  return largest * std::sqrt(size);
}

}  // namespace

TEST_CASE("convert gives the recipe's bytes, and reads them back", "[kernels]") {
  random draw(1);
  for (const std::int64_t dim : widths) {
    for (const format kind : every_format) {
      check_convert(draw, format::f32, kind, 5, dim);
      check_convert(draw, kind, format::f32, 5, dim);
    }
    check_convert(draw, format::f16, format::q4, 5, dim);
  }
  check_convert(draw, format::f32, format::q4, 0, 5);
  check_convert(draw, format::f32, format::q8, 3, 0);
}

TEST_CASE("convert between equal quantised layouts does not quantise again") {
  random draw(5);
  const stored source(draw.values(9, 13), format::q4, {.gap = 2});
  on_each_engine([&](engine& on) {
    stored copy(format::q4, 9, 13, {.gap = 2});
    on.convert(source, copy);
    CHECK(copy == source);
  });
}

TEST_CASE("convert splits a large table among threads", "[threads]") {
  random draw(2);
  check_convert(draw, format::f32, format::q4, 20'000, 11);
}

TEST_CASE("flat rows quantise exactly, and subnormal ones stay finite", "[kernels]") {
  const grid rows{{0, 0, 0}, {3.5, 3.5, 3.5}, {0, 5e-41, 1e-40}};
  on_each_engine([&](engine& on) {
    for (const format kind : quantised_formats) {
      stored small(kind, 3, 3);
      on.convert(rows, small);
      CHECK(near(on.pooled(pool::none, small, fixed_batch({0, 1, 2}, 1)), rows, 1e-39));
    }
  });
}

TEST_CASE("a row that cannot be quantised is refused by its number", "[kernels]") {
  on_each_engine([&](engine& on) {
    for (const format kind : quantised_formats) {
      const double too_large = kind == format::q8 ? 3e38 : 1e6;
      for (const auto& [first, last] :
           {std::pair{1.0, double{NAN}}, {NAN, 1}, {1, HUGE_VAL}, {-HUGE_VAL, 1}, {-too_large, too_large}}) {
        INFO(text(name(kind), " of ", first, " and ", last));
        grid values(5, 21, 1);
        values(2, 0) = values(4, 0) = first;
        values(2, 20) = values(4, 20) = last;
        stored small(kind, 5, 21);
        CHECK(refused(outcome_of([&] { on.convert(values, small); }), errc::bad_value, {"row 2"}, 2));
        if (kind == format::q4) continue;
        const stored before(grid(9, 21, 7), kind);
        stored table = before;
        CHECK(refused(outcome_of([&] { on.assign_rows(table, {8, 7, 2, 5, 4}, values); }), errc::bad_value, {"row 2"}));
        CHECK(table == before);
      }
    }
  });
}

TEST_CASE("assign_rows encodes into the rows that it names, and the last of a repeated id wins", "[kernels]") {
  random draw(3);
  for (const format kind : assignable_formats) {
    for (const std::int64_t dim : {1, 5, 32, 67}) {
      const id_list ids{4, 0, 4, 6};
      const grid values = draw.values(4, dim);
      grid changed = draw.values(7, dim);
      const placement where = any_placement(draw);
      const stored before(changed, kind, where);
      for (std::int64_t i = 0; i < 4 * dim; ++i) changed(at(ids, i / dim), i % dim) = at(values.values, i);
      INFO(text(name(kind), ", ", dim, " wide"));
      on_each_engine([&](engine& on) {
        stored table = before;
        on.assign_rows(table, ids, stored(values, arithmetic(kind), any_placement(draw)));
        REQUIRE(table == stored(changed, kind, where));
      });
    }
  }
}

TEST_CASE("initialize depends on the seed, the row and the column only", "[kernels][threads]") {
  for (const bool normal : {false, true}) {
    const distribution values{normal, -0.5, 2, 42};
    const grid large = initialized(*engines().front(), {format::f32, 3000, 41}, values);
    on_each_engine([&](engine& on) {
      CHECK(equal(initialized(on, {format::f32, 3000, 41}, values), large));
      CHECK(equal(initialized(on, {format::f32, 5, 19, {.gap = 3, .skew = 1}}, values), large.part(0, 5, 0, 19)));
      CHECK(
          equal(initialized(on, {format::f16, 5, 19}, values), stored(large.part(0, 5, 0, 19), format::f16).values()));
      CHECK(equal(initialized(on, {format::f64, 5, 19}, values), large.part(0, 5, 0, 19)));
      CHECK_FALSE(near(initialized(on, {format::f32, 5, 19}, {normal, -0.5, 2, 43}), large.part(0, 5, 0, 19)));
    });
  }
}

TEST_CASE("initialize draws from the distribution asked for") {
  engine& on = *engines().back();
  const grid flat = initialized(on, {format::f32, 2000, 50}, {false, 1, 3, 7});
  CHECK(std::ranges::min(flat.values) >= 1);
  CHECK(std::ranges::max(flat.values) < 3);
  CHECK(distance_from(flat.values, [](double x) { return (x - 1) / 2; }) < 1.95);

  // Half of these would round up to the bound, which is not in the range.
  CHECK(equal(initialized(on, {format::f32, 4, 50}, {false, 1, 1 + 0x1p-23, 7}), grid(4, 50, 1)));

  const auto normal = [](double x) { return std::erfc(-(x - 1) / 3 / std::sqrt(2)) / 2; };
  const grid bell = initialized(on, {format::f32, 2000, 50}, {true, 1, 3, 7});
  CHECK(distance_from(bell.values, normal) < 1.95);
  // Only if neighbours are independent is their mixture normal with the same deviation.
  for (const std::size_t apart : {1U, 16U, 50U}) {
    std::vector<double> mixed;
    for (std::size_t i = 0; i + apart < bell.values.size(); i += 3) {
      mixed.push_back(1 + (bell.values[i] - bell.values[i + apart]) / std::sqrt(2));
    }
    CHECK(distance_from(mixed, normal) < 1.95);
  }
}

TEST_CASE("renorm equals the reference for any norm", "[kernels]") {
  random draw(4);
  for (const format kind : {format::f32, format::f16}) {
    for (const double p : {0.5, 1.0, 2.0, 3.0, HUGE_VAL}) {
      for (const std::int64_t dim : {1, 7, 16, 45}) {
        const stored before(draw.values(30, dim), kind, any_placement(draw));
        const batch bags = any_batch(draw, pool::sum, 30);
        const double max_norm = 0.6 * std::pow(static_cast<double>(dim), 1 / p);
        const grid wanted = reference::renorm(before.values(), bags, max_norm, p);
        INFO(text(name(kind), ", ", dim, " wide, norm ", p));
        on_each_engine([&](engine& on) {
          stored table = before;
          on.renorm(table, bags, max_norm, p);
          REQUIRE(near(table.values(), wanted, std::fmax(tolerance(kind), 1e-6)));
          REQUIRE(table.gaps_intact());
        });
      }
    }
  }
}

TEST_CASE("renorm rescales a repeated row once", "[threads]") {
  id_list ids(40'000);
  for (std::size_t p = 0; p < ids.size(); ++p) ids[p] = p % 2 == 0 ? 0 : 1;
  on_each_engine([&](engine& on) {
    stored table(grid{{3, 4}, {0, -10}, {30, 40}});
    on.renorm(table, fixed_batch(ids, 2), 1, 2);
    CHECK(near(table.values(), {{0.6, 0.8}, {0, -1}, {30, 40}}, 1e-7));
  });
}

// It needs 12 GB, so it runs only when asked for by its tag.
TEST_CASE("32-bit ids reach the last row of a table of more than 2^31 elements", "[.huge]") {
  constexpr std::int64_t rows = (1 << 24) + 2;
  const grid last = random(6).values(1, 128);
  const stored half(last, format::f16);
  stored table(format::f16, rows, 128);
  std::ranges::fill(table.bytes, 0);
  std::ranges::copy_backward(half.bytes, table.bytes.end());
  batch bags = fixed_batch({1, rows - 1}, 2);
  bags.id_type = integer::int32;
  grid wins(1, 128);
  std::ranges::transform(half.values().values, wins.values.begin(), [](double value) { return value > 0 ? 1 : 0; });

  engine& on = *engines().back();
  CHECK(equal(on.pooled(pool::sum, table, bags), half.values()));
  const slices gradient = on.backward(pool::max, table, bags, grid(1, 128, 1));
  CHECK((gradient.ids == bags.ids && equal(gradient.values.part(1, 1), wins)));
  stored small(format::q4, rows, 128);
  on.convert(table, small);
  CHECK(small.row_bytes(rows - 1) == stored(half.values(), format::q4).bytes);
}

}  // namespace test
