#include <embedbag/als.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "als/pairs.hpp"
#include "support/catch.hpp"

using namespace test;  // NOLINT(google-build-using-namespace)
using eb::errc;

namespace {

constexpr double lowest = -std::numeric_limits<double>::infinity();

// Small whole numbers, whose products are exact and often equal.
grid coarse_values(test::random& draw, std::int64_t rows, std::int64_t cols) {
  grid made = draw.values(rows, cols);
  for (double& value : made.values) value = std::round(2 * value);
  return made;
}

}  // namespace

TEST_CASE("top_k is a full sort of the unseen items, with ties to the lower id", "[threads]") {
  const std::int64_t dim = GENERATE(3, 32);
  const std::int64_t k = GENERATE(1, 20, 310);
  eb::thread_pool pool(GENERATE(1, 3));
  back_end cpu({.executor = pool});
  test::random draw(1);
  const grid users = coarse_values(draw, 37, dim);
  const grid items = coarse_values(draw, 301, dim);
  const pairs seen = random_pairs(users.rows, items.rows, 100);

  std::vector<std::int64_t> wanted_ids;
  grid wanted_scores(users.rows, k);
  for (std::int64_t user = 0; user < users.rows; ++user) {
    const auto first = seen.ids.begin() + at(seen.offsets, user);
    const auto last = seen.ids.begin() + at(seen.offsets, user + 1);
    std::vector<std::pair<double, std::int64_t>> ranked(static_cast<std::size_t>(k), {-lowest, -1});
    for (std::int64_t item = 0; item < items.rows; ++item) {
      double score = 0;
      for (std::int64_t i = 0; i < dim; ++i) score += users(user, i) * items(item, i);
      if (std::find(first, last, item) == last) ranked.emplace_back(-score, item);
    }
    std::sort(ranked.begin(), ranked.end());
    for (std::int64_t place = 0; place < k; ++place) {
      wanted_scores(user, place) = -at(ranked, place).first;
      wanted_ids.push_back(at(ranked, place).second);
    }
  }

  std::vector<std::int64_t> ids(wanted_ids.size());
  f32_matrix scores(users.rows, k);
  als::top_k(cpu, upload<eb::table<eb::layout::bf16>>(users), upload<f32_table>(items), ids, scores,
             {.seen = seen.plain()});
  CHECK((ids == wanted_ids));
  CHECK(equal(download(cpu, scores), wanted_scores));
}

TEST_CASE("top_k names what is wrong") {
  back_end cpu;
  auto users = upload<f32_table>({{1, 0}, {0, 1e30}});
  auto items = upload<f32_table>({{1, 2}, {3, 1}, {2, 3}});
  std::vector<std::int64_t> ids(4);
  f32_matrix scores(2, 2);
  const auto rank = [&](eb::matrix_view<float> out, const als::top_k_options& options = {}) {
    return outcome_of([&] { als::top_k(cpu, users, items, ids, out, options); });
  };

  REQUIRE(rank(scores).ok());
  CHECK(ids == std::vector<std::int64_t>{1, 2, 2, 0});
  CHECK(refused(rank({scores.data(), 1, 2}), errc::bad_shape, {"scores is 1 by 2", "2 by k"}));
  CHECK(refused(rank({scores.data(), 2, 1}), errc::bad_shape, {"ids has 4 elements"}));
  const std::vector<int> seen{0, 3};
  CHECK(refused(rank(scores, {.seen = eb::fixed_bags(seen, 2)}), errc::bad_shape, {"seen has 1 bags"}));
  CHECK(refused(rank(scores, {.seen = eb::fixed_bags(seen, 1)}), errc::bad_id, {"ids[1] is 3"}, 1));

  items.row(2)[1] = -1e30F;
  CHECK(refused(rank(scores), errc::bad_value, {"user 1 and item 2", "too large"}));
  items.row(1)[0] = std::numeric_limits<float>::quiet_NaN();
  CHECK(refused(rank(scores), errc::bad_value, {"row 1 of items is not finite"}, 1));
  users.row(0)[1] = std::numeric_limits<float>::infinity();
  CHECK(refused(rank(scores), errc::bad_value, {"row 0 of users is not finite"}, 0));
}
