// Eigen's types, and least squares. Builds with: c++ -std=c++20 -Iinclude -I/usr/include/eigen3 eigen.cpp
#include <embedbag/als.hpp>
#include <embedbag/eigen.hpp>

#include <Eigen/SparseCore>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "expect.hpp"

namespace eb = embedbag;

namespace {

using dense_rows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using sparse_rows = Eigen::SparseMatrix<float, Eigen::RowMajor>;
using table_type = eb::table<eb::layout::f32>;

static_assert(eb::eigen::dense<dense_rows> && eb::eigen::sparse<sparse_rows>);
static_assert(eb::als::factor_table<const table_type> && eb::als::writable_factor_table<table_type>);
static_assert(eb::als::solver<eb::als::lu> && eb::als::solver<eb::als::qr>);

struct one_rank {
  static int rank() { return 0; }
  static int size() { return 1; }

  template <class Backend, class T>
  void all_to_all(Backend& backend, eb::array_view<const T> send, std::span<const std::int64_t> /*send_counts*/,
                  eb::array_view<T> receive, std::span<const std::int64_t> /*receive_counts*/) {
    all_gather(backend, send, receive);
  }

  template <class Backend, class T>
  void all_gather(Backend& /*backend*/, eb::array_view<const T> send, eb::array_view<T> receive) {
    std::copy(send.begin(), send.end(), receive.begin());
  }
};

void views() {
  eb::backend::host cpu;
  const dense_rows items{{1, 10}, {2, 20}};
  sparse_rows weights(1, 2);
  weights.insert(0, 1) = 3;
  weights.makeCompressed();
  dense_rows out(1, 2);
  const eb::matrix_view<float> view = eb::eigen::as_matrix(out);
  eb::lookup<eb::pooling::sum>(cpu, eb::eigen::as_table(items), eb::eigen::as_bags(weights), view);
  EXPECT(out(0, 1) == 60);
  eb::lookup<eb::pooling::sum>(cpu, eb::eigen::as_table(items), eb::eigen::as_unweighted_bags(weights), view);
  EXPECT(eb::eigen::as_map(view).sum() == 22);
}

void least_squares() {
  eb::backend::host cpu;
  one_rank ranks;
  const eb::als::exchange_options exchange{.max_ids_per_round = 8};
  const eb::als::objective goal{.regularization = 1, .unobserved_weight = 1, .frequency_exponent = 0};
  const std::array<std::int32_t, 1> ids{1};
  const auto histories = eb::fixed_bags(ids, 1);
  table_type users(1, 1);
  table_type items(2, 1);
  items.row(0)[0] = 1;
  items.row(1)[0] = 2;

  // (4 + 5 + 1) x = 2
  const eb::als::conjugate_gradient iterative{.steps = 2};
  eb::als::half_step(cpu, eb::als::cholesky{}, items, histories, users, goal);
  EXPECT(close_to(users.row(0), {0.2}));
  const eb::als::gramian of_items(cpu, items);
  eb::als::half_step(cpu, iterative, items, of_items, histories, users, goal);
  eb::als::half_step(cpu, ranks, iterative, items, histories, users, goal, exchange);
  EXPECT(close_to(users.row(0), {0.2}) && of_items.values()(0, 0) == 5 && of_items.table_rows() == 2);
  const double loss = eb::als::loss(cpu, histories, users, items, goal);
  EXPECT(close_to(std::array{loss, eb::als::loss(cpu, ranks, histories, users, items, goal, exchange)}, {5.6, 5.6}));

  std::array<std::int64_t, 1> best{};
  eb::matrix<float> scores(1, 1);
  eb::als::top_k(cpu, users, items, best, scores, eb::als::top_k_options{.seen = histories});
  EXPECT(best[0] == 0 && close_to(scores.row(0), {0.2}));

  const auto second_is_last = [&](const eb::als::progress& reached) {
    EXPECT(reached.loss < loss);
    return reached.epoch < 2;
  };
  const eb::als::fit_options options{
      .objective = goal, .epochs = 5, .seed = 0, .resume = true, .on_epoch = second_is_last};
  EXPECT(eb::als::fit(cpu, iterative, histories, users, items, options) == 2);
  EXPECT(eb::als::fit(cpu, ranks, iterative, histories, users, items, {.epochs = 1, .seed = 3}, exchange) == 1);
}

}  // namespace

int main() {
  views();
  least_squares();
}
