#include <cmath>
#include <cstdint>
#include <numeric>

#include "support/sweep.hpp"

namespace test {
namespace {

// A small epsilon would turn the rounding error of a gradient near zero into a whole step.
settings any_settings(random& draw, rule kind) {
  return {.kind = kind,
          .weight_decay = kind != rule::ftrl && draw.one_in(2) ? 0.25 : 0,
          .epsilon = 0.05,
          .initial_accumulator = kind == rule::adam ? std::nullopt : std::optional(draw.one_of({0.25, 1.0})),
          .beta1 = 0.75,
          .beta2 = 0.875,
          .as_sparse_adam = draw.one_in(2),
          .l1 = draw.one_of({0.0, 0.5}),
          .l2 = draw.one_of({0.0, 0.25}),
          .beta = draw.one_of({0.0, 1.0}),
          .round_to_nearest = draw.one_in(2)};
}

// Three steps, fused and in two calls, each against the reference's step from the same table.
void check_training(random& draw, format kind, rule with, std::int64_t rows, std::int64_t dim, std::int64_t bag_count) {
  const stored start(draw.values(rows, dim), kind, any_placement(draw));
  const settings chosen = any_settings(draw, with);
  const auto seed = static_cast<std::uint64_t>(draw.below(1 << 30));
  INFO(text("rule ", static_cast<int>(with), " on ", name(kind), ", ", rows, " by ", dim));
  same_bits agree;
  on_each_engine([&](engine& on) {
    random steps(seed);
    const auto fused = on.train(start, chosen);
    const auto unfused = on.train(start, chosen);
    grid table = start.values();
    reference::optimizer model(table, chosen);
    for (int step = 0; step < 3; ++step) {
      const pool pooling = steps.one_of(every_pool);
      const batch bags = any_batch(steps, pooling, rows, bag_count);
      const stored d_out(steps.values(bags.output_rows(pooling), dim), any_gradient(steps, kind), any_placement(steps));
      const gradient_options scaling{.scale = steps.one_of({1.0, 0.375}),
                                     .clip = steps.one_in(3) ? std::optional(0.5) : std::nullopt,
                                     .refuse_non_finite = steps.one_in(3)};
      gradient_options all = scaling;
      all.by_frequency = steps.one_in(4);
      all.sort_ahead = steps.one_in(3);
      INFO(text("step ", step, " with ", name(pooling)));

      unfused->update(on.backward(pooling, unfused->table(), bags, d_out, all), scaling);
      fused->backward_update(pooling, bags, d_out, all);
      model.update(table, reference::backward(pooling, table, bags, d_out.values(), all.by_frequency), all.scale,
                   all.clip.value_or(HUGE_VAL));
      const stored got = fused->table();
      REQUIRE(near(got.values(), table, std::fmax(tolerance(kind), 3e-5)));
      REQUIRE(got.gaps_intact());
      REQUIRE(equal(unfused->table().values(), table = got.values()));
    }
    REQUIRE(fused->step() == 3);
    REQUIRE(agree(on, table));
  });
}

double mean(const grid& values) {
  return std::accumulate(values.values.begin(), values.values.end(), 0.0) / static_cast<double>(values.values.size());
}

}  // namespace

TEST_CASE("every optimizer equals the reference, fused or not", "[kernels]") {
  random draw(1);
  for (const format kind : floating_formats) {
    for (const rule with : every_rule) {
      if (!can_train(kind, with)) continue;
      for (const std::int64_t dim : widths) check_training(draw, kind, with, 13, dim, 4);
    }
  }
}

TEST_CASE("updates split large batches among threads without changing a bit", "[threads]") {
  random draw(2);
  check_training(draw, format::f32, rule::rowwise_adagrad, 9000, 3, 6000);
  check_training(draw, format::f32, rule::adam, 5, 3, 6000);
  check_training(draw, format::bf16, rule::sgd, 300, 3, 6000);
}

TEST_CASE("update adds a user's repeated slices before the rule sees them") {
  random draw(3);
  for (const rule with : every_rule) {
    const grid start = draw.values(9, 5);
    const slices gradient{{7, 2, 7, 0, 2, 7}, draw.values(6, 5), 9};
    const settings chosen = any_settings(draw, with);
    grid wanted = start;
    reference::optimizer(start, chosen).update(wanted, reference::coalesce(gradient));
    on_each_engine([&](engine& on) {
      const auto model = on.train(start, chosen);
      model->update(gradient);
      CHECK(near(model->table().values(), wanted));
    });
  }
}

TEST_CASE("a batch of padding counts as a step, and changes nothing else") {
  const stored start(numbered_rows(3, 4, 1));
  on_each_engine([&](engine& on) {
    const auto adam = on.train(start, {.kind = rule::adam, .weight_decay = 0.5});
    adam->backward_update(pool::sum, fixed_batch({0, 1}, 2), grid(1, 4, 1));
    const stored table = adam->table();
    const grid moments = adam->state();
    adam->backward_update(pool::mean, {.ids = {1, 1}, .offsets = {0, 2}, .padding_id = 1}, grid(1, 4, 1));
    adam->backward_update(pool::max, {}, grid(0, 4));
    adam->update({{}, grid(0, 4), 3});
    CHECK(adam->table() == table);
    CHECK(table.row_bytes(2) == start.row_bytes(2));
    CHECK(equal(adam->state(), moments));
    CHECK(adam->step() == 4);
  });
}

TEST_CASE("a touched row with no gradient decays, and stays finite", "[kernels]") {
  on_each_engine([&](engine& on) {
    for (const rule with : {rule::sgd, rule::adagrad, rule::rowwise_adagrad, rule::adam}) {
      const auto model = on.train(grid(2, 3, 8), {.kind = with, .learning_rate = 0.5, .weight_decay = 0.5});
      model->backward_update(pool::sum, fixed_batch({1}, 1), grid(1, 3));
      CHECK(equal(model->table().values(), {{8, 8, 8}, {6, 6, 6}}));
    }
    const auto ftrl = on.train(grid(1, 3, 1), {.kind = rule::ftrl, .initial_accumulator = 0});
    ftrl->backward_update(pool::sum, fixed_batch({0}, 1), grid(1, 3));
    CHECK(equal(ftrl->table().values(), grid(1, 3)));
    const auto half = on.train(stored(grid(1, 3, 1), format::f16), {.kind = rule::adam});
    half->backward_update(pool::sum, fixed_batch({0}, 1), grid(1, 3));
    CHECK(equal(half->table().values(), grid(1, 3, 1)));
  });
}

TEST_CASE("a fused update finds every maximum before it writes a row") {
  on_each_engine([&](engine& on) {
    const auto sgd = on.train(grid{{2}, {1}, {0}}, {.learning_rate = 1});
    sgd->backward_update(pool::max, fixed_batch({0, 1, 0, 2}, 2), grid{{10}, {20}});
    CHECK(equal(sgd->table().values(), {{-28}, {1}, {0}}));
  });
}

TEST_CASE("updates too small for a 16-bit weight move it by the right amount on average", "[kernels]") {
  constexpr int steps = 50;
  const slices gradient{{0, 1, 2, 3}, grid(4, 500, 1), 4};
  const auto trained = [&](engine& on, format kind, double start, settings chosen) {
    chosen.kind = kind == format::f16 ? rule::adam : rule::sgd;  // On a steady gradient, both move by the rate.
    const auto model = on.train(stored(grid(4, 500, start), kind), chosen);
    for (int step = 0; step < steps; ++step) model->update(gradient);
    return model->table().values();
  };
  on_each_engine([&](engine& on) {
    // Each rate is a fiftieth of the distance between neighbours, so the mean's standard error is 2.2% of the move.
    const auto check_average = [&](format kind, double start, double spacing) {
      const double moved = start - mean(trained(on, kind, start, {.learning_rate = spacing / steps}));
      CHECK(moved == Catch::Approx(spacing).epsilon(0.09));
    };
    check_average(format::bf16, 1.5, 0x1p-7);
    check_average(format::bf16, -1.5, 0x1p-7);
    check_average(format::f16, 1.5, 0x1p-10);
    check_average(format::f16, 0x1p-20, 0x1p-24);
    check_average(format::f16, 0, 0x1p-24);

    CHECK(equal(trained(on, format::bf16, 1.5, {.learning_rate = 1e-4, .round_to_nearest = true}), grid(4, 500, 1.5)));
    const grid seeded = trained(on, format::bf16, 1.5, {.learning_rate = 1e-4, .seed = 1});
    CHECK_FALSE(equal(seeded, trained(on, format::bf16, 1.5, {.learning_rate = 1e-4, .seed = 2})));
    CHECK_FALSE(equal(seeded.part(0, 1), seeded.part(1, 1)));
  });
}

}  // namespace test
