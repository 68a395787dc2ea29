// A run that is saved, rebuilt with default arguments and loaded has the bits of one that never stopped.
#include <embedbag/io.hpp>

#include <algorithm>
#include <cstdint>
#include <span>
#include <tuple>
#include <type_traits>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

namespace opt = eb::optimizer;
using eb::errc;
using f32 = eb::layout::f32;
using mixed = eb::mixed_collection<f32>;
using dynamic = eb::dynamic_table<f32>;

constexpr std::int64_t rows = 24;
constexpr std::int64_t dim = 5;

struct users_rule {
  double learning_rate = 0.01;
  bool climbs = false;
  float decays[2] = {0.9F, 0.8F};
  static constexpr int column_states = 1;

  template <eb::simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& velocity) const {
    velocity = fma(velocity, decays[0] * decays[1], g);
    x = fma(velocity, climbs ? learning_rate : -learning_rate, x);
  }
};

/// No hyperparameter has its default, except some flags.
auto any_rules(random& draw) {
  const auto some = [&] { return draw.between(0.1, 0.6); };
  return std::tuple{opt::sgd_rule{some(), some()},
                    opt::momentum_rule{some(), some(), some(), draw.one_in(2)},
                    opt::adagrad_rule{some(), some(), some(), some()},
                    opt::rowwise_adagrad_rule{some(), some(), some(), some()},
                    opt::adam_rule{some(), some(), some(), some(), some(), draw.one_in(2)},
                    opt::partial_rowwise_adam_rule{some(), some(), some(), some(), some()},
                    opt::lamb_rule{some(), some(), some(), some(), some()},
                    opt::lars_rule{some(), some(), some(), some()},
                    opt::ftrl_rule{some(), some() / 10, some(), some(), some(), draw.one_in(2)},
                    users_rule{some(), draw.one_in(2), {0.5F, static_cast<float>(some())}}};
}

eb::dynamic_options any_options(random& draw) {
  return {.on_full = draw.one_of({eb::when_full::evict_least_recent, eb::when_full::evict_least_frequent}),
          .on_miss = draw.one_of({eb::missing_key::skip, eb::missing_key::default_row}),
          .admit_after = 1 + draw.below(3),
          .admission_counters = 16 + draw.below(500),
          .calls_in_flight = 1 + draw.below(2),
          .count_repeats = draw.one_in(2)};
}

eb::initializer any_initializer(random& draw) {
  const auto seed = static_cast<std::uint64_t>(draw.below(1000));
  return draw.one_in(2) ? eb::initializer(eb::normal{0.5, 0.25, seed}) : eb::uniform{-1, draw.between(0, 1)};
}

eb::schema mixed_schema(const eb::dynamic_options& options = {}, const eb::initializer& values = {}) {
  return {{{.name = "hours", .rows = rows, .dim = dim, .initializer = values},
           {.name = "ads", .rows = rows / 2, .dim = dim, .initializer = values, .dynamic = options}},
          {{.name = "hour", .table = "hours"}, {.name = "ad", .table = "ads", .pooling = eb::pooling::mean{}}}};
}

/// Returns every output of the steps, whose inputs depend only on their numbers.
template <class Model, class Optimizer>
grid train(Model& model, Optimizer& optimizer, int first_step, int last_step) {
  back_end be;
  std::vector<double> outputs;
  for (int step = first_step; step < last_step; ++step) {
    random draw(static_cast<std::uint64_t>(step));
    const auto ids = draw.ids(12, rows);
    const auto batch = eb::fixed_bags(ids, 2);
    constexpr std::int64_t features = std::is_same_v<Model, mixed> ? 2 : 1;
    const auto d_out = upload<f32_matrix>(draw.values(6 / features, features * dim));
    f32_matrix out(d_out.rows(), d_out.cols());
    if constexpr (std::is_same_v<Model, mixed>) {
      eb::lookup_or_insert(be, model, batch, out);
      eb::backward_update(be, optimizer, model, batch, d_out);
    } else if constexpr (std::is_same_v<Model, dynamic>) {
      eb::lookup_or_insert<eb::pooling::mean>(be, model, batch, out);
      eb::backward_update<eb::pooling::mean>(be, optimizer, model, batch, d_out);
    } else {
      model.lookup(be, batch, out);
      model.backward_update(be, optimizer, batch, d_out);
    }
    outputs.insert(outputs.end(), out.data(), out.data() + (out.rows() * out.cols()));
  }
  return as_row(outputs);
}

template <class Model, class Optimizer>
void check_resumes(Model& model, Optimizer& optimizer, Model& rebuilt, Optimizer& rebuilt_optimizer) {
  back_end be;
  const scratch_folder folder;
  train(model, optimizer, 0, 4);
  eb::save_checkpoint(be, folder / "full", model, optimizer);
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), rebuilt, rebuilt_optimizer);
  if constexpr (eb::model_like<Model>) {
    train(model, optimizer, 4, 6);
    eb::save_delta(be, folder / "delta", model, optimizer);
    eb::apply_delta(be, eb::tensor_file(folder / "delta"), rebuilt, rebuilt_optimizer);
  }
  CHECK(equal(train(rebuilt, rebuilt_optimizer, 6, 16), train(model, optimizer, 6, 16)));
}

template <class Rule>
void check_rule_resumes(random& draw, const Rule& rule) {
  back_end be;
  {
    dynamic keys(rows / 2, dim, any_initializer(draw), any_options(draw));
    dynamic rebuilt(rows / 2, dim);
    opt::basic optimizer(keys, rule);
    opt::basic rebuilt_optimizer(rebuilt, Rule{});
    check_resumes(keys, optimizer, rebuilt, rebuilt_optimizer);
  }
  mixed model(mixed_schema(any_options(draw), any_initializer(draw)));
  mixed rebuilt(mixed_schema());
  eb::initialize(be, model);
  opt::basic optimizer(model, rule);
  opt::basic rebuilt_optimizer(rebuilt, Rule{});
  if (draw.one_in(2)) optimizer.set_table_learning_rate(1, 0.125);
  check_resumes(model, optimizer, rebuilt, rebuilt_optimizer);
  CHECK(rebuilt.dynamic_table("ads").options() == model.dynamic_table("ads").options());
}

using two_rules = opt::by_table<opt::adagrad_rule, opt::adam_rule>;

}  // namespace

TEST_CASE("every rule and every option of a dynamic table is restored") {
  random draw(GENERATE(range(0U, 12U)));
  std::apply([&](const auto&... rules) { (check_rule_resumes(draw, rules), ...); }, any_rules(draw));
}

TEST_CASE("a layer's options, the rounding and its seed are restored") {
  using layer = eb::embedding_bag<back_end, eb::pooling::mean, eb::layout::bf16>;
  random draw(GENERATE(range(0U, 8U)));
  back_end be;
  layer model(rows, dim, {draw.between(0.5, 1), draw.one_of({1.0, 3.0}), draw.one_in(2)});
  layer rebuilt(rows, dim);
  eb::initialize(be, model.table(), any_initializer(draw));
  opt::adam optimizer(model.table(), std::get<opt::adam_rule>(any_rules(draw)),
                      {draw.one_of({eb::rounding::nearest, eb::rounding::stochastic}), 77});
  opt::adam rebuilt_optimizer(rebuilt.table(), {});
  check_resumes(model, optimizer, rebuilt, rebuilt_optimizer);
}

TEST_CASE("each table's own rule is restored") {
  random draw(GENERATE(range(0U, 4U)));
  const auto rules = any_rules(draw);
  mixed model(mixed_schema(any_options(draw), any_initializer(draw)));
  mixed rebuilt(mixed_schema());
  const bool differ_in_kind = draw.one_in(2);
  opt::basic optimizer(model,
                       two_rules{std::get<opt::adagrad_rule>(rules), {{"ads", std::get<opt::adam_rule>(rules)}}});
  opt::basic rebuilt_optimizer(rebuilt, two_rules{opt::adagrad_rule{}, {{"ads", opt::adam_rule{}}}});
  if (!differ_in_kind) {
    optimizer = {model, two_rules{opt::adam_rule{}, {{"ads", std::get<opt::adam_rule>(rules)}}}};
    rebuilt_optimizer = {rebuilt, two_rules{opt::adam_rule{}}};
  }
  check_resumes(model, optimizer, rebuilt, rebuilt_optimizer);
}

TEST_CASE("settings can be changed after a load, or kept through it") {
  back_end be;
  const scratch_folder folder;
  dynamic saved(4, 1, eb::uniform{2, 2}, {.on_full = eb::when_full::evict_least_recent});
  const opt::adagrad saved_optimizer(saved, {.learning_rate = 0.5, .epsilon = 0.25}, {eb::rounding::nearest});
  eb::save_checkpoint(be, folder / "saved", saved, saved_optimizer);
  const eb::tensor_file file(folder / "saved");

  dynamic own(4, 1, eb::uniform{3, 3}, {.admit_after = 2});
  eb::load_checkpoint(be, file, own);
  CHECK(own.options() == eb::dynamic_options{.admit_after = 2});
  CHECK((own.initializer() == eb::uniform{3, 3}));

  dynamic table(4, 1);
  opt::adagrad optimizer(table, {.epsilon = 0.75});
  eb::load_checkpoint(be, file, table, optimizer, {.keep_settings = true});
  CHECK(table.options() == eb::dynamic_options{});
  CHECK((optimizer.rule().epsilon == 0.75 && optimizer.learning_rate() == 0.5));
  CHECK(optimizer.rounding() == eb::rounding::stochastic);

  eb::load_checkpoint(be, file, table, optimizer);
  CHECK((optimizer.rule().epsilon == 0.25 && optimizer.rounding() == eb::rounding::nearest));
  CHECK(refused(outcome_of([&] { optimizer.set_rule({.epsilon = -1}); }), errc::bad_argument, {"epsilon"}));
  optimizer.set_rule({.learning_rate = 1, .epsilon = 1, .initial_accumulator = 9});
  optimizer.set_rounding(eb::rounding::stochastic);
  CHECK(optimizer.rounding() == eb::rounding::stochastic);
  const std::vector<std::int64_t> key{7};
  f32_matrix out(1, 1);
  eb::lookup_or_insert<eb::pooling::sum>(be, table, eb::fixed_bags(key, 1), out);
  eb::backward_update<eb::pooling::sum>(be, optimizer, table, eb::fixed_bags(key, 1), upload<f32_matrix>({{4}}));
  eb::lookup<eb::pooling::sum>(be, table, eb::fixed_bags(key, 1), out);
  CHECK(near(download(be, out), {{2 - (4.0 / (5 + 1))}}));
}

TEST_CASE("an optimizer with one rule refuses hyperparameters that differ by table") {
  back_end be;
  const scratch_folder folder;
  mixed model(mixed_schema());
  const opt::basic by_table(model, two_rules{opt::adam_rule{}, {{"ads", opt::adam_rule{.beta1 = 0.5}}}});
  eb::save_checkpoint(be, folder / "saved", model, by_table);
  opt::adam plain(model, {});
  CHECK(refused(outcome_of([&] { eb::load_checkpoint(be, eb::tensor_file(folder / "saved"), model, plain); }),
                errc::bad_argument, {"\"ads\"", "keep_settings"}));
}

TEST_CASE("a fixture keeps the stored form of every shipped rule and of a dynamic table's settings") {
  const eb::tensor_file file(EMBEDBAG_TEST_DIR "/fixtures/settings_version_1.safetensors");
  CHECK(file.verify());
  const auto reads_as = [&]<class Rule>(const Rule& rule) {
    const auto stored = file.find(text("embedbag.rule.", Rule::name)).value().bytes;
    return std::ranges::equal(
        stored, std::as_bytes(std::span<const std::uint8_t>(eb::detail::rule_codec::of<Rule>().encode(&rule))));
  };
  CHECK(reads_as(opt::sgd_rule{.weight_decay = 0.5}));
  CHECK(reads_as(opt::momentum_rule{.momentum = 0.5, .weight_decay = 0.25, .nesterov = true}));
  CHECK(reads_as(opt::adagrad_rule{.epsilon = 0.5, .initial_accumulator = 0.25, .weight_decay = 0.125}));
  CHECK(reads_as(opt::rowwise_adagrad_rule{.epsilon = 0.5, .initial_accumulator = 0.25, .weight_decay = 0.125}));
  CHECK(reads_as(opt::adam_rule{
      .beta1 = 0.5, .beta2 = 0.25, .epsilon = 0.125, .weight_decay = 2, .epsilon_before_correction = true}));
  CHECK(reads_as(opt::partial_rowwise_adam_rule{.beta1 = 0.5, .beta2 = 0.25, .epsilon = 0.125, .weight_decay = 2}));
  CHECK(reads_as(opt::lamb_rule{.beta1 = 0.5, .beta2 = 0.25, .epsilon = 0.125, .weight_decay = 2}));
  CHECK(reads_as(opt::lars_rule{.momentum = 0.5, .eta = 0.25, .weight_decay = 0.125}));
  CHECK(reads_as(
      opt::ftrl_rule{.l1 = 0.5, .l2 = 0.25, .beta = 0.125, .initial_accumulator = 2, .start_from_rows = false}));

  back_end be;
  mixed model({{.name = "adam", .rows = 4, .dim = 1, .dynamic = eb::dynamic_options{}}}, {{"ad", "adam"}});
  opt::adam optimizer(model, {});
  eb::load_checkpoint(be, file, model, optimizer);
  CHECK((optimizer.rule().beta2 == 0.25 && optimizer.rounding() == eb::rounding::nearest));
  CHECK(model.dynamic_table(0).options() ==
        eb::dynamic_options{.on_full = eb::when_full::evict_least_frequent, .calls_in_flight = 3});
  CHECK((model.dynamic_table(0).initializer() == eb::normal{1, 2, 3}));
}

}  // namespace test
