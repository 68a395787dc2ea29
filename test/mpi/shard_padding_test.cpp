// A sharded collection skips its features' own padding ids.
#include <embedbag/sharding.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/catch.hpp"
#include "support/sharded_twins.hpp"

namespace test {
namespace {

eb::schema with_padding(const eb::schema& plain, std::size_t every, std::int64_t id) {
  std::vector<eb::feature_spec> features = plain.features();
  for (std::size_t index = 0; index < features.size(); index += every) features[index].padding_id = id;
  return {plain.tables(), features};
}

}  // namespace

TEST_CASE("shards skip a feature's padding id as a whole model skips a batch's") {
  twins both(with_padding(schema_with(all_poolings()), 2, -1));
  both.insert_some_keys();
  eb::optimizer::sgd sharded(both.model, {.learning_rate = 0.1});
  eb::optimizer::sgd whole(both.whole, sharded.rule());
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    random_step step(both.model, seed);
    eb::lookup(both.be, both.model, step.mine.batch, step.mine.out);
    eb::lookup(both.be, both.whole, step.joined.batch, step.joined.out);
    CHECK(both.same_outputs(step));
    eb::backward_update(both.be, sharded, both.model, step.mine.batch, step.mine.d_out);
    eb::backward_update(both.be, whole, both.whole, step.joined.batch, step.joined.d_out);
    CHECK(both.same());
  }
}

TEST_CASE("a padding id is a row of the whole table, and all ranks must have the same") {
  const eb::schema plain({{"items", 12, 2, eb::normal{}}},
                         {{"history", "items", eb::pooling::mean{}}, {"seen", "items", eb::pooling::mean{}}});
  twins both(with_padding(plain, 2, 0), {{{.table = "items"}}});
  const auto ids = upload<std::int64_t>({0, 1, 0, 1});
  f32_matrix out(1, 4);
  eb::lookup(both.be, both.model, eb::fixed_bags(ids, 2), out);
  const grid rows = download(both.be, both.whole.static_table(0));
  CHECK(near(download(both.be, out),
             {{rows(1, 0), rows(1, 1), (rows(0, 0) + rows(1, 0)) / 2, (rows(0, 1) + rows(1, 1)) / 2}}));

  if (both.ranks.size() == 1) return;
  CHECK(!both.model.local().schema().feature(0).padding_id);
  const auto make = [&] {
    const sharded_model other(both.be, both.ranks, with_padding(plain, 2, both.is_last ? 1 : 0), both.model.plan());
  };
  CHECK(refused(outcome_of(make), eb::errc::bad_argument, {both.last_rank, "schemas"}));
}

}  // namespace test
