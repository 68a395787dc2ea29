#include <embedbag/model/fbgemm.hpp>

#include <cstdint>
#include <vector>

#include "support/catch.hpp"
#include "support/failure.hpp"

namespace eb = embedbag;
using eb::errc;
using test::outcome_of;
using test::refused;

TEST_CASE("a schema lays its features side by side, in order") {
  const eb::schema described({{"users", 5, 3}, {"items", 9, 4}},
                             {{"recent", "items", eb::pooling::none{}, 2}, {"user", "users"}, {"liked", "items"}});
  CHECK(described.first_column(1) == 8);
  CHECK(described.width(described.feature_index("liked")) == 4);
  CHECK(described.total_width() == 15);
  CHECK(described.table_of(2) == described.table_index("items"));
  CHECK(refused(outcome_of([&] { described.table_index("shops"); }), errc::bad_argument, {"shops"}));
  CHECK(refused(outcome_of([&] { described.feature(3); }), errc::bad_argument, {"feature 3"}));
}

TEST_CASE("a schema's mistakes are refused by name") {
  const auto made = [](const std::vector<eb::table_spec>& tables,
                       const std::vector<eb::feature_spec>& features = {{"f", "a"}}) {
    return outcome_of([&] { return eb::collection<eb::layout::f32>(tables, features); });
  };
  CHECK(made({{"a", 0, 0}}).ok());
  CHECK(refused(made({{"a", 1, 1}, {"a", 2, 2}}), errc::bad_argument, {"table \"a\""}));
  CHECK(refused(made({{"a", 1, 1}}, {{"f", "a"}, {"f", "a"}}), errc::bad_argument, {"feature \"f\""}));
  CHECK(refused(made({{"b", 1, 1}}), errc::bad_argument, {"\"f\"", "\"a\""}));
  CHECK(refused(made({{"a", -1, 1}}), errc::bad_argument, {"\"a\"", "-1"}));
  CHECK(refused(made({{"a", 1, 1}}, {{"f", "a", {}, 0}}), errc::bad_argument, {"\"f\"", "max_length"}));
  CHECK(refused(made({{"a", 1, 1}}, {}), errc::bad_argument, {"feature"}));
  CHECK(refused(made({{"a", 1, 1, {}, true, 0.5}}), errc::bad_argument, {"\"a\"", "frozen"}));
  CHECK(refused(made({{"a", 1, 1, {}, false, -0.5}}), errc::bad_argument, {"\"a\"", "-0.5"}));
  CHECK(refused(made({{"a", 1LL << 40, 1LL << 40}}), errc::too_large));
  CHECK(refused(made({{"a", 1, 4}}, {{"f", "a", eb::pooling::none{}, INT64_MAX}}), errc::too_large, {"\"f\""}));
  CHECK(refused(outcome_of([] { eb::pooling::any::named("median"); }), errc::bad_argument, {"median", "sqrtn"}));
}

TEST_CASE("a view's tables must fit its schema, and lie apart if they can be written") {
  const eb::schema described({{"a", 2, 2}, {"b", 2, 2}}, {{"f", "a"}});
  std::vector<float> memory(8);
  using view = eb::table_view<eb::layout::f32>;
  const view first(memory.data(), 2, 2, /*stride=*/4);
  const auto beside = [&](view second) {
    return outcome_of([&] { return eb::collection_view<eb::layout::f32>(described, {first, second}); });
  };
  CHECK(beside({memory.data() + 2, 2, 2, 4}).ok());
  CHECK(refused(beside({memory.data() + 1, 2, 2, 4}), errc::bad_argument, {"\"a\"", "\"b\""}));
  CHECK(refused(beside({memory.data() + 2, 1, 2}), errc::bad_shape, {"\"b\"", "1 by 2"}));
  CHECK(eb::collection_view<const eb::layout::f32>(described, {first, first}).table("b").data() == memory.data());
}

TEST_CASE("FBGEMM's arrays give tables in place, or are refused") {
  using integers = std::vector<std::int64_t>;
  std::vector<float> flat(14);
  const auto view = [&](const integers& starts, const integers& columns, const integers& rows_before, int pooling = 0) {
    return eb::collection_from_fbgemm(flat, starts, columns, rows_before, pooling);
  };
  const auto shared = view({8, 0, 8}, {0, 3, 5, 8}, {4, 0, 4, 6});
  CHECK(shared.table_count() == 2);
  CHECK(shared.schema().table_of(0) == shared.schema().table_of(2));
  const auto last = shared.table(shared.schema().table_of(0));
  CHECK((last.data() == flat.data() + 8 && last.rows() == 2 && last.dim() == 3));

  CHECK(refused(outcome_of([&] { view({0, 9}, {0, 2, 5}, {0, 4, 6}); }), errc::bad_shape, {"table1", "14"}));
  CHECK(refused(outcome_of([&] { view({0, 7}, {0, 2, 5}, {0, 4, 6}); }), errc::bad_argument, {"overlaps"}));
  CHECK(refused(outcome_of([&] { view({0, 8}, {0, 2}, {0, 4, 6}); }), errc::bad_shape, {"D_offsets"}));
  CHECK(refused(outcome_of([&] { view({0, -8}, {0, 2, 5}, {0, 4, 6}); }), errc::bad_argument, {"weights_offsets[1]"}));
  CHECK(refused(outcome_of([&] { view({0, 8}, {0, 2, 5}, {0, 0, 6}); }), errc::bad_argument, {"share"}));
  CHECK(refused(outcome_of([&] { view({0, 8}, {0, 2, 5}, {0, 7, 6}); }), errc::bad_argument, {"hash_size_cumsum[1]"}));
  CHECK(refused(outcome_of([&] { view({0, 8}, {0, 2, 1}, {0, 4, 6}); }), errc::bad_argument));
  CHECK(refused(outcome_of([&] { view({0}, {0, 2}, {0, 4}, 3); }), errc::bad_argument, {"pooling_code"}));
}

TEST_CASE("FBGEMM's tables may not overlap, even if they are only read") {
  using integers = std::vector<std::int64_t>;
  const std::vector<float> flat(14);
  CHECK(refused(
      outcome_of([&] { eb::collection_from_fbgemm(flat, integers{0, 0}, integers{0, 2, 4}, integers{0, 3, 6}, 0); }),
      errc::bad_argument, {"table1", "overlaps", "table0"}));
}
