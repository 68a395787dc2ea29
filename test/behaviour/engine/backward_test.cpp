#include <cmath>
#include <cstdint>
#include <numeric>

#include "support/sweep.hpp"

namespace test {
namespace {

void check_backward(random& draw, format kind, pool rule, std::int64_t rows, std::int64_t dim, const batch& bags) {
  const stored table(draw.values(rows, dim), kind, any_placement(draw));
  const stored d_out(draw.values(bags.output_rows(rule), dim), any_gradient(draw, kind), any_placement(draw));
  const bool by_frequency = draw.one_in(4);
  const slices wanted = reference::backward(rule, table.values(), bags, d_out.values(), by_frequency);
  INFO(text(name(rule), " of ", name(kind), " from ", name(d_out.kind), ", ", rows, " by ", dim, ", ", count(bags.ids),
            " ids"));
  same_bits agree(kind);
  on_each_engine([&](engine& on) {
    const slices got =
        on.backward(rule, table, bags, d_out, {.by_frequency = by_frequency, .sort_ahead = draw.one_in(3)});
    REQUIRE(near(got, wanted, tolerance(arithmetic(kind))));
    REQUIRE(agree(on, got.values));
  });
}

void expect(pool rule, const grid& table, const batch& bags, const grid& d_out, const slices& wanted) {
  on_each_engine([&](engine& on) { CHECK(near(on.backward(rule, table, bags, d_out), wanted, 1e-6)); });
}

double dot(const grid& a, const grid& b) {
  return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
}

// The slope of loss() by each of the values, by central differences.
template <class T>
grid slopes(std::vector<T>& values, const std::function<double()>& loss) {
  std::vector<double> found;
  for (T& value : values) {
    const T middle = value;
    const T high = value = middle + T{0x1p-16};
    const double above = loss();
    const T low = value = middle - T{0x1p-16};
    found.push_back((above - loss()) / (high - low));
    value = middle;
  }
  return as_row(found);
}

}  // namespace

TEST_CASE("backward equals the reference for every pooling, layout and tile", "[kernels]") {
  random draw(1);
  for (const format kind : floating_formats) {
    for (const pool rule : every_pool) {
      for (const std::int64_t dim : widths) check_backward(draw, kind, rule, 11, dim, any_batch(draw, rule, 11));
    }
  }
}

TEST_CASE("backward splits large batches among threads without changing a bit", "[threads]") {
  random draw(2);
  for (const pool rule : every_pool) {
    const std::int64_t rows = draw.one_of({3, 500, 70'000});
    check_backward(draw, format::f32, rule, rows, 3, any_batch(draw, rule, rows, 6000, 12));
  }
}

TEST_CASE("100,000 ids on one row are added in chunks of 256, whatever the threads", "[threads]") {
  random draw(3);
  constexpr std::int64_t repeats = 100'000;
  id_list ids(repeats + 3, 1);
  ids[0] = ids[1] = ids[2] = 0;  // so that the run does not start on a multiple of 256
  const grid d_out = draw.values(repeats + 3, 1);
  float total = 0;
  for (std::int64_t first = 0; first < repeats; first += 256) {
    float chunk = 0;
    for (std::int64_t p = first; p < first + 256 && p < repeats; ++p) chunk += static_cast<float>(d_out(3 + p, 0));
    total += chunk;
  }
  on_each_engine(
      [&](engine& on) { CHECK(on.backward(pool::sum, grid(2, 1), fixed_batch(ids, 1), d_out).values(1, 0) == total); });
}

TEST_CASE("threads share the chunks of hot rows, at any width", "[threads]") {
  random draw(11);
  id_list ids = draw.ids(30'000, 40);
  for (std::int64_t& id : ids) id = draw.one_in(9) ? id : draw.one_of({7, 39});
  for (const std::int64_t dim : {5, 100}) check_backward(draw, format::f32, pool::mean, 40, dim, fixed_batch(ids, 30));
}

TEST_CASE("runs of one id are right on both sides of a chunk's length", "[kernels]") {
  random draw(4);
  id_list ids;
  std::int64_t id = 0;
  for (const std::size_t run : {255U, 1U, 256U, 257U, 511U, 512U, 2U, 513U, 768U, 769U})
    ids.insert(ids.end(), run, id++);
  for (std::int64_t p = count(ids) - 1; p > 0; --p) std::swap(at(ids, p), at(ids, draw.below(p + 1)));
  for (const pool rule : {pool::sum, pool::mean, pool::max, pool::none}) {
    check_backward(draw, format::f32, rule, id, 19, fixed_batch(ids, 2));
  }
  for (const std::int64_t padding : {id - 2, id - 1}) {
    batch bags = fixed_batch(ids, 2);
    bags.padding_id = padding;
    check_backward(draw, format::f32, pool::mean, id, 19, bags);
  }
}

TEST_CASE("runs of every length up to 70 are right, in narrow rows and wide ones") {
  random draw(10);
  id_list ids;
  for (std::int64_t round = 0; round < 70; ++round) {
    for (std::int64_t id = round; id < 70; ++id) ids.push_back(id);
  }
  for (const std::int64_t dim : {4, 130, 300})
    check_backward(draw, format::f32, pool::mean, 70, dim, fixed_batch(ids, 35));
}

TEST_CASE("ids are sorted right on both sides of every power of two, in rows and in batch size") {
  random draw(5);
  for (std::int64_t power = 1; power <= 1 << 16; power *= 2) {
    for (const std::int64_t size : {power, power + 1}) {
      batch bags = fixed_batch(draw.ids(300, size), 3);
      bags.ids[7] = size - 1;
      bags.ids[8] = *(bags.padding_id = -1);
      check_backward(draw, format::f32, pool::sum, size, 1, bags);
      check_backward(draw, format::f32, pool::sum, 5000, 1, fixed_batch(draw.ids(size, 5000), 1));
    }
  }
}

TEST_CASE("a sum's gradient needs only the table's shape, however many rows that has") {
  random draw(6);
  for (int bits = 17; bits <= 53; ++bits) {
    stored table(grid(1, 0));
    table.rows = (std::int64_t{1} << bits) + draw.below(2);
    id_list ids = draw.ids(700, table.rows);
    ids[5] = ids[600] = table.rows - 1;
    const batch bags = fixed_batch(ids, 1);
    std::ranges::sort(ids);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    INFO(bits << " bits");
    on_each_engine([&](engine& on) { CHECK(on.backward(pool::sum, table, bags, grid(700, 0)).ids == ids); });
  }
}

TEST_CASE("gradients agree with finite differences of the lookup") {
  random draw(7);
  for (const pool rule : every_pool) {
    INFO(name(rule));
    grid table = draw.values(6, 3);
    batch bags = draw.bags({.rows = 6, .bags = 5, .longest = 4, .weighted = !picks(rule), .padded = true});
    const grid d_out = draw.values(bags.output_rows(rule), 3);
    on_each_engine([&](engine& on) {
      const auto loss = [&] { return dot(on.pooled(rule, stored(table, format::f64), bags), d_out); };
      const stored exact(table, format::f64);
      const slices d_table = on.backward(rule, exact, bags, stored(d_out, format::f64));
      CHECK(near(as_row(reference::dense(d_table).values), slopes(table.values, loss), 1e-8));
      if (picks(rule)) return;
      CHECK(near(on.weight_gradient(rule, exact, bags, stored(d_out, format::f64)), slopes(*bags.weights, loss), 1e-6));
    });
  }
}

TEST_CASE("max and min send the gradient to the first position that holds the result", "[kernels]") {
  const grid table{{5, 1, NAN, -HUGE_VAL, 0.0}, {5, 2, NAN, -HUGE_VAL, -0.0}, {4, 2, 9, -HUGE_VAL, 0.0}};
  const grid d_out{{1, 2, 3, 4, 5}};
  expect(pool::max, table, fixed_batch({2, 1, 0}, 3), d_out,
         {{0, 1, 2}, {{0, 0, 0, 0, 0}, {1, 0, 3, 0, 0}, {0, 2, 0, 4, 5}}, 3});
  expect(pool::min, table, fixed_batch({1, 0, 1}, 3), d_out, {{0, 1}, {{0, 2, 0, 0, 0}, {1, 0, 3, 4, 5}}, 3});
  SECTION("and an infinite gradient to no other") {
    expect(pool::max, {{1}, {2}}, fixed_batch({0, 1}, 2), {{HUGE_VAL}}, {{0, 1}, {{0}, {HUGE_VAL}}, 2});
  }
}

TEST_CASE("what a lookup does not use gets no gradient", "[kernels]") {
  const grid table(3, 1, 1);
  const slices nothing{{}, grid(0, 1), 3};
  for (const pool rule : every_pool) {
    expect(rule, table, {}, grid(0, 1), nothing);
    expect(rule, table, {.ids = {1, 1}, .offsets = {0, 1, 2}, .padding_id = 1}, grid(2, 1, NAN), nothing);
    expect(rule, grid(0, 1), {.offsets = {0}}, grid(0, 1), {{}, grid(0, 1), 0});
  }
  expect(pool::mean, table, {.ids = {0, 1, 99}, .offsets = {1, 1, 2}}, {{NAN}, {3}}, {{1}, {{3}}, 3});
  expect(pool::mean, table, {.ids = {0, 1}, .offsets = {0, 2}, .weights = {{2, -2}}}, {{3}}, {{0, 1}, {{0}, {0}}, 3});
}

TEST_CASE("weight_gradient equals the reference", "[kernels]") {
  random draw(8);
  for (const format kind : {format::f32, format::f64, format::q4}) {
    for (const pool rule : {pool::sum, pool::mean, pool::mean_by_count, pool::sqrtn, pool::none}) {
      for (const std::int64_t dim : {1, 7, 16, 33, 200}) {
        const batch bags = any_batch(draw, rule, 11);
        const stored table(draw.values(11, dim), kind, any_placement(draw));
        const stored d_out(draw.values(bags.output_rows(rule), dim), arithmetic(kind), any_placement(draw));
        const grid wanted = reference::weight_gradient(rule, table.values(), bags, d_out.values());
        INFO(text(name(rule), " of ", name(kind), ", ", dim, " wide"));
        on_each_engine([&](engine& on) { REQUIRE(near(on.weight_gradient(rule, table, bags, d_out), wanted)); });
      }
    }
  }
  const batch cancelling{.ids = {0, 0, 1, 0}, .offsets = {1, 3}, .weights = {{1, 2, -2, 1}}};
  on_each_engine([&](engine& on) {
    CHECK(equal(on.weight_gradient(pool::mean, grid{{1}, {2}}, cancelling, grid{{1}}), grid(1, 4)));
  });
}

TEST_CASE("segment_reduce and its gradient equal the reference, for ids in any order", "[threads]") {
  random draw(9);
  for (const pool rule : {pool::sum, pool::mean, pool::mean_by_count, pool::sqrtn, pool::max, pool::min}) {
    for (const std::int64_t rows : {0, 1, 40, 20'000}) {
      const std::int64_t dim = rows > 40 ? 3 : draw.one_of(widths);
      id_list segment_ids = draw.ids(rows, 12);
      if (draw.one_in(2)) std::ranges::sort(segment_ids);
      const stored values(draw.values(rows, dim), format::f32, any_placement(draw));
      const stored d_out(draw.values(14, dim), format::f32, any_placement(draw));
      const batch bags = reference::segments(segment_ids, 14);
      const grid wanted = reference::lookup(rule, values.values(), bags);
      const grid d_wanted = reference::dense(reference::backward(rule, values.values(), bags, d_out.values()));
      INFO(text(name(rule), " of ", rows, " by ", dim));
      same_bits agree;
      on_each_engine([&](engine& on) {
        stored out(format::f32, 14, dim, any_placement(draw));
        stored d_values(format::f32, rows, dim, any_placement(draw));
        on.segment_reduce(rule, values, segment_ids, out);
        on.segment_reduce_backward(rule, values, segment_ids, d_out, d_values);
        REQUIRE(near(out.values(), wanted));
        REQUIRE(agree(on, out.values()));
        REQUIRE(near(d_values.values(), d_wanted));
        REQUIRE((out.gaps_intact() && d_values.gaps_intact()));
      });
    }
  }
}

}  // namespace test
