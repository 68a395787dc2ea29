// A small model and its training step, on either back end.
#pragma once

#include <embedbag/cuda.hpp>

#include <cstdint>
#include <string>
#include <vector>

#include "support/back_end.hpp"
#include "support/random.hpp"

namespace test {

/// Features of several widths that take turns at three tables. The rates are such that updates round only once.
template <class Backend>
struct small_trainer {
  using memory = typename Backend::space_type;
  static constexpr std::int64_t rows = 50;
  static constexpr std::int64_t samples = 40;

  Backend& backend;
  eb::collection<eb::layout::f32, memory> model;
  eb::optimizer::sgd<memory> sgd;
  eb::buffer<std::int64_t, memory> ids;
  eb::buffer<std::int64_t, memory> offsets;
  eb::matrix<float, memory> out;

  small_trainer(Backend& used, std::int64_t features)
      : backend(used),
        model(schema_of(features)),
        sgd(model, eb::optimizer::sgd_rule{0x1p-12}),
        out(samples, model.schema().total_width()) {
    eb::initialize(backend, model);
    random draw(1);
    std::vector<std::int64_t> cuts{0};
    while (count(cuts) <= features * samples) cuts.push_back(cuts.back() + draw.below(6));
    offsets = eb::copy_to(backend, cuts);
    ids = eb::copy_to(backend, draw.ids(cuts.back(), rows));
  }

  void step() {
    const eb::bags<memory> batch(ids, offsets);
    eb::lookup(backend, model, batch, out);
    eb::backward_update(backend, sgd, model, batch, out);
  }

  /// The last results, then every table.
  std::vector<float> values() const {
    backend.synchronize();
    std::vector<float> all;
    const auto append = [&](const float* data, std::int64_t size) {
      all.resize(all.size() + static_cast<std::size_t>(size));
      eb::detail::copy_elements<eb::memory::host, memory>(all.data() + count(all) - size, data, size);
    };
    append(out.data(), samples * out.cols());
    for (std::int64_t table = 0; table < 3; ++table) append(model.table(table).data(), rows * model.table(table).dim());
    return all;
  }

  static eb::schema schema_of(std::int64_t features) {
    const eb::uniform start{-1, 1};
    const std::vector<eb::table_spec> tables{{"0", rows, 3, start}, {"1", rows, 16, start}, {"2", rows, 132, start}};
    std::vector<eb::feature_spec> specs;
    for (std::int64_t feature = 0; feature < features; ++feature) {
      specs.push_back(
          {text("feature ", feature), text(feature % 3), eb::pooling::any::named(feature % 4 == 3 ? "max" : "mean")});
    }
    return {tables, specs};
  }
};

/// What values() is after some steps on the host.
inline std::vector<float> trained_on_host(std::int64_t features, int steps) {
  eb::backend::host cpu;
  small_trainer<eb::backend::host> training(cpu, features);
  for (int step = 0; step < steps; ++step) training.step();
  return training.values();
}

}  // namespace test
