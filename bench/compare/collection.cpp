// A collection over FBGEMM's arrays, for Python.
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "engine.hpp"

namespace compare {

namespace {

struct trained_collection {
  trained_collection(eb::collection_view<eb::layout::f32> view, double learning_rate)
      : model(std::move(view)), optimizer(model, {.learning_rate = learning_rate}) {}

  eb::collection_view<eb::layout::f32> model;
  eb::optimizer::rowwise_adagrad<> optimizer;
};

/// What the last call of make_collection made.
std::unique_ptr<trained_collection> current;

}  // namespace

/// The tables have a feature each.
EMBEDBAG_EXPORT const char* make_collection(float* weights, std::size_t weight_count, std::size_t tables,
                                            const std::int64_t* weights_offsets, const std::int32_t* d_offsets,
                                            const std::int64_t* hash_size_cumsum, double learning_rate) {
  return repeated(1, [&] {
    const std::span flat(weights, weight_count);
    current = std::make_unique<trained_collection>(
        eb::collection_from_fbgemm(flat, std::span(weights_offsets, tables), std::span(d_offsets, tables + 1),
                                   std::span(hash_size_cumsum, tables + 1), /*pooling_code=*/0),
        learning_rate);
  });
}

EMBEDBAG_EXPORT const char* collection_lookup(const call* work) {
  const auto batch = work->batch();
  const auto out = work->pooled_for(current->model.schema());
  return repeated(work->repeats, [&] { eb::lookup(work->on->cpu, current->model, batch, out); });
}

EMBEDBAG_EXPORT const char* collection_update(const call* work) {
  const auto batch = work->batch();
  const auto d_out = work->pooled_for(current->model.schema());
  return repeated(work->repeats,
                  [&] { eb::backward_update(work->on->cpu, current->optimizer, current->model, batch, d_out); });
}

}  // namespace compare
