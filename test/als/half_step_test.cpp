// half_step, loss and fit, with every solver.
#include <embedbag/als.hpp>
#include <embedbag/trace.hpp>

#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <string>
#include <vector>

#include "als/pairs.hpp"
#include "support/catch.hpp"
#include "support/counting_resource.hpp"
#include "support/golden.hpp"

using namespace test;  // NOLINT(google-build-using-namespace)
using eb::errc;

namespace {

enum class method : std::uint8_t { cholesky, lu, qr, conjugate_gradient };

template <class Function>
void with_solver(method chosen, const Function& function) {
  if (chosen == method::cholesky) function(als::cholesky{});
  if (chosen == method::lu) function(als::lu{});
  if (chosen == method::qr) function(als::qr{});
  if (chosen == method::conjugate_gradient) function(als::conjugate_gradient{.steps = 50});
}

grid solved_by(method chosen, back_end& cpu, const f32_table& items, const eb::bags<>& batch,
               const als::objective& goal) {
  auto users = upload<f32_table>(grid(batch.size(), items.dim(), 0.25));
  with_solver(chosen, [&](auto solver) { als::half_step(cpu, solver, items, batch, users, goal); });
  return download(cpu, users);
}

/// The loss after each epoch.
std::vector<double> fitted_by(method chosen, back_end& cpu, const eb::bags<>& batch, f32_table& users, f32_table& items,
                              als::fit_options options) {
  std::vector<double> losses;
  options.on_epoch = [&](const als::progress& reached) { return losses.push_back(reached.loss), true; };
  with_solver(chosen, [&](auto solver) { als::fit(cpu, solver, batch, users, items, options); });
  return losses;
}

pairs identity(std::int64_t size) {
  pairs made;
  for (std::int64_t i = 0; i < size; ++i) made.add_user({i});
  return made;
}

constexpr float nan_value = std::numeric_limits<float>::quiet_NaN();
constexpr als::conjugate_gradient three_steps{};

}  // namespace

#define EXACT_METHODS method::cholesky, method::lu, method::qr
#define ALL_METHODS EXACT_METHODS, method::conjugate_gradient

TEST_CASE("half steps and losses are NumPy's") {
  const golden file("als");
  const pairs data{file.integers("ids"), file.integers("offsets"), file.floats("confidences")};
  const std::string name = GENERATE("constant", "scaled", "observed_only", "confident", "confident_scaled");
  const method chosen = GENERATE(ALL_METHODS);
  CAPTURE(name, chosen);
  const grid& settings = file[name + ".objective"];
  const als::objective goal{settings(0, 0), settings(0, 1), settings(0, 2)};
  const eb::bags<> batch = data.batch(name.starts_with("confident"));
  const auto items = upload<f32_table>(file["items"]);

  for (const eb::isa set : {eb::isa::portable, eb::isa::avx2, eb::isa::avx512}) {
    back_end cpu({.max_isa = set});
    const grid users = solved_by(chosen, cpu, items, batch, goal);
    CHECK(near(users, file[name + ".users"]));
    CHECK(als::loss(cpu, batch, upload<f32_table>(users), items, goal) == Catch::Approx(file[name + ".loss"](0, 0)));
  }
}

TEST_CASE("solutions satisfy their systems at every width, stride and length") {
  const std::int64_t dim = GENERATE(1, 16, 23, 48, 144);
  const method chosen = GENERATE(method::cholesky, method::conjugate_gradient);
  back_end cpu({.max_isa = GENERATE(eb::isa::portable, eb::isa::avx2, eb::isa::avx512)});
  CAPTURE(dim, chosen, cpu.isa());
  test::random draw(1);
  const grid values = draw.values(515, dim + 1);
  auto stored = upload<f32_table>(values);
  for (std::int64_t row = 0; row < stored.rows(); ++row) stored.row(row).back() = nan_value;
  const eb::table_view<const eb::layout::f32> items(stored.data(), stored.rows(), dim, dim + 1);
  pairs data;
  for (const std::int64_t length : {1, 33, 512, 513}) data.add_user(draw.ids(length, items.rows()));

  f32_table users(data.users(), dim);
  with_solver(chosen, [&](auto solver) { als::half_step(cpu, solver, items, data.confident(), users); });
  const grid x = download(cpu, users);
  for (std::int64_t user = 0; user < data.users(); ++user) {
    grid left(1, dim);
    grid right(1, dim);
    const auto add = [&](std::int64_t item, double weight, double target) {
      double score = 0;
      for (std::int64_t i = 0; i < dim; ++i) score += values(item, i) * x(user, i);
      for (std::int64_t i = 0; i < dim; ++i) left(0, i) += weight * score * values(item, i);
      for (std::int64_t i = 0; i < dim; ++i) right(0, i) += target * values(item, i);
    };
    for (std::int64_t item = 0; item < items.rows(); ++item) add(item, 1, 0);
    for (std::int64_t k = at(data.offsets, user); k < at(data.offsets, user + 1); ++k) {
      add(at(data.ids, k), at(data.confidences, k) - 1, at(data.confidences, k));
    }
    for (std::int64_t i = 0; i < dim; ++i) left(0, i) += 0.01 * x(user, i);
    CHECK(near(left, right, 1e-4));
  }
}

TEST_CASE("16-bit tables are solved in floats and rounded once") {
  const golden file("als");
  const pairs data{file.integers("ids"), file.integers("offsets")};
  back_end cpu;
  const als::objective goal{0.5, 0.25, 0};
  const grid exact = solved_by(method::cholesky, cpu, upload<f32_table>(file["items"]), data.plain(), goal);
  eb::table<eb::layout::f16> halves(exact.rows, exact.cols);
  eb::table<eb::layout::bf16> brains(exact.rows, exact.cols);

  als::half_step(cpu, als::cholesky{}, upload<decltype(brains)>(file["items"]), data.plain(), halves, goal);
  als::half_step(cpu, als::cholesky{}, upload<decltype(halves)>(file["items"]), data.plain(), brains, goal);
  CHECK(equal(download(cpu, halves), download(cpu, upload<decltype(halves)>(exact))));
  CHECK(equal(download(cpu, brains), download(cpu, upload<decltype(brains)>(exact))));

  const auto tiny = upload<f32_table>(grid(1, exact.cols, 1e-6));
  const pairs only_item{{0}, {0, 0, 1, 1, 1, 1, 1}};
  CHECK(refused(outcome_of([&] { als::half_step(cpu, three_steps, tiny, only_item.plain(), halves, {1e-14}); }),
                errc::bad_value, {"row 1 of solved", "too large for its layout"}, 1));
}

TEST_CASE("a new user is folded in from a Gramian made once, and skipped ids count for nothing") {
  const golden file("als");
  const auto items = upload<f32_table>(file["items"]);
  back_end cpu;
  const als::gramian of_items(cpu, items);
  const std::vector<std::int64_t> all = file.integers("ids");
  const std::vector<std::int64_t> ids{all[0], -1, all[1], 99, all[2]};
  const auto batch = eb::fixed_bags(ids, 5, {.padding_id = -1, .on_bad_id = eb::bad_id::skip});
  f32_table user(1, items.dim());

  als::half_step(cpu, als::cholesky{}, items, of_items, batch, user, {0.01, 0.1, 1});
  CHECK(near(download(cpu, user), file["scaled.users"].part(0, 1)));
  CHECK(cpu.skipped_bad_ids() == 1);
  CHECK(refused(outcome_of([&] { als::half_step(cpu, three_steps, f32_table(29, 5), of_items, batch, user); }),
                errc::bad_shape, {"of 30 by 5", "29 by 5"}));
}

TEST_CASE("conjugate gradient starts from the table, and so gains with each call") {
  const golden file("als");
  const pairs data{file.integers("ids"), file.integers("offsets")};
  const auto items = upload<f32_table>(file["items"]);
  const als::objective goal{0.5, 0.25, 0};
  back_end cpu;
  f32_table users(data.users(), items.dim());

  als::half_step(cpu, als::conjugate_gradient{.steps = 1}, items, data.plain(), users, goal);
  CHECK(!near(download(cpu, users), file["constant.users"], 1e-3));
  for (int call = 0; call < 20; ++call) als::half_step(cpu, three_steps, items, data.plain(), users, goal);
  CHECK(near(download(cpu, users), file["constant.users"]));
}

TEST_CASE("the loss never rises, and is the one that loss() gives") {
  const method chosen = GENERATE(ALL_METHODS);
  const bool confident = GENERATE(false, true);
  const als::objective goal = confident ? als::objective{0.1} : als::objective{0.01, 0.1, 1};
  const pairs data = random_pairs(40, 30, 10);
  back_end cpu;
  f32_table users(40, 6);
  f32_table items(30, 6);

  const auto losses = fitted_by(chosen, cpu, data.batch(confident), users, items, {.objective = goal, .epochs = 8});
  REQUIRE(losses.size() == 8);
  for (std::size_t epoch = 1; epoch < losses.size(); ++epoch) CHECK(losses[epoch] <= losses[epoch - 1]);
  CHECK(losses.back() < 0.8 * losses.front());
  CHECK(als::loss(cpu, data.batch(confident), users, items, goal) == losses.back());
}

TEST_CASE("fit starts small, can be stopped and resumed, and names its phases") {
  const pairs data = random_pairs(200, 100, 10);
  eb::trace_recorder recorder;
  back_end cpu({.recorder = recorder});
  f32_table users(200, 16);
  f32_table items(100, 16);
  const auto fit = [&](const als::fit_options& options) {
    return als::fit(cpu, three_steps, data.plain(), users, items, options);
  };

  CHECK(fit({.epochs = 0, .seed = 5}) == 0);
  double squares = 0;
  for (const double value : download(cpu, items).values) squares += value * value;
  CHECK(std::sqrt(squares / 1600) == Catch::Approx(0.1 / 4).epsilon(0.1));
  CHECK(users.row(0)[0] != items.row(0)[0]);

  CHECK(fit({.epochs = 4, .seed = 5}) == 4);
  const grid in_one_go = download(cpu, items);
  CHECK(fit({.seed = 5, .on_epoch = [](const als::progress& reached) { return reached.epoch < 3; }}) == 3);
  CHECK(fit({.epochs = 1, .resume = true}) == 1);
  CHECK(equal(download(cpu, items), in_one_go));
  fit({.epochs = 4, .seed = 6});
  CHECK(!near(download(cpu, items), in_one_go));

  CHECK_THROWS_WITH(fit({.on_epoch = [](const als::progress&) -> bool { throw std::runtime_error("mine"); }}), "mine");
  CHECK_THAT(recorder.summary(), Catch::Matchers::ContainsSubstring("      linear_solver\n"));
}

TEST_CASE("a history of a million items is solved in the scratch of a short one") {
  const method chosen = GENERATE(method::cholesky, method::conjugate_gradient);
  const auto items = upload<f32_table>({{0.1, 0}, {0, 0.3}});
  counting_resource<> memory;
  back_end cpu({.allocator = memory});
  std::vector<std::int32_t> ids{0, 1};
  solved_by(chosen, cpu, items, eb::fixed_bags(ids, 2), {});
  const std::int64_t allocations = memory.allocations;

  const std::int64_t length = chosen == method::cholesky ? 1'000'000 : 100'000;
  while (count(ids) < length) ids.insert(ids.end(), {0, 1});
  CHECK(near(solved_by(chosen, cpu, items, eb::fixed_bags(ids, length), {}), {{10, 10.0 / 3}}, 1e-4));
  CHECK(memory.allocations == allocations);
}

TEST_CASE("more factors than items are finite with a regulariser, and an error without") {
  const method chosen = GENERATE(ALL_METHODS);
  const std::int64_t dim = GENERATE(11, 15);
  CAPTURE(chosen, dim);
  const pairs data = identity(10);
  back_end cpu;
  f32_table users(10, dim);
  f32_table items(10, dim);

  CHECK(std::isfinite(fitted_by(chosen, cpu, data.plain(), users, items, {}).back()));
  const eb::status outcome =
      outcome_of([&] { fitted_by(chosen, cpu, data.plain(), users, items, {.objective = {0}}); });
  if (chosen == method::conjugate_gradient) {
    CHECK(refused(outcome, errc::bad_argument, {"regularization is 0", "singular"}));
  } else {
    CHECK(refused(outcome, errc::bad_value, {"row 0 of users is singular"}, 0));
  }
}

TEST_CASE("without a regulariser, only the singular row is named") {
  const method chosen = GENERATE(EXACT_METHODS);
  back_end cpu;
  const auto items = upload<f32_table>({{0.1, 0.3}, {0.7, 2.1}, {1, 0}});
  pairs data;
  data.add_user({0, 2});
  data.add_user({});
  CHECK(near(solved_by(chosen, cpu, items, data.plain(), {0, 0}), {{1, 3}, {0, 0}}));
  data.add_user({0, 1});
  data.add_user({2});
  CHECK(refused(outcome_of([&] { solved_by(chosen, cpu, items, data.plain(), {0, 0}); }), errc::bad_value,
                {"row 2 of solved is singular"}, 2));
}

TEST_CASE("conjugate gradient stays finite as a strong regulariser drives the factors to zero") {
  test::random draw(1);
  pairs data;
  for (int user = 0; user < 10'000; ++user) data.add_user(draw.ids(draw.one_in(20) ? 1 : 0, 100));
  back_end cpu;
  f32_table users(10'000, 64);
  f32_table items(100, 64);
  als::fit(cpu, three_steps, data.plain(), users, items, {.objective = {10}});
  CHECK(als::loss(cpu, data.plain(), users, items, {10}) == Catch::Approx(count(data.ids)));
}

TEST_CASE("the loss counts more pairs than 32 bits can") {
  constexpr std::int64_t size = 50'000;
  pairs data;
  data.add_user({size - 1});
  data.offsets.resize(size + 1, 1);
  const auto halves = upload<f32_table>(grid(size, 1, 0.5));
  back_end cpu;
  const double penalty = 2 * 0.25 * (0.5 * size * size + 1);
  CHECK(als::loss(cpu, data.plain(), halves, halves, {1, 0.5, 1}) == 0.5625 + 0.5 * size * size / 16 + penalty);
}

TEST_CASE("bad input is named, and changes nothing") {
  back_end cpu;
  pairs data = identity(3);
  auto items = upload<f32_table>(numbered_rows(3, 2));
  auto users = upload<f32_table>(numbered_rows(3, 2));
  const auto step = [&](const als::objective& goal = {}, als::conjugate_gradient solver = {}) {
    return outcome_of([&] { als::half_step(cpu, solver, items, data.confident(), users, goal); });
  };
  const auto fit = [&](eb::table_view<eb::layout::f32> first, const als::fit_options& options = {}) {
    return outcome_of([&] { als::fit(cpu, three_steps, data.confident(), first, items, options); });
  };

  CHECK(refused(step({-1}), errc::bad_argument, {"regularization is -1"}));
  CHECK(refused(step({1, nan_value}), errc::bad_argument, {"unobserved_weight is nan"}));
  CHECK(refused(step({1, 1, -2}), errc::bad_argument, {"frequency_exponent is -2"}));
  CHECK(refused(step({}, {.steps = 0}), errc::bad_argument, {"steps is 0"}));
  CHECK(refused(fit(users, {.epochs = -1}), errc::bad_argument, {"epochs is -1"}));
  CHECK(refused(fit(users, {.seed = 3, .resume = true}), errc::bad_argument, {"seed is 3"}));
  CHECK(refused(fit({users.data(), 3, 1}), errc::bad_shape, {"users has 1 factors, but items has 2"}));
  CHECK(refused(fit({users.data(), 2, 2}), errc::bad_shape, {"histories has 3 bags, but users has 2 rows"}));
  CHECK(refused(fit({users.data(), 3, 2, 1}), errc::bad_shape, {"users", "stride"}));
  CHECK(refused(fit(items), errc::bad_argument, {"row 0 of users overlaps row 0 of items"}));

  data.confidences[2] = GENERATE(-1.0F, nan_value);
  CHECK(refused(fit(users), errc::bad_value, {"weights[2], in the history of row 2"}, 2));
  data.ids[1] = 3;
  CHECK(refused(fit(users), errc::bad_id, {"ids[1] is 3"}, 1));
  data.offsets[2] = 0;
  CHECK(refused(step(), errc::bad_offsets, {"offsets[2] is 0"}, 2));
  CHECK(equal(download(cpu, users), numbered_rows(3, 2)));
  CHECK(equal(download(cpu, items), numbered_rows(3, 2)));

  data = identity(3);
  users.row(1)[0] = nan_value;
  CHECK(refused(step(), errc::bad_value, {"row 1 of solved is not finite in column 0"}, 1));
  items.row(2)[1] = std::numeric_limits<float>::infinity();
  CHECK(refused(step(), errc::bad_value, {"row 2 of fixed is not finite in column 1"}, 2));
  items.row(2)[1] = 1e30F;
  CHECK(refused(step(), errc::bad_value, {"column 1 of fixed", "too large"}));
}

TEST_CASE("tables may be empty, or the two halves of one matrix") {
  back_end cpu;
  CHECK(als::fit(cpu, three_steps, eb::bags<>(), f32_table(0, 4), f32_table(0, 4)) == 15);

  const pairs data = identity(4);
  f32_table both(4, 4);
  f32_table users(4, 2);
  f32_table items(4, 2);
  const eb::table_view<eb::layout::f32> left(both.data(), 4, 2, 4);
  als::fit(cpu, three_steps, data.plain(), left, eb::table_view<eb::layout::f32>(both.data() + 2, 4, 2, 4));
  als::fit(cpu, three_steps, data.plain(), users, items);
  CHECK(equal(download(cpu, both).part(0, 4, 2, 2), download(cpu, items)));
}

TEST_CASE("a regulariser that is lost in the rounding of floats is not taken for none") {
  const std::vector<std::int64_t> ids = {0, 1};
  for (const method chosen : {method::cholesky, method::lu, method::qr, method::conjugate_gradient}) {
    for (const float confidence : {4000.0F, 1e7F}) {
      INFO("solver " << static_cast<int>(chosen) << ", confidence " << confidence);
      eb::backend::host cpu;
      const std::vector<float> weights(2, confidence);
      eb::table<eb::layout::f32> users(2, 64);
      eb::table<eb::layout::f32> items(2, 64);
      with_solver(chosen, [&](auto solver) {
        als::fit(cpu, solver, eb::fixed_bags(ids, 1, {.weights = weights}), users, items);
      });
      const auto score = [&](std::int64_t user, std::int64_t item) {
        return std::inner_product(users.row(user).begin(), users.row(user).end(), items.row(item).begin(), 0.0);
      };
      CHECK(near({{score(0, 0), score(0, 1)}, {score(1, 0), score(1, 1)}}, {{1, 0}, {0, 1}}, 0.05));
    }
  }
}
