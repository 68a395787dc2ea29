#include <embedbag/backend/host/tuning.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "support/random_call.hpp"
#include "support/sweep.hpp"

namespace test {
namespace {

namespace tuning = embedbag::detail::host_tuning;

template <class Backend>
void look_up(Backend& be, pool rule, const stored& table, const batch& bags, uploaded_rows<Backend>& out) {
  uploaded_rows rows(be, table);
  const uploaded_batch ids(be, bags);
  if (table.kind == format::f64) {
    eb::lookup(be, as_table<f64>(rows), ids.bags, as_matrix<f64>(out), pooling_for(rule));
  } else {
    with_layout<f32, f16, bf16, q8, q4, q2>(table.kind, [&]<class Layout>(Layout) {
      with_layout<f32, f16, bf16>(out.shape.kind, [&]<class Out>(Out) {
        eb::lookup(be, as_table<Layout>(rows), ids.bags, as_matrix<Out>(out), pooling_for(rule));
      });
    });
  }
  be.synchronize();
}

// What `before` holds after a lookup into it.
template <class Backend>
stored pooled_into(Backend& be, pool rule, const stored& table, const batch& bags, const stored& before) {
  uploaded_rows out(be, before);
  look_up(be, rule, table, bags, out);
  return out.download();
}

template <class Backend>
grid pooled(Backend& be, pool rule, const stored& table, const batch& bags) {
  return pooled_into(be, rule, table, bags, stored(arithmetic(table.kind), bags.output_rows(rule), table.dim)).values();
}

void check_lookup(random& draw, format kind, pool rule, std::int64_t rows, std::int64_t dim, const batch& bags,
                  std::optional<format> output = {}) {
  const stored table(draw.values(rows, dim), kind, any_placement(draw));
  const stored poisoned(output.value_or(any_output(draw, kind)), bags.output_rows(rule), dim, any_placement(draw));
  const grid wanted = reference::lookup(rule, table.values(), bags);
  INFO(text(name(rule), " of ", name(kind), " into ", name(poisoned.kind), ", ", dim, " wide, ", count(bags.ids),
            " ids"));
  same_bits agree(kind);
  on_hosts_then_cuda([&](auto& be) {
    const std::int64_t skipped_before = be.skipped_bad_ids();
    const stored out = pooled_into(be, rule, table, bags, poisoned);
    const grid got = out.values();
    REQUIRE(near(got, wanted, tolerance(out.kind)));
    REQUIRE(agree(kernels_of(be), got));
    REQUIRE(out.gaps_intact());
    REQUIRE(be.skipped_bad_ids() - skipped_before == count(reference::bad_positions(bags, rows)));
  });
}

void expect(pool rule, const stored& table, const batch& bags, const grid& wanted, double allowed = 1e-6) {
  INFO(text(name(rule), " of ", name(table.kind)));
  on_each_back_end([&](auto& be) { CHECK(near(pooled(be, rule, table, bags), wanted, allowed)); });
}

}  // namespace

TEST_CASE("lookup equals the reference for every pooling, layout and tile", "[kernels]") {
  random draw(1);
  for (const format kind : every_format) {
    for (const pool rule : every_pool) {
      for (const std::int64_t dim : widths) check_lookup(draw, kind, rule, 11, dim, any_batch(draw, rule, 11));
    }
  }
}

TEST_CASE("lookup is right at every width up to 270", "[kernels]") {
  random draw(2);
  for (const format kind : every_format) {
    for (std::int64_t dim = 0; dim <= 270; ++dim) {
      const pool rule = draw.one_of(every_pool);
      check_lookup(draw, kind, rule, 5, dim, any_batch(draw, rule, 5, 3, 4));
    }
  }
}

TEST_CASE("bags of one id are right, as fixed lengths and as offsets", "[kernels]") {
  random draw(3);
  for (const format kind : every_format) {
    for (const pool rule : every_pool) {
      for (const form given_as : {form::fixed, form::offsets}) {
        batch bags = fixed_batch(draw.ids(70, 11), 1);
        bags.given_as = given_as;
        if (!picks(rule) && draw.one_in(2)) bags.weights = draw.weights(70);
        check_lookup(draw, kind, rule, 11, draw.one_of({5, 16, 32, 64, 128}), bags);
      }
    }
  }
}

TEST_CASE("many bags of at most one id are right, with skipped ids and a few longer bags among them", "[sanitize]") {
  random draw(12);
  for (const format kind : every_format) {
    for (const pool rule : every_pool) {
      batch bags{.offsets = {0}, .padding_id = 3, .skip_bad_ids = true};
      for (int bag = 0; bag < 203; ++bag) {
        const std::int64_t length = bag % 50 == 7 ? 3 : 1;
        bags.offsets.push_back(bags.offsets.back() + (bag % 5 == 4 || (bag >= 100 && bag < 108) ? 0 : length));
      }
      bags.ids = draw.ids(bags.offsets.back(), 12);
      if (!picks(rule) && draw.one_in(2)) bags.weights = draw.weights(count(bags.ids));
      for (const std::int64_t dim : {16, 48}) check_lookup(draw, kind, rule, 11, dim, bags);
    }
  }
}

TEST_CASE("each of the kernel's loops is right for every layout and tile", "[kernels]") {
  random draw(10);
  for (const format kind : every_format) {
    for (std::int64_t dim = 1; dim <= 140; dim += 1 + draw.below(4)) {
      // Bags of one id, and then others.
      batch plain{.ids = draw.ids(30, 11), .offsets = {0, 1, 2, 3, 3, 12, 13, 30}};
      check_lookup(draw, kind, pool::sum, 11, dim, plain, arithmetic(kind));
      check_lookup(draw, kind, pool::mean, 11, dim, plain);
      plain.id_type = draw.one_of({integer::int64, integer::int32});
      plain.padding_id = plain.ids[1] = plain.ids[20] = draw.one_of({-1, 4});
      check_lookup(draw, kind, pool::mean, 11, dim, plain);
    }
  }
}

TEST_CASE("one bag alone gives the bits that it gives in a batch", "[kernels]") {
  random draw(11);
  for (const format kind : every_format) {
    for (const std::int64_t dim : widths) {
      const pool rule = draw.one_of({pool::sum, pool::sum, pool::mean, pool::sqrtn, pool::max});
      batch bags = any_batch(draw, rule, 11, 1, draw.one_of({1, 9, 70}));
      check_lookup(draw, kind, rule, 11, dim, bags);

      const stored table(draw.values(11, dim), kind);
      batch with_another = bags;
      with_another.given_as = form::offsets;
      with_another.offsets.push_back(bags.offsets.back());
      on_each_back_end([&](auto& be) {
        REQUIRE(equal(pooled(be, rule, table, bags), pooled(be, rule, table, with_another).part(0, 1)));
      });
    }
  }
}

TEST_CASE("lookup is right on both sides of a chunk's ids and a block's bags, and in very wide rows", "[kernels]") {
  random draw(8);
  constexpr std::int64_t block = 512;  // two chunks of a quantised sum
  for (const pool rule : every_pool) {
    for (const bool skips : {false, true}) {
      batch bags{.offsets = {0}, .padding_id = skips ? std::optional(3) : std::nullopt, .skip_bad_ids = skips};
      for (const std::int64_t length : id_list{block - 1, 1, block, 0, block + 1, 2, 2 * block, 2 * block + 1}) {
        bags.offsets.push_back(bags.offsets.back() + length);
      }
      bags.ids = draw.ids(bags.offsets.back(), skips ? 12 : 11);
      if (skips) std::fill(bags.ids.end() - 2 * block - 1, bags.ids.end() - block, 3);
      if (!picks(rule) && draw.one_in(2)) bags.weights = draw.weights(count(bags.ids));
      for (const integer ids : {integer::int64, integer::int32}) {
        bags.id_type = ids;
        check_lookup(draw, draw.one_of(every_format), rule, 11, 17, bags);
      }
    }
    for (const std::int64_t more : {-1, 0, 1}) {
      check_lookup(draw, format::f32, rule, 11, 5, any_batch(draw, rule, 11, tuning::block_segments + more, 1));
    }
  }
  for (const format kind : {format::f16, format::bf16}) {
    check_lookup(draw, kind, pool::sum, 11, 17,
                 {.ids = draw.ids(block + 9, 11), .offsets = {0, 3, block + 5, block + 9}}, kind);
  }
  for (const std::int64_t more : {0, 1, 4099}) {
    for (const format kind : {format::f16, format::bf16, format::q8, format::q4, format::q2}) {
      const batch bags = draw.bags({.rows = 3, .bags = 3, .longest = 3, .with_bad_ids = true});
      for (const pool rule : {pool::sum, pool::mean}) check_lookup(draw, kind, rule, 3, 4096 + more, bags, format::f16);
    }
  }
}

TEST_CASE("bags are right on both sides of the most ids that can be staged", "[kernels]") {
  random draw(12);
  const grid table = numbered_rows(11, 17);  // whole numbers, whose long sums are exact
  for (const std::int64_t more : {-1, 0, 1}) {
    const std::int64_t length = tuning::staged_ids + more;
    batch bags{.ids = draw.ids(2 * length, 11), .offsets = {0, length, 2 * length}, .id_type = integer::int32};
    expect(pool::sum, table, bags, reference::lookup(pool::sum, table, bags), 0);
    bags.padding_id = 3;
    expect(pool::sum, table, bags, reference::lookup(pool::sum, table, bags), 0);
  }
}

TEST_CASE("lookup is right when it prefetches, for short bags and long ones, up to the last id") {
  random draw(9);
  for (const std::int64_t dim : {24, 2100}) {
    const std::int64_t cached_rows = tuning::cached_table_bytes / (4 * dim);
    check_lookup(draw, format::f32, pool::sum, cached_rows, dim, any_batch(draw, pool::sum, cached_rows, 3));
    for (const pool rule : {pool::sum, pool::max, pool::none}) {
      const std::int64_t longest = draw.one_of({2, 9, 70});
      const batch bags = any_batch(draw, rule, cached_rows + 1, dim > 24 ? 3 : 1500 / longest, longest);
      check_lookup(draw, format::f32, rule, cached_rows + 1, dim, bags);
    }
  }
  check_lookup(draw, format::q8, pool::mean, 8000, 131, any_batch(draw, pool::mean, 8000, 400, 3));
  for (const std::int64_t length : {1, 5, 3000}) {
    for (const integer ids : {integer::int64, integer::int32}) {
      batch bags = fixed_batch(draw.ids(3000, 8000), length);
      bags.id_type = ids;
      check_lookup(draw, format::f32, pool::sum, 8000, 40, bags, format::f32);
      bags.padding_id = bags.ids[2990];
      check_lookup(draw, format::q8, pool::mean, 8000, 131, bags);
    }
  }
}

TEST_CASE("lookup splits large batches among threads without changing a bit", "[threads]") {
  random draw(4);
  for (const pool rule : every_pool) {
    check_lookup(draw, draw.one_of(every_format), rule, 500, 9, any_batch(draw, rule, 500, 6000, 12));
  }
  SECTION("with one bag that holds nearly all the ids, and many empty ones") {
    batch bags{.ids = draw.ids(60'000, 500), .offsets = id_list(3000, 0)};
    bags.offsets.insert(bags.offsets.end(), 3000, 59'990);
    bags.offsets.push_back(60'000);
    check_lookup(draw, format::f32, pool::mean, 500, 9, bags);
  }
  SECTION("with long bags, whose columns they share") {
    for (const id_list& offsets : {id_list{0, 4000}, id_list{0, 3, 3990, 4000}, id_list{0, 1900, 4000}}) {
      for (const format kind : {format::f32, format::bf16, format::q4}) {
        batch bags{.ids = draw.ids(4000, 51), .offsets = offsets, .skip_bad_ids = true};
        check_lookup(draw, kind, draw.one_of({pool::mean, pool::max}), 50, draw.one_of({130, 301}), bags);
      }
    }
  }
}

TEST_CASE("5,000 bags of 1,280 columns, whose results are prefetched, are right to the last") {
  static_assert(std::int64_t{5000} * 432 * 4 > tuning::cached_result_bytes);
  random draw(5);
  const batch bags = fixed_batch(draw.ids(5000, 7), 1);
  const auto check = [&](format kind, std::int64_t dim, placement where) {
    const stored table(draw.values(7, dim), kind);
    on_each_back_end([&](auto& be) {
      const stored out = pooled_into(be, pool::sum, table, bags, stored(kind, 5000, dim, where));
      std::int64_t right = 0;
      while (right < 5000 && out.row_bytes(right) == table.row_bytes(at(bags.ids, right))) ++right;
      CHECK((right == 5000 && out.gaps_intact()));
    });
  };
  check(format::f32, 1280, {});
  check(format::f32, 432, {.gap = 16});
  check(format::f32, 432, {.skew = 1});
  check(format::f32, 433, {});
  check(format::f16, 864, {});
  check(format::bf16, 864, {});
}

TEST_CASE("a 16-bit output is the f32 result, rounded once", "[kernels]") {
  random draw(6);
  const stored table(draw.values(20, 37), format::f16);
  const batch bags = draw.bags({.rows = 20, .longest = 30, .weighted = true});
  on_each_back_end([&](auto& be) {
    for (const format kind : {format::f16, format::bf16}) {
      const stored out = pooled_into(be, pool::sqrtn, table, bags, stored(kind, bags.size(), 37));
      CHECK(out == stored(pooled(be, pool::sqrtn, table, bags), kind));
    }
  });
}

TEST_CASE("a sum is taken in position order, in f32, with fused multiply-adds", "[kernels]") {
  random draw(7);
  const grid table = draw.values(50, 19);
  const batch bags{.ids = draw.ids(1000, 50), .offsets = {0, 1000}, .weights = draw.weights(1000)};
  grid wanted(1, 19);
  for (std::int64_t c = 0; c < 19; ++c) {
    float sum = 0;
    for (std::int64_t p = 0; p < 1000; ++p)
      sum = std::fma(at(*bags.weights, p), static_cast<float>(table(at(bags.ids, p), c)), sum);
    wanted(0, c) = sum;
  }
  on_each_back_end([&](auto& be) {
    CHECK(near(pooled(be, pool::sum, table, bags), wanted, kernels_of(be) == "portable" ? 1e-5 : 0));
  });
  SECTION("so that a bf16 mean of 512 rows does not stall") {
    batch alternating{.offsets = {0, 512}};
    for (int p = 0; p < 512; ++p) alternating.ids.push_back(p % 2);
    expect(pool::mean, stored(numbered_rows(2, 3), format::bf16), alternating, grid(1, 3, 0.5), 0);
  }
}

TEST_CASE("a long bag is added in chunks of 1,024 positions, wherever it is in the batch", "[kernels][sanitize]") {
  random draw(9);
  const grid table = draw.values(50, GENERATE(4, 150));
  batch bags{.ids = draw.ids(7000, 50), .offsets = {0, 2, 1026, 2051, 2051, 2054, 7000}};
  if (GENERATE(false, true)) bags.padding_id = 7;
  grid wanted(bags.size(), table.cols);
  for (std::int64_t bag = 0; bag < wanted.rows; ++bag) {
    for (std::int64_t c = 0; c < wanted.cols; ++c) {
      float total = 0;
      for (std::int64_t first = at(bags.offsets, bag); first < at(bags.offsets, bag + 1); first += 1024) {
        float chunk = 0;
        for (std::int64_t p = first; p < std::min(first + 1024, at(bags.offsets, bag + 1)); ++p) {
          if (at(bags.ids, p) != bags.padding_id) chunk += static_cast<float>(table(at(bags.ids, p), c));
        }
        total += chunk;
      }
      wanted(bag, c) = total;
    }
  }
  expect(pool::sum, table, bags, wanted, 0);
}

TEST_CASE("the mean of more ones than a float can count is one") {
  if constexpr (tests_the_host) {
    eb::backend::host cpu;
    const std::vector<std::int32_t> ids(40'000'000);
    const float one = 1;
    eb::matrix<float> mean(1, 1);
    eb::lookup<eb::pooling::mean>(cpu, eb::table_view<const f32>(&one, 1, 1), eb::fixed_bags(ids, count(ids)), mean);
    CHECK(mean(0, 0) == 1);
  }
}

TEST_CASE("ids outside the offsets of a batch with spare room belong to no bag, and are not checked", "[kernels]") {
  const grid table = numbered_rows(7, 1, 1);
  expect(pool::max, table, {.ids = {0, 1, 2, 3, 4, 5, 6}, .offsets = {0, 2, 3}}, {{2}, {3}});
  const batch inner{.ids = {99, 1, 2, 3, -5}, .offsets = {1, 3, 4}};
  expect(pool::mean, table, inner, {{2.5}, {4}});
  expect(pool::none, table, inner, {{0}, {2}, {3}, {4}, {0}});
  expect(pool::none, table, {.ids = {1, 2}}, {{0}, {0}});
}

TEST_CASE("empty bags, batches and tables give zeros or nothing", "[kernels]") {
  const batch gaps{.ids = {0, 1, 2, 3, 4}, .offsets = {0, 1, 1, 3, 3, 4, 5, 5}, .given_as = form::starts};
  expect(pool::mean, numbered_rows(5, 1, 1), gaps, {{1}, {0}, {2.5}, {0}, {4}, {5}, {0}});
  for (const format kind : every_format) {
    for (const pool rule : every_pool) {
      const stored no_rows(grid(0, 3), kind);
      expect(rule, stored(grid(2, 3, 1), kind), {}, grid(0, 3));
      expect(rule, no_rows, {.offsets = {0}}, grid(0, 3));
      expect(rule, no_rows, {.offsets = {0, 0, 0}}, grid(rule == pool::none ? 0 : 2, 3));
      expect(rule, no_rows, {.ids = {0, 5}, .offsets = {0, 1, 2}, .padding_id = 5, .skip_bad_ids = true}, grid(2, 3));
    }
  }
}

TEST_CASE("the padding id is neither read nor counted", "[kernels]") {
  expect(pool::mean, numbered_rows(3, 1, 1), {.ids = {0, 1, 2}, .offsets = {0, 3}, .padding_id = 1}, {{2}});
  const grid poisoned{{-1}, {NAN}, {-3}};
  const batch bags{.ids = {1, 0, 1, 1}, .offsets = {0, 2, 4}, .padding_id = 1};
  for (const pool rule : every_pool) {
    expect(rule, poisoned, bags, rule == pool::none ? grid{{0}, {-1}, {0}, {0}} : grid{{-1}, {0}});
  }
  SECTION("nor is its weight") {
    expect(pool::mean, poisoned, {.ids = {1, 2}, .offsets = {0, 2}, .weights = {{NAN, 2}}, .padding_id = 1}, {{-3}});
  }
  SECTION("and it is compared in 64 bits") {
    const batch narrow{.ids = {2}, .offsets = {0, 1}, .padding_id = (1LL << 32) + 2, .id_type = integer::int32};
    expect(pool::sum, poisoned, narrow, {{-3}});
  }
}

TEST_CASE("a zero divisor gives zeros", "[kernels]") {
  const grid table{{1, HUGE_VAL}, {5, 2}};
  expect(pool::mean, table, {.ids = {0, 1}, .offsets = {0, 2}, .weights = {{2, -2}}}, {{0, 0}});
  expect(pool::sqrtn, table, {.ids = {0, 1}, .offsets = {0, 2}, .weights = {{0, 0}}}, {{0, 0}});
}

TEST_CASE("max and min keep a NaN from any place, an infinity, and the first of equal zeros", "[kernels]") {
  for (const format kind : floating_formats) {
    const stored table(grid{{NAN, 1, 1, -HUGE_VAL, HUGE_VAL, 0.0, -0.0},
                            {2, NAN, 2, -HUGE_VAL, HUGE_VAL, -0.0, 0.0},
                            {3, 3, NAN, -HUGE_VAL, HUGE_VAL, -0.0, 0.0}},
                       kind);
    for (const pool rule : {pool::max, pool::min}) {
      on_each_back_end([&](auto& be) {
        const grid got = pooled(be, rule, table, fixed_batch({0, 1, 2}, 3));
        CHECK(equal(got, {{NAN, NAN, NAN, -HUGE_VAL, HUGE_VAL, 0, 0}}));
        CHECK((!std::signbit(got(0, 5)) && std::signbit(got(0, 6))));
      });
    }
  }
}

TEST_CASE("a view of some columns reads only those", "[kernels]") {
  stored table(grid{{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 11}});
  table.dim = 3;
  expect(pool::mean, table, {.ids = {0, 1, 2}, .offsets = {0, 2, 3}}, {{2, 3, 4}, {8, 9, 10}});
}

TEST_CASE("every layout honours weights", "[kernels]") {
  for (const format kind : every_format) {
    expect(pool::sum, stored(numbered_rows(3, 8), kind), {.ids = {1, 2}, .offsets = {0, 2}, .weights = {{10, 100}}},
           grid(1, 8, 210));
  }
}

TEST_CASE("quantised rows that are flat or subnormal are read back", "[kernels]") {
  const grid rows{{0, 0, 0}, {3.5, 3.5, 3.5}, {0, 5e-41, 1e-40}};
  for (const format kind : quantised_formats)
    expect(pool::none, stored(rows, kind), fixed_batch({0, 1, 2}, 1), rows, 1e-39);
}

TEST_CASE("lookups in rows that PyTorch quantised agree with its own", "[kernels]") {
  const golden file("pytorch");
  batch bags = pytorch_bags(file);
  bags.weights = file.floats("weights");
  for (std::int64_t& id : bags.ids) id += 8;
  for (const format kind : quantised_formats) {
    stored table(kind, file["unquantised"].rows, file["unquantised"].cols);
    table.bytes = vector_of<std::uint8_t>(file[text(name(kind), ".bytes")].values);
    expect(pool::sum, table, bags, file[text(name(kind), ".weighted_sum")]);
  }
}

TEST_CASE("random lookups equal the reference, or are refused as they should be", "[fuzz]") {
  for_each_random_call(5, [](auto& be, random_call& call) {
    const stored table = call.any_table(call.draw.one_of(every_format));
    uploaded_rows out(be, call.any_matrix(any_output(call.draw, table.kind)));
    if (call.accepted(outcome_of([&] { look_up(be, call.pooling, table, call.bags, out); }))) {
      const grid wanted = reference::lookup(call.pooling, table.values(), call.bags);
      REQUIRE(near(out.download().values(), wanted, tolerance(out.shape.kind)));
    }
    REQUIRE(out.download().gaps_intact());
  });
}

TEST_CASE("32-bit ids reach the last row of a table of more than 2^31 elements", "[.huge]") {
  const huge_table huge;
  on_each_kind_of_back_end(
      [&](auto& be) { CHECK(equal(pooled(be, pool::sum, huge.make(), huge.to_last_row), huge.last_row.values())); });
}

}  // namespace test
