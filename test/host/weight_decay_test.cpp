// Row-wise Adagrad with each of FBGEMM's two weight decays. The manual shows the rule for L2.
#include <embedbag/embedbag.hpp>

#include <cstdint>
#include <vector>

#include "support/catch.hpp"
#include "support/golden.hpp"

namespace test {
namespace {

namespace eb = embedbag;

struct l2_rowwise_adagrad {
  double learning_rate = 0.01;
  double epsilon = 1e-8;
  double l2 = 0;  // FBGEMM's weight_decay
  static constexpr int row_states = 1;

  template <eb::simd::pack Pack>
  EMBEDBAG_INLINE Pack direction(const Pack& x, const Pack& g) const {
    return fma(x, l2, g);
  }

  EMBEDBAG_INLINE l2_rowwise_adagrad at_row(float mean_square, float& s) const {
    const eb::optimizer::rowwise_adagrad_rule adagrad{.learning_rate = learning_rate, .epsilon = epsilon};
    return {.learning_rate = adagrad.at_row(mean_square, s).learning_rate, .l2 = l2};
  }

  template <eb::simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g) const {
    x = fma(direction(x, g), -learning_rate, x);
  }
};

/// Takes the golden file's steps, and returns the table that FBGEMM decays.
template <eb::update_rule Rule>
grid trained(const golden& file, const Rule& rule) {
  eb::backend::host cpu;
  std::vector<float> flat = file.floats("flat");
  auto model = eb::collection_from_fbgemm(flat, file.integers("weights_offsets"), file.integers("D_offsets"),
                                          file.integers("hash_size_cumsum"), /*pooling_code=*/0);
  eb::optimizer::basic optimizer(model, rule);
  const std::vector<std::int64_t> offsets = file.integers("offsets");
  const std::vector<float> weights = file.floats("weights");
  for (std::int64_t step = 0; step < golden::steps; ++step) {
    const std::vector<std::int64_t> ids = file.integers("step_ids", step);
    const std::vector<float> d_out = vector_of<float>(file["step_d_out"].part(3 * step, 3).values);
    optimizer.set_learning_rate(golden::rate_at(static_cast<int>(step)));
    eb::backward_update(cpu, optimizer, model, eb::bags(ids, offsets, {.weights = weights}),
                        eb::matrix_view<const float>(d_out.data(), 3, model.schema().total_width()));
  }
  const auto table = model.table("table1");
  grid rows(table.rows(), table.dim());
  rows.values.assign(table.data(), table.data() + table.rows() * table.dim());
  return rows;
}

TEST_CASE("weight_decay is FBGEMM's decoupled decay") {
  const golden file("fbgemm");
  CHECK(near(trained(file, eb::optimizer::rowwise_adagrad_rule{.weight_decay = 0.25}), file["decoupled.table1"], 1e-6));
}

TEST_CASE("the manual's rule has FBGEMM's L2 decay") {
  const golden file("fbgemm");
  CHECK(near(trained(file, l2_rowwise_adagrad{.l2 = 0.25}), file["l2.table1"], 1e-6));
  CHECK(!near(file["decoupled.table1"], file["l2.table1"], 0.01));
}

}  // namespace
}  // namespace test
