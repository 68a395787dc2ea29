// The figures that the examples print, on cases small enough to work out on paper.
#include <vector>

#include "click_model/auc.hpp"
#include "recommender/scoring.hpp"
#include "recommender/split.hpp"
#include "support/catch.hpp"

using Catch::Matchers::ContainsSubstring;

TEST_CASE("each user's every fifth item is held out", "[examples]") {
  example::interactions data;
  data.items_of = {{9, 8, 7, 6, 5, 4, 3, 2, 1, 0}, {1, 2, 3, 4}};
  const auto parts = example::hold_out_every_fifth(data);
  CHECK(parts.training == example::histories{{9, 8, 7, 6, 4, 3, 2, 1}, {1, 2, 3, 4}});
  CHECK(parts.held_out == example::histories{{5, 0}, {}});

  data.items_of = {{1, 2, 3, 4}};
  CHECK_THROWS_WITH(example::hold_out_every_fifth(data), ContainsSubstring("no user has 5 items"));
}

TEST_CASE("recall ranks unseen items, and counts only users with a held-out item", "[examples]") {
  const example::split parts{.training = {{0}, {0, 3}, {0, 3}}, .held_out = {{2, 3, 4}, {1}, {}}, .item_count = 5};
  const example::scorer popularity = example::popularity_scorer(parts);
  CHECK(example::best_items(parts, popularity, 0, 2) == std::vector<example::item_id>{3, 1});
  CHECK(example::best_items(parts, popularity, 1, 20) == std::vector<example::item_id>{1, 2, 4});
  CHECK(example::recall(parts, popularity, 2) == 0.75);  // one hit of two possible, and one of one
}

TEST_CASE("the AUC counts a tie as half", "[examples]") {
  CHECK(example::auc({{1, false}, {2, true}}) == 1);
  CHECK(example::auc({{3, false}, {2, true}}) == 0);
  CHECK(example::auc({{1, false}, {2, false}, {2, true}, {3, true}}) == 0.875);
  CHECK_THROWS_WITH(example::auc({{1, true}}), ContainsSubstring("both labels"));
}
