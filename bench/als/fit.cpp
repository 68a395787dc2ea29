// What bench/als loads beside the `implicit` package.
#include <embedbag/als.hpp>

#include <cstdint>
#include <cstdio>
#include <exception>

namespace eb = embedbag;

/// Problem in __main__.py.
struct problem {
  const std::int32_t* offsets;
  const std::int32_t* items;
  const float* confidences;
  float* user_factors;
  float* item_factors;
  std::int64_t user_count;
  std::int64_t item_count;
  std::int64_t factors;
  double regularization;
};

extern "C" const char* isa_name() { return eb::name(eb::best_isa()); }

/// Continues from the factors as they are. No steps of conjugate gradient means Cholesky.
extern "C" bool fit(const problem* given, int threads, int epochs, int steps) try {
  eb::thread_pool pool(threads);
  eb::backend::host cpu({.executor = pool});
  const std::int64_t pairs = given->offsets[given->user_count];
  const eb::bags histories(eb::array_view(given->items, pairs), eb::array_view(given->offsets, given->user_count + 1),
                           {.weights = eb::array_view(given->confidences, pairs)});
  const eb::table_view<eb::layout::f32> users(given->user_factors, given->user_count, given->factors);
  const eb::table_view<eb::layout::f32> items(given->item_factors, given->item_count, given->factors);
  const eb::als::fit_options options{
      .objective = {.regularization = given->regularization}, .epochs = epochs, .resume = true};
  if (steps > 0) {
    eb::als::fit(cpu, eb::als::conjugate_gradient{.steps = steps}, histories, users, items, options);
  } else {
    eb::als::fit(cpu, eb::als::cholesky{}, histories, users, items, options);
  }
  return true;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return false;
}
