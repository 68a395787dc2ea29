// Fused updates, for Python.
#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "engine.hpp"

namespace compare {

namespace {

/// The optimizer that the last call of start_training made.
std::function<void(const call&)> step;

template <class Optimizer, class Layout, class Gradient>
void train_with(const call& work, double learning_rate) {
  const auto table = work.table_as<Layout>();
  const std::shared_ptr<Optimizer> optimizer(new Optimizer(table, {.learning_rate = learning_rate}));
  step = [optimizer, table](const call& next) {
    const auto batch = next.batch();
    const auto d_out = next.pooled_as<const Gradient>();
    for (std::int64_t i = 0; i < next.repeats; ++i) {
      eb::backward_update<eb::pooling::sum>(next.on->cpu, *optimizer, table, batch, d_out);
    }
  };
}

}  // namespace

EMBEDBAG_EXPORT const char* start_training(const call* work, const char* optimizer, double learning_rate) {
  using eb::layout::f32;
  const std::string_view name = optimizer;
  return repeated(1, [&] {
    step = nullptr;
    if (name == "SGD" && work->layout == layout_code::f16) {
      train_with<eb::optimizer::sgd<>, eb::layout::f16, eb::float16>(*work, learning_rate);
    } else if (work->layout != layout_code::f32) {
      throw std::invalid_argument("only SGD is timed on f16 tables");
    } else if (name == "SGD") {
      train_with<eb::optimizer::sgd<>, f32, float>(*work, learning_rate);
    } else if (name == "Adagrad") {
      train_with<eb::optimizer::adagrad<>, f32, float>(*work, learning_rate);
    } else if (name == "Adam") {
      train_with<eb::optimizer::adam<>, f32, float>(*work, learning_rate);
    } else {
      throw std::invalid_argument("there is no optimizer " + std::string(name));
    }
  });
}

EMBEDBAG_EXPORT const char* backward_update(const call* work) {
  return repeated(1, [&] { step(*work); });
}

}  // namespace compare
