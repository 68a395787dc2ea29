// The calls that rewrite whole rows: convert, assign_rows, initialize and renorm.
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "support/random_call.hpp"
#include "support/sweep.hpp"

namespace test {

// nvcc warns of an unused member if this is in the unnamed namespace.
struct marked_q8 : q8 {
  EMBEDBAG_INLINE static void store_row(std::uint8_t* row, std::int64_t /*dim*/, const auto& /*value_at*/) {
    row[0] = 42;
  }
};

namespace {

// Each is a kernel to compile, so not every layout is here.
constexpr std::array assignable_formats{format::f32, format::f64, format::bf16, format::q8, format::q2};

// What `before` holds after `source` is converted into it. One of the two is f32, or else the target is q4.
template <class Backend>
stored converted(Backend& be, const stored& source, const stored& before) {
  uploaded_rows from(be, source);
  uploaded_rows to(be, before);
  if (source.kind == format::f32) {
    with_layout<f32, f64, f16, bf16, q8, q4, q2>(
        before.kind, [&]<class To>(To) { eb::convert(be, as_table(from), as_table<To>(to)); });
  } else if (before.kind == format::f32) {
    with_layout<f64, f16, bf16, q8, q4, q2>(
        source.kind, [&]<class From>(From) { eb::convert(be, as_table<From>(from), as_table(to)); });
  } else {
    with_layout<f16, q4>(source.kind,
                         [&]<class From>(From) { eb::convert(be, as_table<From>(from), as_table<q4>(to)); });
  }
  return to.download();
}

template <class Backend>
void assign(Backend& be, uploaded_rows<Backend>& table, const id_list& ids, const stored& values) {
  uploaded_rows source(be, values);
  const auto targets = eb::copy_to(be, ids);
  with_layout<f32, f64, bf16, q8, q2>(table.shape.kind, [&]<class Layout>(Layout) {
    eb::assign_rows(be, as_table<Layout>(table), targets, as_matrix<arithmetic_of<Layout>>(source));
  });
  be.synchronize();
}

template <class Backend>
void renormalize(Backend& be, uploaded_rows<Backend>& table, const batch& bags, double max_norm, double norm_type) {
  const uploaded_batch ids(be, bags);
  with_layout<f32, f16>(table.shape.kind, [&]<class Layout>(Layout) {
    eb::renorm(be, as_table<Layout>(table), ids.bags, {max_norm, norm_type});
  });
  be.synchronize();
}

void check_convert(random& draw, format from, format to, std::int64_t rows, std::int64_t dim) {
  const stored source(draw.values(rows, dim), from, any_placement(draw));
  const placement where = any_placement(draw);
  const stored wanted(source.values(), to, where);
  INFO(text(name(from), " to ", name(to), ", ", dim, " wide"));
  on_each_back_end([&](auto& be) {
    const stored got = converted(be, source, stored(to, rows, dim, where));
    REQUIRE(got.gaps_intact());
    if (quantised(from)) {
      REQUIRE(near(got.values(), wanted.values(), tolerance(format::f32)));
    } else {
      REQUIRE(got == wanted);
    }
  });
}

template <class Backend>
grid initialized(Backend& be, const stored& before, const eb::initializer& values) {
  uploaded_rows rows(be, before);
  with_layout<f32, f64, f16>(before.kind,
                             [&]<class Layout>(Layout) { eb::initialize(be, as_table<Layout>(rows), values); });
  const stored table = rows.download();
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

TEST_CASE("rows that are fitted together each get their own scale, however many are left over", "[kernels]") {
  random draw(6);
  for (std::int64_t rows = 1; rows <= 33; ++rows) {
    for (const format kind : quantised_formats) check_convert(draw, format::f32, kind, rows, 19);
  }
}

TEST_CASE("a row near the limit of a quantised layout is accepted, and one past it is found among others",
          "[kernels]") {
  random draw(7);
  for (const format kind : quantised_formats) {
    INFO(name(kind));
    grid values = draw.values(40, 21);
    values(17, 3) = kind == format::q8 ? -0x1p127 : -65504;
    const stored wanted(stored(values).values(), kind);
    on_each_back_end([&](auto& be) { CHECK(converted(be, values, stored(kind, 40, 21)) == wanted); });

    values(30, 0) = kind == format::q8 ? -0x1p127 : -65520;
    values(30, 20) = kind == format::q8 ? 0x1p127 : 0;
    on_each_back_end([&](auto& be) {
      CHECK(refused(outcome_of([&] { converted(be, values, wanted); }), errc::bad_value, {"row 30"}, 30));
    });
  }
}

TEST_CASE("a layout derived from a quantised one is written by its own store_row") {
  eb::backend::host cpu;
  eb::table<marked_q8> marked(2, 4);
  eb::convert(cpu, eb::table<f32>(2, 4), marked);
  CHECK(marked.view().row_data(1)[0] == 42);
}

TEST_CASE("convert between equal quantised layouts does not quantise again") {
  random draw(5);
  const stored source(draw.values(9, 13), format::q4, {.gap = 2});
  on_each_back_end([&](auto& be) { CHECK(converted(be, source, stored(format::q4, 9, 13, {.gap = 2})) == source); });
}

TEST_CASE("convert splits a large table among threads", "[threads]") {
  random draw(2);
  check_convert(draw, format::f32, format::q4, 20'000, 11);
}

TEST_CASE("flat rows quantise exactly, and subnormal ones stay finite", "[kernels]") {
  const grid rows{{0, 0, 0}, {3.5, 3.5, 3.5}, {0, 5e-41, 1e-40}};
  on_each_back_end([&](auto& be) {
    for (const format kind : quantised_formats) {
      CHECK(near(converted(be, rows, stored(kind, 3, 3)).values(), rows, 1e-39));
    }
  });
}

TEST_CASE("a row that cannot be quantised is refused by its number", "[kernels]") {
  on_each_back_end([&](auto& be) {
    for (const format kind : quantised_formats) {
      const double too_large = kind == format::q8 ? 3e38 : 1e6;
      for (const auto& [first, last] :
           {std::pair{1.0, double{NAN}}, {NAN, 1}, {1, HUGE_VAL}, {-HUGE_VAL, 1}, {-too_large, too_large}}) {
        INFO(text(name(kind), " of ", first, " and ", last));
        grid values(5, 21, 1);
        values(2, 0) = values(4, 0) = first;
        values(2, 20) = values(4, 20) = last;
        CHECK(refused(outcome_of([&] { converted(be, values, stored(kind, 5, 21)); }), errc::bad_value, {"row 2"}, 2));
        if (kind == format::q4) continue;
        const stored before(grid(9, 21, 7), kind);
        uploaded_rows table(be, before);
        CHECK(refused(outcome_of([&] { assign(be, table, {8, 7, 2, 5, 4}, values); }), errc::bad_value, {"row 2"}));
        CHECK(table.download() == before);
      }
    }
  });
}

TEST_CASE("assign_rows encodes into the rows that it names, and the last of a repeated id wins", "[kernels]") {
  random draw(3);
  for (const format kind : assignable_formats) {
    for (const std::int64_t dim : {1, 5, 32, 67}) {
      id_list ids(50);
      for (std::int64_t& id : ids) id = draw.below(25);
      const grid values = draw.values(50, dim);
      grid changed = draw.values(27, dim);
      const placement where = any_placement(draw);
      const stored before(changed, kind, where);
      for (std::int64_t i = 0; i < 50 * dim; ++i) changed(at(ids, i / dim), i % dim) = at(values.values, i);
      INFO(text(name(kind), ", ", dim, " wide"));
      on_each_back_end([&](auto& be) {
        uploaded_rows table(be, before);
        assign(be, table, ids, stored(values, arithmetic(kind), any_placement(draw)));
        REQUIRE(table.download() == stored(changed, kind, where));
      });
    }
  }
}

TEST_CASE("initialize depends on the seed, the row and the column only", "[kernels][threads]") {
  for (const bool normal : {false, true}) {
    const auto seeded = [&](std::uint64_t seed) {
      return normal ? eb::initializer(eb::normal{-0.5, 2, seed}) : eb::uniform{-0.5, 2, seed};
    };
    const eb::initializer values = seeded(42);
    const grid large = initialized(hosts().front().be, {format::f32, 3000, 41}, values);
    on_each_back_end([&](auto& be) {
      CHECK(equal(initialized(be, {format::f32, 3000, 41}, values), large));
      CHECK(equal(initialized(be, {format::f32, 5, 19, {.gap = 3, .skew = 1}}, values), large.part(0, 5, 0, 19)));
      CHECK(
          equal(initialized(be, {format::f16, 5, 19}, values), stored(large.part(0, 5, 0, 19), format::f16).values()));
      CHECK(equal(initialized(be, {format::f64, 5, 19}, values), large.part(0, 5, 0, 19)));
      CHECK_FALSE(near(initialized(be, {format::f32, 5, 19}, seeded(43)), large.part(0, 5, 0, 19)));
    });
  }
}

TEST_CASE("initialize draws from the distribution asked for") {
  on_each_kind_of_back_end([](auto& be) {
    const grid flat = initialized(be, {format::f32, 2000, 50}, eb::uniform{1, 3, 7});
    CHECK(std::ranges::min(flat.values) >= 1);
    CHECK(std::ranges::max(flat.values) < 3);
    CHECK(distance_from(flat.values, [](double x) { return (x - 1) / 2; }) < 1.95);

    // Half of these would round up to the bound, which is not in the range.
    CHECK(equal(initialized(be, {format::f32, 4, 50}, eb::uniform{1, 1 + 0x1p-23, 7}), grid(4, 50, 1)));

    const auto normal = [](double x) { return std::erfc(-(x - 1) / 3 / std::sqrt(2)) / 2; };
    const grid bell = initialized(be, {format::f32, 2000, 50}, eb::normal{1, 3, 7});
    CHECK(distance_from(bell.values, normal) < 1.95);
    // Only if neighbours are independent is their mixture normal with the same deviation.
    for (const std::size_t apart : {1U, 16U, 50U}) {
      std::vector<double> mixed;
      for (std::size_t i = 0; i + apart < bell.values.size(); i += 3) {
        mixed.push_back(1 + (bell.values[i] - bell.values[i + apart]) / std::sqrt(2));
      }
      CHECK(distance_from(mixed, normal) < 1.95);
    }
  });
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
        on_each_back_end([&](auto& be) {
          uploaded_rows table(be, before);
          renormalize(be, table, bags, max_norm, p);
          REQUIRE(near(table.download().values(), wanted, std::fmax(tolerance(kind), 1e-6)));
          REQUIRE(table.download().gaps_intact());
        });
      }
    }
  }
}

TEST_CASE("renorm rescales a repeated row once", "[threads]") {
  id_list ids(40'000);
  for (std::size_t p = 0; p < ids.size(); ++p) ids[p] = p % 2 == 0 ? 0 : 1;
  on_each_back_end([&](auto& be) {
    uploaded_rows table(be, grid{{3, 4}, {0, -10}, {30, 40}});
    renormalize(be, table, fixed_batch(ids, 2), 1, 2);
    CHECK(near(table.download().values(), {{0.6, 0.8}, {0, -1}, {30, 40}}, 1e-7));
  });
}

TEST_CASE("renorm agrees with PyTorch") {
  const golden file("pytorch");
  for (const double p : {1.0, 2.0, 3.0, HUGE_VAL}) {
    on_each_back_end([&](auto& be) {
      uploaded_rows table(be, file["table"]);
      renormalize(be, table, pytorch_bags(file), 1.75, p);
      CHECK(near(table.download().values(), file[text("renorm_", p)], 1e-6));
    });
  }
}

TEST_CASE("quantised rows have the bytes of PyTorch's prepack operators", "[kernels][sanitize]") {
  const golden file("pytorch");
  const stored source(file["unquantised"]);
  for (const format kind : quantised_formats) {
    INFO(name(kind));
    on_each_back_end([&](auto& be) {
      const stored small = converted(be, source, stored(kind, source.rows, source.dim));
      CHECK(equal(as_row(small.bytes), as_row(file[text(name(kind), ".bytes")].values)));
    });
  }
}

TEST_CASE("random renorms equal the reference, or are refused as they should be", "[fuzz]") {
  for_each_random_call(10, [](auto& be, random_call& call) {
    const stored before = call.any_table(format::f32);
    const double p = call.draw.one_of({1.0, 2.0, 2.5, HUGE_VAL});
    uploaded_rows table(be, before);
    if (call.accepted(outcome_of([&] { renormalize(be, table, call.bags, 0.9, p); }))) {
      REQUIRE(near(table.download().values(), reference::renorm(before.values(), call.bags, 0.9, p)));
    } else {
      REQUIRE(table.download() == before);
    }
  });
}

TEST_CASE("random conversions give the recipe's bytes, or are refused as they should be", "[fuzz]") {
  for_each_random_call(10, [](auto& be, random_call& call) {
    random& draw = call.draw;
    const format kind = draw.one_of(every_format);
    grid values = draw.values(call.rows, call.dim);
    call.expected.reset();
    if (quantised(kind) && call.dim > 0 && draw.one_in(4)) {
      call.expected = refusal{errc::bad_value, draw.below(call.rows)};
      values(call.expected->position, draw.below(call.dim)) = draw.one_of<double>({NAN, HUGE_VAL, -HUGE_VAL});
    }
    const placement where = any_placement(draw);
    stored got(kind, call.rows, call.dim, where);
    if (call.accepted(
            outcome_of([&] { got = converted(be, stored(values, format::f32, any_placement(draw)), got); }))) {
      REQUIRE(got == stored(values, kind, where));
    }
  });
}

TEST_CASE("random assignments give the recipe's bytes, or are refused and change nothing", "[fuzz]") {
  for_each_random_call(10, [](auto& be, random_call& call) {
    const id_list ids = call.bare_ids();
    const grid values = call.draw.values(count(ids), call.dim);
    grid wanted = call.draw.values(call.rows, call.dim);
    const placement where = any_placement(call.draw);
    const format kind = call.draw.one_of(assignable_formats);
    uploaded_rows table(be, stored(wanted, kind, where));
    if (call.accepted(outcome_of([&] { assign(be, table, ids, stored(values, arithmetic(kind))); }))) {
      for (std::int64_t i = 0; i < count(values.values); ++i)
        wanted(at(ids, i / call.dim), i % call.dim) = at(values.values, i);
    }
    REQUIRE(table.download() == stored(wanted, kind, where));
  });
}

TEST_CASE("convert reaches the last row of a table of more than 2^31 elements", "[.huge]") {
  const huge_table huge;
  on_each_kind_of_back_end([&](auto& be) {
    const stored small = converted(be, huge.make(), stored(format::q4, huge_table::rows, huge.last_row.dim));
    CHECK(small.row_bytes(huge_table::rows - 1) == stored(huge.last_row.values(), format::q4).bytes);
  });
}

}  // namespace test
