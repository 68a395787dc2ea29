// What both files of the portability program run.
#pragma once

#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <array>

/// A lookup's result after one training step.
float step_built_natively();

static float step_built_here() {
  namespace eb = embedbag;
  eb::backend::host cpu;
  eb::table<eb::layout::f32> items(10, 37);
  eb::initialize(cpu, items, eb::normal{.seed = 1});
  eb::optimizer::sgd sgd(items, {.learning_rate = 0.25});
  const std::array ids{1, 7, 7};
  const auto batch = eb::fixed_bags(ids, 3);
  eb::matrix<float> out(1, 37);
  eb::lookup<eb::pooling::max>(cpu, items, batch, out);
  eb::backward_update<eb::pooling::mean>(cpu, sgd, items, batch, out);
  eb::lookup<eb::pooling::max>(cpu, items, batch, out);
  return out(0, 36);
}
