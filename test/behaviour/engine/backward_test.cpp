#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <string>

#include "support/random_call.hpp"
#include "support/sweep.hpp"

namespace test {
namespace {

struct backward_choices {
  bool by_frequency = false;
  bool sort_ahead = false;
};

template <class Backend>
slices gradient_of(Backend& be, pool rule, const stored& table, const batch& bags, const stored& d_out,
                   backward_choices chosen = {}) {
  uploaded_rows rows(be, table);
  uploaded_rows gradient(be, d_out);
  const uploaded_batch ids(be, bags);
  static eb::sorted_batch<typename Backend::space_type> sorted;  // kept, so that sorts find it used
  slices found;
  with_layout<f32, f64, f16, bf16>(table.kind, [&]<class Layout>(Layout) {
    if (chosen.sort_ahead) eb::sort_batch(be, as_table<Layout>(rows), ids.bags, sorted);
    be.synchronize();
    with_layout<Layout, arithmetic_of<Layout>>(d_out.kind, [&]<class Gradient>(Gradient) {
      found =
          to_slices(be, eb::backward(be, as_table<Layout>(rows), ids.bags, as_matrix<Gradient>(gradient),
                                     {chosen.by_frequency, chosen.sort_ahead ? &sorted : nullptr}, pooling_for(rule)));
    });
  });
  return found;
}

template <class Backend>
grid weight_gradient_of(Backend& be, pool rule, const stored& table, const batch& bags, const stored& d_out) {
  uploaded_rows rows(be, table);
  uploaded_rows gradient(be, d_out);
  const uploaded_batch ids(be, bags);
  auto d_weights = eb::copy_to(be, std::vector<float>(bags.ids.size(), NAN));
  with_layout<f32, f64, q4>(table.kind, [&]<class Layout>(Layout) {
    eb::weight_gradient(be, as_table<Layout>(rows), ids.bags, as_matrix<arithmetic_of<Layout>>(gradient), d_weights,
                        pooling_for(rule));
  });
  return as_row(to_vector(be, d_weights));
}

template <class Layout, class Backend>
grid pooled(Backend& be, pool rule, const stored& table, const batch& bags) {
  uploaded_rows rows(be, table);
  uploaded_rows out(be, stored(table.kind, bags.output_rows(rule), table.dim));
  const uploaded_batch ids(be, bags);
  eb::lookup(be, as_table<Layout>(rows), ids.bags, as_matrix<Layout>(out), pooling_for(rule));
  return out.download().values();
}

// The f32 results of segment_reduce and of its gradient, in rows that lie as `where` says.
template <class Backend>
stored reduced(Backend& be, pool rule, const stored& values, const id_list& segment_ids, std::int64_t segments,
               placement where = {}) {
  uploaded_rows rows(be, values);
  uploaded_rows out(be, stored(format::f32, segments, values.dim, where));
  const auto ids = eb::copy_to(be, segment_ids);
  eb::segment_reduce(be, as_matrix(rows), ids, as_matrix(out), {}, pooling_for(rule));
  return out.download();
}

template <class Backend>
stored reduction_gradient(Backend& be, pool rule, const stored& values, const id_list& segment_ids, const stored& d_out,
                          placement where = {}) {
  uploaded_rows rows(be, values);
  uploaded_rows gradient(be, d_out);
  uploaded_rows d_values(be, stored(format::f32, values.rows, values.dim, where));
  const auto ids = eb::copy_to(be, segment_ids);
  eb::segment_reduce_backward(be, as_matrix(rows), ids, as_matrix(gradient), as_matrix(d_values), {},
                              pooling_for(rule));
  return d_values.download();
}

void check_backward(random& draw, format kind, pool rule, std::int64_t rows, std::int64_t dim, const batch& bags) {
  const stored table(draw.values(rows, dim), kind, any_placement(draw));
  const stored d_out(draw.values(bags.output_rows(rule), dim), any_gradient(draw, kind), any_placement(draw));
  const bool by_frequency = draw.one_in(4);
  const slices wanted = reference::backward(rule, table.values(), bags, d_out.values(), by_frequency);
  INFO(text(name(rule), " of ", name(kind), " from ", name(d_out.kind), ", ", rows, " by ", dim, ", ", count(bags.ids),
            " ids"));
  same_bits agree(kind);
  on_hosts_then_cuda([&](auto& be) {
    const slices got =
        gradient_of(be, rule, table, bags, d_out, {.by_frequency = by_frequency, .sort_ahead = draw.one_in(3)});
    REQUIRE(near(got, wanted, tolerance(arithmetic(kind))));
    REQUIRE(agree(kernels_of(be), got.values));
  });
}

void expect(pool rule, const grid& table, const batch& bags, const grid& d_out, const slices& wanted) {
  on_each_back_end([&](auto& be) { CHECK(near(gradient_of(be, rule, table, bags, d_out), wanted, 1e-6)); });
}

void check_golden(const golden& file, const std::string& entry, pool rule, const batch& bags, const grid& d_out,
                  bool by_frequency = false) {
  INFO(entry);
  const stored table(file["table"]);
  on_each_back_end([&](auto& be) {
    CHECK(near(pooled<f32>(be, rule, table, bags), file[entry + ".out"], 1e-6));
    const slices gradient = gradient_of(be, rule, table, bags, d_out, {.by_frequency = by_frequency});
    CHECK(near(reference::dense(gradient), file[entry + ".d_table"], 1e-6));
    if (bags.weights) CHECK(near(weight_gradient_of(be, rule, table, bags, d_out), file[entry + ".d_weights"], 1e-6));
  });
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
  on_each_back_end([&](auto& be) {
    CHECK(gradient_of(be, pool::sum, grid(2, 1), fixed_batch(ids, 1), d_out).values(1, 0) == total);
  });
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
    on_each_back_end([&](auto& be) { CHECK(gradient_of(be, pool::sum, table, bags, grid(700, 0)).ids == ids); });
  }
}

TEST_CASE("gradients agree with finite differences of the lookup") {
  random draw(7);
  for (const pool rule : every_pool) {
    INFO(name(rule));
    grid table = draw.values(6, 3);
    batch bags = draw.bags({.rows = 6, .bags = 5, .longest = 4, .weighted = !picks(rule), .padded = true});
    const grid d_out = draw.values(bags.output_rows(rule), 3);
    on_each_back_end([&](auto& be) {
      const auto loss = [&] { return dot(pooled<f64>(be, rule, stored(table, format::f64), bags), d_out); };
      const stored exact(table, format::f64);
      const slices d_table = gradient_of(be, rule, exact, bags, stored(d_out, format::f64));
      CHECK(near(as_row(reference::dense(d_table).values), slopes(table.values, loss), 1e-8));
      if (picks(rule)) return;
      CHECK(near(weight_gradient_of(be, rule, exact, bags, stored(d_out, format::f64)), slopes(*bags.weights, loss),
                 1e-6));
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
        on_each_back_end([&](auto& be) { REQUIRE(near(weight_gradient_of(be, rule, table, bags, d_out), wanted)); });
      }
    }
  }
  const batch cancelling{.ids = {0, 0, 1, 0}, .offsets = {1, 3}, .weights = {{1, 2, -2, 1}}};
  on_each_back_end([&](auto& be) {
    CHECK(equal(weight_gradient_of(be, pool::mean, grid{{1}, {2}}, cancelling, grid{{1}}), grid(1, 4)));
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
      on_each_back_end([&](auto& be) {
        const stored out = reduced(be, rule, values, segment_ids, 14, any_placement(draw));
        const stored d_values = reduction_gradient(be, rule, values, segment_ids, d_out, any_placement(draw));
        REQUIRE(near(out.values(), wanted));
        REQUIRE(agree(kernels_of(be), out.values()));
        REQUIRE(near(d_values.values(), d_wanted));
        REQUIRE((out.gaps_intact() && d_values.gaps_intact()));
      });
    }
  }
}

TEST_CASE("lookups and gradients agree with PyTorch") {
  const golden file("pytorch");
  batch bags = pytorch_bags(file);
  batch padded = bags;
  padded.padding_id = 2;
  for (const pool rule : {pool::sum, pool::mean, pool::max}) {
    check_golden(file, name(rule), rule, bags, file["d_bags"]);
    check_golden(file, text("padded_", name(rule)), rule, padded, file["d_bags"]);
  }
  check_golden(file, "none", pool::none, bags, file["d_each"]);
  check_golden(file, "by_frequency", pool::none, bags, file["d_each"], /*by_frequency=*/true);
  bags.weights = file.floats("weights");
  check_golden(file, "weighted_sum", pool::sum, bags, file["d_bags"]);
}

TEST_CASE("combiners agree with TensorFlow") {
  const golden file("tensorflow");
  const batch bags{.ids = file.integers("ids"), .offsets = file.integers("offsets")};
  batch weighted = bags;
  weighted.weights = file.floats("weights");
  for (const pool rule : {pool::sum, pool::mean, pool::sqrtn}) {
    check_golden(file, name(rule), rule, bags, file["d_out"]);
    check_golden(file, text("weighted_", name(rule)), rule, weighted, file["d_out"]);
  }
}

TEST_CASE("segment reductions agree with JAX") {
  const golden file("jax");
  const stored values(file["values"]);
  for (const pool rule : {pool::sum, pool::mean, pool::sqrtn, pool::max, pool::min}) {
    INFO(name(rule));
    on_each_back_end([&](auto& be) {
      const stored out = reduced(be, rule, values, file.integers("segment_ids"), file["d_out"].rows);
      const stored d_values = reduction_gradient(be, rule, values, file.integers("segment_ids"), file["d_out"]);
      CHECK(near(out.values(), file[text(name(rule), ".out")], 1e-6));
      CHECK(near(d_values.values(), file[text(name(rule), ".d_values")], 1e-6));
    });
  }
}

TEST_CASE("random gradients equal the reference, or are refused as they should be", "[fuzz]") {
  for_each_random_call(10, [](auto& be, random_call& call) {
    const stored table = call.any_table(call.draw.one_of(floating_formats));
    const stored d_out = call.any_matrix(any_gradient(call.draw, table.kind));
    const backward_choices chosen{.by_frequency = call.draw.one_in(4), .sort_ahead = call.draw.one_in(4)};
    slices got;
    if (!call.accepted(outcome_of([&] { got = gradient_of(be, call.pooling, table, call.bags, d_out, chosen); })))
      return;
    REQUIRE(near(got, reference::backward(call.pooling, table.values(), call.bags, d_out.values(), chosen.by_frequency),
                 1e-4));
  });
}

TEST_CASE("random weight gradients equal the reference, or are refused as they should be", "[fuzz]") {
  for_each_random_call(10, [](auto& be, random_call& call) {
    if (picks(call.pooling)) call.pooling = pool::mean;
    const stored table = call.any_table(format::f32);
    const stored d_out = call.any_matrix(format::f32);
    grid got;
    if (!call.accepted(outcome_of([&] { got = weight_gradient_of(be, call.pooling, table, call.bags, d_out); })))
      return;
    REQUIRE(near(got, reference::weight_gradient(call.pooling, table.values(), call.bags, d_out.values()), 1e-4));
  });
}

TEST_CASE("random segment reductions equal the reference, or are refused as they should be", "[fuzz]") {
  for_each_random_call(10, [](auto& be, random_call& call) {
    const pool rule = call.pooling == pool::none ? pool::sum : call.pooling;
    const id_list ids = call.bare_ids();
    const stored values(call.draw.values(count(ids), call.dim), format::f32, any_placement(call.draw));
    stored out(grid{});
    if (!call.accepted(outcome_of([&] { out = reduced(be, rule, values, ids, call.rows, any_placement(call.draw)); })))
      return;
    const batch segments = reference::segments(ids, call.rows);
    REQUIRE(near(out.values(), reference::lookup(rule, values.values(), segments)));
    const stored d_values = reduction_gradient(be, rule, values, ids, out, any_placement(call.draw));
    REQUIRE(
        near(d_values.values(), reference::dense(reference::backward(rule, values.values(), segments, out.values()))));
  });
}

TEST_CASE("a maximum's gradient reaches the last row of a table of more than 2^31 elements", "[.huge]") {
  const huge_table huge;
  grid wins = huge.last_row.values();
  for (double& value : wins.values) value = value > 0 ? 1 : 0;
  on_each_kind_of_back_end([&](auto& be) {
    const slices gradient = gradient_of(be, pool::max, huge.make(), huge.to_last_row, grid(1, wins.cols, 1));
    CHECK((gradient.ids == huge.to_last_row.ids && equal(gradient.values.part(1, 1), wins)));
  });
}

}  // namespace test
