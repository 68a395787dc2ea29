// Accepted options and finite input give finite rows, or a refusal that changed nothing.
#include <embedbag/embedbag.hpp>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/dynamic.hpp"

namespace test {
namespace {

using eb::errc;
namespace opt = eb::optimizer;
using f16_table = eb::table<eb::layout::f16, space>;

template <class Optimizer, class Table>
eb::status step(back_end& be, Optimizer& optimizer, Table& table, const grid& gradient,
                const eb::backward_update_options<space>& options = {}) {
  keys rows(static_cast<std::size_t>(gradient.rows));
  for (std::int64_t row = 0; row < gradient.rows; ++row) at(rows, row) = row;
  const auto ids = upload(rows);
  const auto d_out = upload<f32_matrix>(gradient);
  return outcome_of(
      be, [&] { eb::backward_update<eb::pooling::sum>(be, optimizer, table, eb::fixed_bags(ids, 1), d_out, options); });
}

bool is_finite(const grid& values) {
  return std::ranges::all_of(values.values, [](double value) { return std::isfinite(value); });
}

/// The row (0.5, -1.5, 3) after a step with each of these gradients in all its columns.
template <class Rule>
grid row_after(const Rule& rule, std::initializer_list<double> gradients) {
  back_end be;
  auto table = upload<f32_table>({{0.5, -1.5, 3}});
  opt::basic optimizer(table, rule);
  for (const double gradient : gradients) REQUIRE(step(be, optimizer, table, grid(1, 3, gradient)).ok());
  return download(be, table);
}

const grid first_row = {{0.5, -1.5, 3}};

class extremes {
 public:
  explicit extremes(std::uint32_t seed) : engine_(seed) {}

  double one_of(std::initializer_list<double> choices) { return choices.begin()[engine_() % choices.size()]; }
  bool flip() { return engine_() % 2 == 0; }
  double setting() { return one_of({0, 0, 1e-300, 1e-45, 1e-38, 1e-20, 0.1, 0.1, 1, 1e5, 1e20, FLT_MAX, 1e39}); }
  double beta() { return one_of({0, 1e-45, 0.9, 1 - 1e-16}); }

  grid values(std::initializer_list<double> sizes) {
    grid made(3, 19);
    for (double& value : made.values) value = one_of(sizes) * (flip() ? 1 : -1);
    return made;
  }

 private:
  std::mt19937 engine_;
};

/// Returns the number of steps that were taken.
template <class Table, class Rule>
int check_steps(back_end& be, extremes& draw, const Rule& rule) {
  auto table = upload<Table>(draw.values({0, 1e-40, 1e-7, 1, 65504, std::same_as<Table, f32_table> ? FLT_MAX : 3}));
  std::optional<opt::basic<Rule, space>> optimizer;
  if (!outcome_of(be, [&] { optimizer.emplace(table, rule); }).ok()) return 0;
  for (int turn = 0; turn < 5; ++turn) {
    eb::backward_update_options<space> options = {.refuse_non_finite = draw.flip()};
    if (draw.flip()) options.gradient_scale = draw.setting();
    if (draw.flip()) options.clip = draw.setting();
    const grid gradient = draw.flip() ? draw.values({0, 1e-45, 1e-25, 1e-20, 1}) : draw.values({0, 1, 3e19, FLT_MAX});
    const grid before = download(be, table);
    const grid state = download(be, optimizer->state());
    const std::int64_t steps = optimizer->step();
    if (step(be, *optimizer, table, gradient, options).ok()) {
      REQUIRE(is_finite(download(be, table)));
    } else {
      REQUIRE((download(be, table).values == before.values && download(be, optimizer->state()).values == state.values));
      REQUIRE(optimizer->step() == steps);
    }
  }
  return static_cast<int>(optimizer->step());
}

/// It has no state, but sees the whole row's gradient.
struct normalised_sgd {
  double learning_rate = 1;

  template <class T>
  EMBEDBAG_INLINE opt::sgd_rule at_row(T mean_square) const {
    return {.learning_rate = learning_rate / ::sqrt(double{mean_square})};
  }
  template <eb::simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g) const {
    x = x - g;
  }
};

}  // namespace

TEMPLATE_TEST_CASE("no setting and no finite gradient makes a row that is not finite", "", f32_table, f16_table) {
  back_end be;
  int steps = 0;
  for (std::uint32_t seed = 0; seed < 300; ++seed) {
    INFO("seed " << seed);
    extremes draw(seed);
    const auto any = [&] { return draw.setting(); };
    steps += check_steps<TestType>(be, draw, opt::sgd_rule{any(), any()});
    steps += check_steps<TestType>(be, draw, opt::adagrad_rule{any(), any(), any(), any()});
    steps += check_steps<TestType>(be, draw, opt::rowwise_adagrad_rule{any(), any(), any(), any()});
    steps +=
        check_steps<TestType>(be, draw, opt::adam_rule{any(), draw.beta(), draw.beta(), any(), any(), draw.flip()});
    steps += check_steps<TestType>(be, draw, opt::ftrl_rule{any(), any(), any(), any(), any(), draw.flip()});
    if constexpr (std::same_as<TestType, f32_table>) {
      steps += check_steps<TestType>(be, draw, opt::momentum_rule{any(), draw.beta(), any(), draw.flip()});
      steps += check_steps<TestType>(be, draw,
                                     opt::partial_rowwise_adam_rule{any(), draw.beta(), draw.beta(), any(), any()});
      steps += check_steps<TestType>(be, draw, opt::lamb_rule{any(), draw.beta(), draw.beta(), any(), any()});
      steps += check_steps<TestType>(be, draw, opt::lars_rule{any(), draw.beta(), any(), any()});
    }
  }
  CHECK(steps > 2000);
}

TEST_CASE("a quotient whose divisor is zero moves nothing") {
  CHECK(equal(row_after(opt::adam_rule{.epsilon = 0}, {0}), first_row));
  CHECK(equal(row_after(opt::adagrad_rule{.epsilon = 0}, {0, 1e-25}), first_row));
  CHECK(equal(row_after(opt::rowwise_adagrad_rule{.epsilon = 0}, {0, 1e-25}), first_row));
  CHECK(equal(row_after(opt::ftrl_rule{.initial_accumulator = 0}, {0, 1e-25}), first_row));
}

TEST_CASE("Adam takes a gradient whose square is no float") {
  CHECK(near(row_after(opt::adam_rule{.learning_rate = 1}, {3e19}), {{-0.5, -2.5, 2}}));
  CHECK(near(row_after(opt::adam_rule{.learning_rate = 1}, {3e19, 1}), {{-1.17006, -3.17006, 1.32994}}, 1e-4));
}

TEST_CASE("FTRL starts from the rows, unless it is told to forget them") {
  CHECK(equal(row_after(opt::ftrl_rule{.start_from_rows = false}, {0}), grid(1, 3)));
  CHECK(near(row_after(opt::ftrl_rule{}, {0.001}), first_row, 1e-4));
  CHECK(equal(row_after(opt::ftrl_rule{.l1 = 3, .l2 = 0.5}, {0, 0}), first_row));
  // With no l1 and no l2 it is Adagrad: the step is 0.5 * 4 / 5.
  const opt::ftrl_rule plain = {.learning_rate = 0.5, .initial_accumulator = 9};
  CHECK(near(row_after(plain, {0, 4, 0}), {{0.1, -1.9, 2.6}}));
}

TEST_CASE("a rule with no row states has its at_row called") {
  CHECK(near(row_after(normalised_sgd{}, {8}), {{-0.5, -2.5, 2}}));
}

TEST_CASE("an option that a float cannot hold is refused") {
  back_end be;
  auto table = upload<f32_table>(first_row);
  const auto made = [&](const auto& rule) { return outcome_of(be, [&] { opt::basic(table, rule).reset(); }); };
  CHECK(refused(made(opt::sgd_rule{.learning_rate = 1e39}), errc::bad_argument, {"learning_rate is 1e+39"}));
  CHECK(refused(made(opt::sgd_rule{1e20, 1e20}), errc::bad_argument, {"weight_decay"}));
  CHECK(refused(made(opt::adagrad_rule{.initial_accumulator = 1e39}), errc::bad_argument, {"initial_accumulator"}));
  CHECK(refused(made(opt::ftrl_rule{.learning_rate = 1e-50}), errc::bad_argument, {"learning_rate"}));

  opt::sgd sgd(table, {});
  CHECK(refused(step(be, sgd, table, grid(1, 3), {.gradient_scale = 1e39}), errc::bad_argument, {"gradient_scale"}));
  CHECK(refused(outcome_of(be, [&] { sgd.set_learning_rate(1e39); }), errc::bad_argument, {"learning_rate"}));
  eb::indexed_slices<float, space> slices(1, 3, 1);
  CHECK(refused(outcome_of(be, [&] { eb::scale(be, slices, -1e39); }), errc::bad_argument, {"factor"}));
  CHECK(equal(download(be, table), first_row));
}

TEST_CASE("a step that overflows its layout stops at the greatest value, or on request is refused by row") {
  back_end be;
  auto table = upload<f16_table>({{1, 1}, {2, 2}, {3, 3}});
  opt::sgd sgd(table, {.learning_rate = 1});
  const grid gradient = {{1, 1}, {1, 7e4}, {-7e4, 1}};
  CHECK(
      refused(step(be, sgd, table, gradient, {.refuse_non_finite = true}), errc::bad_value, {"row 1", "overflows"}, 1));
  CHECK(equal(download(be, table), {{1, 1}, {2, 2}, {3, 3}}));
  CHECK(step(be, sgd, table, gradient).ok());
  CHECK(equal(download(be, table), {{0, 0}, {1, -65504}, {65504, 2}}));
}

TEST_CASE("a refused step of a dynamic table goes by each key's own state") {
  back_end be;
  stacked_view table(2, 1);
  keyed_adagrad adagrad(table, {});
  means(be, table, {0});
  CHECK(step(be, adagrad, table, {{1.5e19}}, {.refuse_non_finite = true}).ok());
  const snapshot before = snapshot_of(be, table, adagrad);
  CHECK(refused(step(be, adagrad, table, {{1.5e19}}, {.refuse_non_finite = true}), errc::bad_value, {"key 0"}));
  CHECK(same(snapshot_of(be, table, adagrad), before));

  erase(be, table, {0});
  means(be, table, {0});
  CHECK(step(be, adagrad, table, {{1.5e19}}, {.refuse_non_finite = true}).ok());
}

TEST_CASE("a value that a layout cannot hold is refused by row, and nothing is written") {
  back_end be;
  const grid values = {{65519, 1}, {2, -70'000}, {1e6, 3}};
  const auto wide = upload<f32_table>(values);
  auto narrow = upload<f16_table>(grid(3, 2, 7));
  const auto ids = upload(keys{0, 1, 2});
  CHECK(refused(outcome_of(be, [&] { eb::convert(be, wide, narrow); }), errc::bad_value, {"row 1"}, 1));
  const auto matrix = upload<f32_matrix>(values);
  CHECK(refused(outcome_of(be, [&] { eb::assign_rows(be, narrow, ids, matrix); }), errc::bad_value, {"row 1"}, 1));
  CHECK(refused(outcome_of(be, [&] { eb::initialize(be, narrow, eb::uniform{0, 7e4}); }), errc::bad_argument));
  CHECK(refused(outcome_of(be, [&] { eb::initialize(be, narrow, eb::normal{0, 2e4}); }), errc::bad_argument));
  CHECK(refused(outcome_of(be, [&] { stacked_view(1, 1, eb::normal{0, 1e38}).size(); }), errc::bad_argument));
  CHECK(equal(download(be, narrow), grid(3, 2, 7)));

  auto single = upload<f32_table>({{7}, {7}});
  const auto doubles = upload<eb::table<eb::layout::f64, space>>({{1}, {1e39}});
  CHECK(refused(outcome_of(be, [&] { eb::convert(be, doubles, single); }), errc::bad_value, {"row 1"}));
  eb::table<eb::layout::q4, space> coarse(2, 1);
  const auto far = upload<f32_table>({{1}, {-70'000}});
  CHECK(refused(outcome_of(be, [&] { eb::convert(be, far, coarse); }), errc::bad_value, {"row 1"}));
  eb::convert(be, coarse, single);
  CHECK(equal(download(be, single), {{0}, {0}}));

  const auto fitting = upload<f32_table>({{65519, -65519}, {HUGE_VAL, 1}, {0, 0}});
  eb::convert(be, fitting, narrow);
  CHECK(download(be, narrow).values == std::vector<double>{65504, -65504, HUGE_VAL, 1, 0, 0});
}

TEST_CASE("renorm takes any p, though the powers are beyond a double") {
  back_end be;
  auto table = upload<f32_table>({{10, -20}, {0.01, 0.02}});
  const auto ids = upload(keys{0, 1});
  eb::renorm(be, table, eb::fixed_bags(ids, 1), {.max_norm = 0.01, .norm_type = 400});
  CHECK(near(download(be, table), {{0.005, -0.01}, {0.005, 0.01}}, 1e-6));
}

}  // namespace test
