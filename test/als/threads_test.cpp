#include <embedbag/als.hpp>

#include <cstdint>
#include <vector>

#include "als/pairs.hpp"
#include "support/catch.hpp"

using namespace test;  // NOLINT(google-build-using-namespace)

TEMPLATE_TEST_CASE("every number of threads gives the same bits, with a history that they share", "[threads]",
                   als::cholesky, als::conjugate_gradient) {
  const std::int64_t dim = GENERATE(3, 16);
  pairs data = random_pairs(200, 600, 20);
  data.add_user(test::random(2).ids(7000, 600));
  data.add_user({7});
  const auto fit_on = [&](int threads) {
    eb::thread_pool pool(threads);
    back_end cpu({.executor = pool});
    f32_table users(data.users(), dim);
    f32_table items(600, dim);
    als::fit(cpu, TestType{}, data.confident(), users, items, {.epochs = 1});
    std::vector<double> all{als::loss(cpu, data.confident(), users, items)};
    for (const f32_table* each : {&users, &items})
      all.insert(all.end(), each->data(), each->data() + each->rows() * dim);
    return all;
  };
  const std::vector<double> alone = fit_on(1);
  for (const int threads : {2, 3}) CHECK((fit_on(threads) == alone));
}
