// Agreement with other libraries, whose results the scripts in test/golden wrote down.
#include "support/golden.hpp"

#include <cmath>
#include <string>

#include "support/sweep.hpp"

namespace test {
namespace {

void check_lookup(const golden& file, const std::string& entry, pool rule, const batch& bags, const grid& d_out,
                  bool by_frequency = false) {
  INFO(entry);
  const stored table(file["table"]);
  on_each_engine([&](engine& on) {
    CHECK(near(on.pooled(rule, table, bags), file[entry + ".out"], 1e-6));
    const slices gradient = on.backward(rule, table, bags, d_out, {.by_frequency = by_frequency});
    CHECK(near(reference::dense(gradient), file[entry + ".d_table"], 1e-6));
    if (bags.weights) CHECK(near(on.weight_gradient(rule, table, bags, d_out), file[entry + ".d_weights"], 1e-6));
  });
}

void check_training(const golden& file, const std::string& entry, const std::string& ids, const settings& chosen) {
  INFO(entry);
  on_each_engine([&](engine& on) {
    const auto model = on.train(file["table"], chosen);
    for (int step = 0; step < golden::steps; ++step) {
      model->set_learning_rate(golden::rate_at(step));
      model->backward_update(pool::mean, fixed_batch(file.integers(ids, step), 2),
                             file["step_d_out"].part(std::int64_t{4} * step, 4));
    }
    CHECK(near(model->table().values(), file[entry], 3e-6));
  });
}

batch pytorch_bags(const golden& file) {
  batch bags{.ids = file.integers("ids"), .offsets = file.integers("starts"), .given_as = form::starts};
  bags.offsets.push_back(count(bags.ids));
  return bags;
}

}  // namespace

TEST_CASE("lookups, gradients and renorm agree with PyTorch") {
  const golden file("pytorch");
  batch bags = pytorch_bags(file);
  batch padded = bags;
  padded.padding_id = 2;
  for (const pool rule : {pool::sum, pool::mean, pool::max}) {
    check_lookup(file, name(rule), rule, bags, file["d_bags"]);
    check_lookup(file, text("padded_", name(rule)), rule, padded, file["d_bags"]);
  }
  check_lookup(file, "none", pool::none, bags, file["d_each"]);
  check_lookup(file, "by_frequency", pool::none, bags, file["d_each"], /*by_frequency=*/true);
  for (const double p : {1.0, 2.0, 3.0, HUGE_VAL}) {
    on_each_engine([&](engine& on) {
      stored table(file["table"]);
      on.renorm(table, bags, 1.75, p);
      CHECK(near(table.values(), file[text("renorm_", p)], 1e-6));
    });
  }
  bags.weights = file.floats("weights");
  check_lookup(file, "weighted_sum", pool::sum, bags, file["d_bags"]);
}

TEST_CASE("optimizers agree with PyTorch over 20 steps") {
  const golden file("pytorch");
  check_training(file, "sgd", "step_ids", {});
  check_training(file, "adagrad", "step_ids", {.kind = rule::adagrad});
  check_training(file, "adagrad_from_half", "step_ids",
                 {.kind = rule::adagrad, .epsilon = 0.01, .initial_accumulator = 0.5});
  check_training(file, "sparse_adam", "step_ids", {.kind = rule::adam, .epsilon = 0.01, .as_sparse_adam = true});
  check_training(file, "sgd_with_decay", "step_permutations", {.weight_decay = 0.25});
  check_training(file, "adam", "step_permutations", {.kind = rule::adam});
  check_training(file, "adam_with_decay", "step_permutations",
                 {.kind = rule::adam, .weight_decay = 0.25, .epsilon = 0.01, .beta1 = 0.8, .beta2 = 0.9});
}

TEST_CASE("quantised rows have the bytes of PyTorch's prepack operators, and their lookups agree", "[kernels]") {
  const golden file("pytorch");
  const stored source(file["unquantised"]);
  batch bags = pytorch_bags(file);
  bags.weights = file.floats("weights");
  for (std::int64_t& id : bags.ids) id += 8;
  for (const format kind : quantised_formats) {
    INFO(name(kind));
    on_each_engine([&](engine& on) {
      stored small(kind, source.rows, source.dim);
      on.convert(source, small);
      CHECK(equal(as_row(small.bytes), as_row(file[text(name(kind), ".bytes")].values)));
      CHECK(near(on.pooled(pool::sum, small, bags), file[text(name(kind), ".weighted_sum")], 1e-6));
    });
  }
}

TEST_CASE("combiners and FTRL agree with TensorFlow") {
  const golden file("tensorflow");
  const batch bags{.ids = file.integers("ids"), .offsets = file.integers("offsets")};
  batch weighted = bags;
  weighted.weights = file.floats("weights");
  for (const pool rule : {pool::sum, pool::mean, pool::sqrtn}) {
    check_lookup(file, name(rule), rule, bags, file["d_out"]);
    check_lookup(file, text("weighted_", name(rule)), rule, weighted, file["d_out"]);
  }
  check_training(file, "ftrl", "step_ids", {.kind = rule::ftrl});
  check_training(file, "ftrl_regularised", "step_ids", {.kind = rule::ftrl, .l1 = 3, .l2 = 0.25, .beta = 0.5});
}

TEST_CASE("segment reductions agree with JAX") {
  const golden file("jax");
  const stored values(file["values"]);
  for (const pool rule : {pool::sum, pool::mean, pool::sqrtn, pool::max, pool::min}) {
    INFO(name(rule));
    on_each_engine([&](engine& on) {
      stored out(format::f32, file["d_out"].rows, values.dim);
      stored d_values(format::f32, values.rows, values.dim);
      on.segment_reduce(rule, values, file.integers("segment_ids"), out);
      on.segment_reduce_backward(rule, values, file.integers("segment_ids"), file["d_out"], d_values);
      CHECK(near(out.values(), file[text(name(rule), ".out")], 1e-6));
      CHECK(near(d_values.values(), file[text(name(rule), ".d_values")], 1e-6));
    });
  }
}

}  // namespace test
