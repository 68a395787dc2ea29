#include <embedbag/sharding/planner.hpp>

#include <cstdint>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/failure.hpp"

namespace eb = embedbag;
using test::outcome_of;
using test::refused;
using enum eb::sharding;

namespace {

constexpr std::int64_t megabyte = 1'000'000;

/// Of 400, 40, 4 and 0.0004 MB in f32, and 12 MB with its index.
eb::schema shop() {
  return {{{"items", 1'000'000, 100},
           {"shops", 100'000, 100},
           {"towns", 10'000, 100},
           {"days", 10, 10},
           {.name = "queries", .rows = 125'000, .dim = 16, .dynamic = eb::dynamic_options{}}},
          {{"history", "items"}, {"shop", "shops"}, {"town", "towns"}, {"day", "days"}, {"query", "queries"}}};
}

}  // namespace

TEST_CASE("every row of a table is in the shard where its id is sent") {
  const int ranks = GENERATE(1, 3, 4, 49);
  const std::int64_t rows = GENERATE(0, 6, 1000, (std::int64_t{1} << 49) + 300);
  for (const eb::table_placement& placed : {eb::table_placement{.table = "t", .rotation = 5}, {"t", row_blocks}}) {
    const eb::detail::shard_map map(placed, rows, 1, ranks);
    std::int64_t total = 0;
    for (int rank = 0; rank < ranks; ++rank) total += map.shard(rank).rows;
    CHECK(total == rows);
    for (std::int64_t id = rows > 1000 ? rows - 1000 : 0; id < rows; ++id) {
      const auto [rank, row] = map.locate(id);
      const eb::table_shard shard = map.shard(rank);
      REQUIRE((row < shard.rows && shard.first_row + row * shard.row_step == id));
      if (placed.kind == row_mod) REQUIRE(rank == (id + 5) % ranks);
    }
  }
}

TEST_CASE("keys with a pattern are spread evenly") {
  const eb::detail::shard_map map({"t", key}, 10, 1, 3);
  const int shift = GENERATE(0, 32);
  std::vector<int> counts(3);
  for (std::int64_t number = -3000; number < 3000; ++number) ++test::at(counts, map.locate(number << shift).part);
  for (const int count : counts) CHECK(count == Catch::Approx(2000).margin(150));
}

TEST_CASE("a plan that does not fit its schema is refused") {
  const eb::sharding_plan sound = eb::plan_shards(shop(), {.memory = {1000 * megabyte, 1000 * megabyte}});
  const auto with = [&](const char* table, const eb::table_placement& placed) {
    eb::sharding_plan plan = sound;
    plan[table] = placed;
    return outcome_of([&] { eb::detail::map_shards(shop(), plan, 2); });
  };
  const auto bad = eb::errc::bad_argument;
  CHECK(with("items", {"items", columns}).ok());
  CHECK(refused(with("items", {"items", whole, 2}), bad, {"table \"items\"", "rank is 2", "2 ranks"}));
  CHECK(refused(with("items", {"items", row_mod, 1}), bad, {"rank is set", "row_mod"}));
  CHECK(refused(with("items", {.table = "items", .rotation = -1}), bad, {"rotation is -1"}));
  CHECK(refused(with("items", {.table = "items", .same_batch = true}), bad, {"same_batch is set"}));
  CHECK(refused(with("items", {.table = "items", .kind = columns, .split_output = true}), bad, {"needs same_batch"}));
  CHECK(refused(with("items", {"items", key}), bad, {"static", "key"}));
  CHECK(refused(with("queries", {"queries", replicated}), bad, {"dynamic", "replicated"}));
  CHECK(refused(with("items", {"shops"}), bad, {"\"shops\" more than once"}));
  CHECK(refused(with("items", {"hats"}), bad, {"no table \"hats\""}));
  CHECK(refused(outcome_of([] { eb::detail::map_shards(shop(), {}, 2); }), bad, {"does not place table \"items\""}));
}

TEST_CASE("the planner follows the work and the memory") {
  const auto plan = [](const std::vector<std::int64_t>& memory, const std::vector<double>& lengths) {
    return to_string(eb::plan_shards(shop(), {.memory = memory, .bag_lengths = lengths}));
  };
  const std::vector<std::int64_t> ample(2, 1000 * megabyte);
  CHECK(plan(ample, {50, 1, 1, 1, 1}) ==
        "items: row_mod\nshops: whole, rank 0\ntowns: row_mod\ndays: replicated\nqueries: whole, rank 1\n");
  CHECK(plan(ample, {1, 1, 1, 1, 500}) ==
        "items: whole, rank 0\nshops: whole, rank 1\ntowns: row_mod\ndays: replicated\nqueries: key\n");
  // Half of all the tables is 228,000,200 bytes.
  CHECK(plan({228'000'200, 228'000'200}, {}) ==
        "items: row_mod\nshops: row_mod, rotation 1\ntowns: row_mod\ndays: row_mod, rotation 1\nqueries: key\n");
  CHECK(plan({0, 500 * megabyte}, {}).starts_with("items: whole, rank 1\nshops: whole, rank 1\n"));

  CHECK(refused(outcome_of([&] { plan({210 * megabyte, 210 * megabyte}, {}); }), eb::errc::too_large,
                {"\"shops\"", "40000000 bytes", "10000000"}));
  CHECK(refused(outcome_of([&] { plan({}, {}); }), eb::errc::bad_argument, {"memory is empty"}));
  CHECK(refused(outcome_of([&] { plan(ample, {1}); }), eb::errc::bad_shape, {"bag_lengths has 1"}));
}
