#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <type_traits>
#include <variant>

#include "support/random_call.hpp"
#include "support/rules.hpp"
#include "support/sweep.hpp"

namespace test {
namespace {

// Each pair is a kernel to compile: every rule meets f32, and every layout meets a rule with state or without.
template <class Rule>
using other_layout_for =
    std::conditional_t<std::same_as<Rule, adam_rule>, f16,
                       std::conditional_t<std::same_as<Rule, sgd_rule>, bf16,
                                          std::conditional_t<std::same_as<Rule, rowwise_adagrad_rule>, f64, f32>>>;

bool can_train(format kind, rule with) {
  bool paired = kind == format::f32;
  with_rule({.kind = with}, [&]<class Rule>(Rule) { paired = paired || kind == format_of(other_layout_for<Rule>{}); });
  return paired;
}

// A table, and the optimizer that the settings choose for it.
template <class Backend>
struct trained_table {
  using space = typename Backend::space_type;
  template <class... Rules>
  using optimizer_of_any = std::variant<eb::optimizer::basic<Rules, space>...>;

  uploaded_rows<Backend> rows;
  std::optional<optimizer_of_any<sgd_rule, adagrad_rule, rowwise_adagrad_rule, adam_rule, ftrl_rule>> optimizer;
  eb::sorted_batch<space> sorted;

  trained_table(Backend& be, const stored& start, const settings& chosen) : rows(be, start) {
    const eb::optimizer::options<space> options{
        .rounding = chosen.round_to_nearest ? eb::rounding::nearest : eb::rounding::stochastic, .seed = chosen.seed};
    with_rule(chosen, [&]<class Rule>(const Rule& made) {
      with_layout<f32, other_layout_for<Rule>>(start.kind, [&]<class Layout>(Layout) {
        optimizer = eb::optimizer::basic<Rule, space>(as_table<Layout>(rows), made, options);
      });
    });
  }

  // Calls function(optimizer, layout).
  template <class Function>
  void visit(const Function& function) {
    const auto with_its_layout = [&]<class Rule>(eb::optimizer::basic<Rule, space>& chosen) {
      with_layout<f32, other_layout_for<Rule>>(rows.shape.kind, [&](auto layout) { function(chosen, layout); });
    };
    std::visit(with_its_layout, *optimizer);
  }
};

template <class Backend>
std::int64_t step_of(const trained_table<Backend>& model) {
  return std::visit([](const auto& optimizer) { return optimizer.step(); }, *model.optimizer);
}

template <class Backend>
grid state_of(const trained_table<Backend>& model) {
  return to_grid(model.rows.be, std::visit([](const auto& optimizer) { return optimizer.state(); }, *model.optimizer));
}

struct step_choices {
  double scale = 1;
  std::optional<double> clip = {};
  bool refuse_non_finite = false;
  bool by_frequency = false;
  bool sort_ahead = false;
};

template <class Layout, class Backend>
auto* sort_if_asked(Backend& be, trained_table<Backend>& model, const uploaded_batch<Backend>& ids,
                    const step_choices& how) {
  if (how.sort_ahead) eb::sort_batch(be, as_table<Layout>(model.rows), ids.bags, model.sorted);
  be.synchronize();
  return how.sort_ahead ? &model.sorted : nullptr;
}

template <class Backend>
void fused_step(Backend& be, trained_table<Backend>& model, pool pooling, const batch& bags, const stored& d_out,
                const step_choices& how = {}) {
  const uploaded_batch ids(be, bags);
  uploaded_rows gradient(be, d_out);
  model.visit([&]<class Layout>(auto& optimizer, Layout) {
    const auto* const sorted = sort_if_asked<Layout>(be, model, ids, how);
    with_layout<Layout, arithmetic_of<Layout>>(d_out.kind, [&]<class Gradient>(Gradient) {
      eb::backward_update(be, optimizer, as_table<Layout>(model.rows), ids.bags, as_matrix<Gradient>(gradient),
                          {how.scale, how.clip, how.refuse_non_finite, how.by_frequency, sorted}, pooling_for(pooling));
    });
  });
  be.synchronize();
}

template <class Backend>
void step_by_slices(Backend& be, trained_table<Backend>& model, const slices& gradient, const step_choices& how = {}) {
  const auto ids = eb::copy_to(be, gradient.ids);
  uploaded_rows values(be, stored(gradient.values, arithmetic(model.rows.shape.kind)));
  model.visit([&]<class Layout>(auto& optimizer, Layout) {
    const eb::slices_view<const typename Layout::value_type, typename Backend::space_type> view{
        ids, as_matrix<arithmetic_of<Layout>>(values), gradient.dense_rows};
    eb::update(be, optimizer, as_table<Layout>(model.rows), view, {how.scale, how.clip, how.refuse_non_finite});
  });
  be.synchronize();
}

template <class Backend>
void step_in_two_calls(Backend& be, trained_table<Backend>& model, pool pooling, const batch& bags, const stored& d_out,
                       const step_choices& how) {
  const uploaded_batch ids(be, bags);
  uploaded_rows gradient(be, d_out);
  slices found;
  with_layout<f32, f64, f16, bf16>(model.rows.shape.kind, [&]<class Layout>(Layout) {
    const auto* const sorted = sort_if_asked<Layout>(be, model, ids, how);
    with_layout<Layout, arithmetic_of<Layout>>(d_out.kind, [&]<class Gradient>(Gradient) {
      found = to_slices(be, eb::backward(be, as_table<Layout>(model.rows), ids.bags, as_matrix<Gradient>(gradient),
                                         {how.by_frequency, sorted}, pooling_for(pooling)));
    });
  });
  step_by_slices(be, model, found, how);
}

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
  on_each_back_end([&](auto& be) {
    random steps(seed);
    trained_table fused(be, start, chosen);
    trained_table unfused(be, start, chosen);
    grid table = start.values();
    reference::optimizer model(table, chosen);
    for (int step = 0; step < 3; ++step) {
      const pool pooling = steps.one_of(every_pool);
      const batch bags = any_batch(steps, pooling, rows, bag_count);
      const stored d_out(steps.values(bags.output_rows(pooling), dim), any_gradient(steps, kind), any_placement(steps));
      const step_choices how{.scale = steps.one_of({1.0, 0.375}),
                             .clip = steps.one_in(3) ? std::optional(0.5) : std::nullopt,
                             .refuse_non_finite = steps.one_in(3),
                             .by_frequency = steps.one_in(4),
                             .sort_ahead = steps.one_in(3)};
      INFO(text("step ", step, " with ", name(pooling)));

      step_in_two_calls(be, unfused, pooling, bags, d_out, how);
      fused_step(be, fused, pooling, bags, d_out, how);
      model.update(table, reference::backward(pooling, table, bags, d_out.values(), how.by_frequency), how.scale,
                   how.clip.value_or(HUGE_VAL));
      const stored got = fused.rows.download();
      REQUIRE(near(got.values(), table, std::fmax(tolerance(kind), 3e-5)));
      REQUIRE(got.gaps_intact());
      REQUIRE(equal(unfused.rows.download().values(), table = got.values()));
    }
    REQUIRE(step_of(fused) == 3);
    REQUIRE(agree(kernels_of(be), table));
  });
}

void check_golden(const golden& file, const std::string& entry, const std::string& ids, const settings& chosen) {
  INFO(entry);
  on_each_back_end([&](auto& be) {
    trained_table model(be, file["table"], chosen);
    for (int step = 0; step < golden::steps; ++step) {
      std::visit([&](auto& optimizer) { optimizer.set_learning_rate(be, golden::rate_at(step)); }, *model.optimizer);
      fused_step(be, model, pool::mean, fixed_batch(file.integers(ids, step), 2),
                 file["step_d_out"].part(std::int64_t{4} * step, 4));
    }
    CHECK(near(model.rows.download().values(), file[entry], 3e-6));
  });
}

// With any rule, `step` moves the table as the reference does by gradient(), or is refused and changes nothing.
template <class Backend, class Step>
void check_random_step(Backend& be, random_call& call, const stored& table, const Step& step,
                       const std::function<slices()>& gradient) {
  settings chosen{.epsilon = 0.25};
  do chosen.kind = call.draw.one_of(every_rule);
  while (!can_train(table.kind, chosen.kind));
  trained_table model(be, table, chosen);
  const grid state = state_of(model);
  const bool accepted = call.accepted(outcome_of([&] { step(model); }));
  const stored got = model.rows.download();
  if (accepted) {
    grid wanted = table.values();
    reference::optimizer(wanted, chosen).update(wanted, gradient());
    REQUIRE(near(got.values(), wanted, std::fmax(tolerance(table.kind), 1e-4)));
    REQUIRE((step_of(model) == 1 && got.gaps_intact()));
  } else {
    REQUIRE((step_of(model) == 0 && got == table && equal(state_of(model), state)));
  }
}

stored any_trainable_table(random_call& call) {
  return call.any_table(call.draw.one_in(2) ? format::f32 : call.draw.one_of(floating_formats));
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
    on_each_back_end([&](auto& be) {
      trained_table model(be, start, chosen);
      step_by_slices(be, model, gradient);
      CHECK(near(model.rows.download().values(), wanted));
    });
  }
}

TEST_CASE("a batch of padding counts as a step, and changes nothing else") {
  const stored start(numbered_rows(3, 4, 1));
  on_each_back_end([&](auto& be) {
    trained_table adam(be, start, {.kind = rule::adam, .weight_decay = 0.5});
    fused_step(be, adam, pool::sum, fixed_batch({0, 1}, 2), grid(1, 4, 1));
    const stored table = adam.rows.download();
    const grid moments = state_of(adam);
    fused_step(be, adam, pool::mean, {.ids = {1, 1}, .offsets = {0, 2}, .padding_id = 1}, grid(1, 4, 1));
    fused_step(be, adam, pool::max, {}, grid(0, 4));
    step_by_slices(be, adam, {{}, grid(0, 4), 3});
    CHECK(adam.rows.download() == table);
    CHECK(table.row_bytes(2) == start.row_bytes(2));
    CHECK(equal(state_of(adam), moments));
    CHECK(step_of(adam) == 4);
  });
}

TEST_CASE("a touched row with no gradient decays, and stays finite", "[kernels]") {
  on_each_back_end([&](auto& be) {
    for (const rule with : {rule::sgd, rule::adagrad, rule::rowwise_adagrad, rule::adam}) {
      trained_table model(be, grid(2, 3, 8), {.kind = with, .learning_rate = 0.5, .weight_decay = 0.5});
      fused_step(be, model, pool::sum, fixed_batch({1}, 1), grid(1, 3));
      CHECK(equal(model.rows.download().values(), {{8, 8, 8}, {6, 6, 6}}));
    }
    trained_table ftrl(be, grid(1, 3, 1), {.kind = rule::ftrl, .initial_accumulator = 0});
    fused_step(be, ftrl, pool::sum, fixed_batch({0}, 1), grid(1, 3));
    CHECK(equal(ftrl.rows.download().values(), grid(1, 3, 1)));
    trained_table half(be, stored(grid(1, 3, 1), format::f16), {.kind = rule::adam});
    fused_step(be, half, pool::sum, fixed_batch({0}, 1), grid(1, 3));
    CHECK(equal(half.rows.download().values(), grid(1, 3, 1)));
  });
}

TEST_CASE("a fused update finds every maximum before it writes a row") {
  on_each_back_end([&](auto& be) {
    trained_table sgd(be, grid{{2}, {1}, {0}}, {.learning_rate = 1});
    fused_step(be, sgd, pool::max, fixed_batch({0, 1, 0, 2}, 2), grid{{10}, {20}});
    CHECK(equal(sgd.rows.download().values(), {{-28}, {1}, {0}}));
  });
}

TEST_CASE("updates too small for a 16-bit weight move it by the right amount on average", "[kernels]") {
  constexpr int steps = 50;
  const slices gradient{{0, 1, 2, 3}, grid(4, 500, 1), 4};
  const auto trained = [&](auto& be, format kind, double start, settings chosen) {
    chosen.kind = kind == format::f16 ? rule::adam : rule::sgd;  // On a steady gradient, both move by the rate.
    trained_table model(be, stored(grid(4, 500, start), kind), chosen);
    for (int step = 0; step < steps; ++step) step_by_slices(be, model, gradient);
    return model.rows.download().values();
  };
  on_each_back_end([&](auto& be) {
    // Each rate is a fiftieth of the distance between neighbours, so the mean's standard error is 2.2% of the move.
    const auto check_average = [&](format kind, double start, double spacing) {
      const double moved = start - mean(trained(be, kind, start, {.learning_rate = spacing / steps}));
      CHECK(moved == Catch::Approx(spacing).epsilon(0.09));
    };
    check_average(format::bf16, 1.5, 0x1p-7);
    check_average(format::bf16, -1.5, 0x1p-7);
    check_average(format::f16, 1.5, 0x1p-10);
    check_average(format::f16, 0x1p-20, 0x1p-24);
    check_average(format::f16, 0, 0x1p-24);

    CHECK(equal(trained(be, format::bf16, 1.5, {.learning_rate = 1e-4, .round_to_nearest = true}), grid(4, 500, 1.5)));
    const grid seeded = trained(be, format::bf16, 1.5, {.learning_rate = 1e-4, .seed = 1});
    CHECK_FALSE(equal(seeded, trained(be, format::bf16, 1.5, {.learning_rate = 1e-4, .seed = 2})));
    CHECK_FALSE(equal(seeded.part(0, 1), seeded.part(1, 1)));
  });
}

TEST_CASE("optimizers agree with PyTorch over 20 steps") {
  const golden file("pytorch");
  check_golden(file, "sgd", "step_ids", {});
  check_golden(file, "adagrad", "step_ids", {.kind = rule::adagrad});
  check_golden(file, "adagrad_from_half", "step_ids",
               {.kind = rule::adagrad, .epsilon = 0.01, .initial_accumulator = 0.5});
  check_golden(file, "sparse_adam", "step_ids", {.kind = rule::adam, .epsilon = 0.01, .as_sparse_adam = true});
  check_golden(file, "sgd_with_decay", "step_permutations", {.weight_decay = 0.25});
  check_golden(file, "adam", "step_permutations", {.kind = rule::adam});
  check_golden(file, "adam_with_decay", "step_permutations",
               {.kind = rule::adam, .weight_decay = 0.25, .epsilon = 0.01, .beta1 = 0.8, .beta2 = 0.9});
}

TEST_CASE("FTRL agrees with TensorFlow over 20 steps") {
  const golden file("tensorflow");
  check_golden(file, "ftrl", "step_ids", {.kind = rule::ftrl});
  check_golden(file, "ftrl_regularised", "step_ids", {.kind = rule::ftrl, .l1 = 3, .l2 = 0.25, .beta = 0.5});
}

TEST_CASE("random fused steps equal the reference, or are refused as they should be", "[fuzz]") {
  for_each_random_call(10, [](auto& be, random_call& call) {
    const stored table = any_trainable_table(call);
    const stored d_out = call.any_matrix(any_gradient(call.draw, table.kind));
    const step_choices how{.refuse_non_finite = call.draw.one_in(4), .sort_ahead = call.draw.one_in(4)};
    check_random_step(
        be, call, table, [&](auto& model) { fused_step(be, model, call.pooling, call.bags, d_out, how); },
        [&] { return reference::backward(call.pooling, table.values(), call.bags, d_out.values()); });
  });
}

TEST_CASE("random steps by slices equal the reference, or are refused as they should be", "[fuzz]") {
  for_each_random_call(10, [](auto& be, random_call& call) {
    const stored table = any_trainable_table(call);
    const id_list ids = call.bare_ids();
    const slices gradient{ids, call.draw.values(count(ids), call.dim), call.rows};
    check_random_step(
        be, call, table, [&](auto& model) { step_by_slices(be, model, gradient); },
        [&] { return reference::coalesce(gradient); });
  });
}

}  // namespace test
