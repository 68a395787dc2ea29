// Files that are opened for random access, and batches that are fetched ahead.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <cstdint>
#include <vector>

#include "support/catch.hpp"
#include "support/failure.hpp"
#include "support/published.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

using eb::layout::f32;
using any_layout = eb::layout::one_of<eb::layout::q8, f32>;

std::vector<std::int64_t> requested;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

void note_request(const eb::detail::feature_base& feature, const void* /*data*/, std::int64_t pitch,
                  std::int64_t /*bytes*/) {
  requested.insert(requested.end(), {feature.bags.ids[feature.bags.start(0)], pitch});
}

TEST_CASE("a file opened for random access serves the same rows") {
  const scratch_folder folder;
  eb::backend::host cpu;
  eb::collection<f32> model({{"a", 3000, 5, eb::normal{}}, {"b", 40, 300, eb::normal{}}}, {{"a", "a"}, {"b", "b"}});
  eb::initialize(cpu, model);
  eb::save_checkpoint(cpu, folder / "model", model);
  eb::tensor_file file(folder / "model", {.random_access = true});
  const auto viewed = file.view<any_layout>("a");
  CHECK(eb::detail::any_rows::of(viewed).request_pages != nullptr);

  const auto served = eb::view_collection<any_layout>(file);
  const std::vector<std::int64_t> ahead = {2999, -4, 39, 1'000'000};
  eb::prefetch_batch(cpu, served, eb::fixed_bags(ahead, 2));
  eb::prefetch_batch(cpu, served.table(0), eb::fixed_bags(ahead, 1));
  CHECK(equal(served_rows(served, -2, 3001), served_rows(model, -2, 3001)));
  CHECK(refused(outcome_of([&] { eb::prefetch_batch(cpu, served, eb::fixed_bags(ahead, 4)); }), eb::errc::bad_shape,
                {"1 bags"}));
  CHECK(refused(file.try_open(folder / "model", {.prefault = true, .random_access = true}), eb::errc::bad_argument,
                {"random_access"}));

  SECTION("even one bag or one sample asks for its pages first") {
    eb::detail::internals(file).request_pages = note_request;
    const std::vector<std::int64_t> sample = {7, 9};
    eb::matrix<float> wide(1, 305);
    eb::matrix<float> narrow(1, 5);
    eb::lookup(cpu, eb::view_collection<f32>(file), eb::fixed_bags(sample, 1), wide);
    eb::lookup<eb::pooling::sum>(cpu, file.view<f32>("a"), eb::fixed_bags(sample, 2), narrow);
    CHECK(requested == std::vector<std::int64_t>{7, 20, 9, 1200, 7, 20});
  }
}

}  // namespace
}  // namespace test
