// What both files of the mixed -march program run. Each has its own copy of these functions.
#pragma once

#include <embedbag/embedbag.hpp>

#include <array>
#include <cstdint>

namespace eb = embedbag;

struct models {
  eb::collection<eb::layout::f32> features;
  eb::dynamic_table<eb::layout::f32> keyed;
  eb::optimizer::adam<> adam;
};

/// The wide file has this. That it links shows that the library's types are the same in both files.
float calls_in_wide_file(eb::backend::host& cpu, eb::table<eb::layout::f32>& items, models& shared);

[[maybe_unused]] static float table_calls(eb::backend::host& cpu, eb::table<eb::layout::f32>& items) {
  eb::initialize(cpu, items, eb::uniform{1, 1});
  const std::array ids{1, 7, 7, 2};
  const auto batch = eb::fixed_bags(ids, 2);
  eb::matrix<float> out(2, items.dim());
  eb::lookup<eb::pooling::mean>(cpu, items, batch, out);
  eb::optimizer::sgd sgd(items, {.learning_rate = 0.25});
  eb::backward_update<eb::pooling::mean>(cpu, sgd, items, batch, out);
  eb::table<eb::layout::f32> copy(items.rows(), items.dim());
  eb::convert(cpu, items, copy);
  eb::lookup<eb::pooling::mean>(cpu, copy, batch, out);
  return out(0, 0);
}

[[maybe_unused]] static float model_calls(eb::backend::host& cpu, models& shared) {
  const std::array<std::int64_t, 2> ids{3, 4};
  const std::array<std::int32_t, 2> lengths{1, 1};
  eb::matrix<float> out(2, 8);
  eb::initialize(cpu, shared.features);
  eb::lookup(cpu, shared.features, eb::jagged_lengths(ids, lengths), out);
  const float pooled = out(0, 0);
  eb::lookup_or_insert<eb::pooling::mean>(cpu, shared.keyed, eb::fixed_bags(ids, 1), out);
  eb::backward_update<eb::pooling::mean>(cpu, shared.adam, shared.keyed, eb::fixed_bags(ids, 1), out);
  return pooled + out(0, 0);
}
