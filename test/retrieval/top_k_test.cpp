// top_k() against a sort of every score.
#include <embedbag/embedbag.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/each_back_end.hpp"
#include "support/random.hpp"
#include "support/uploaded.hpp"

namespace test {
namespace {

using eb::errc;

eb::matrix<float> matrix_of(const grid& values) {
  eb::matrix<float> made(values.rows, values.cols);
  std::ranges::transform(values.values, made.data(), [](double value) { return static_cast<float>(value); });
  return made;
}

id_list up_to(std::int64_t size) {
  id_list ids(static_cast<std::size_t>(size));
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

template <class Layout>
eb::table<Layout> table_of(const grid& values) {
  eb::backend::host cpu;
  eb::table<Layout> made(values.rows, values.cols);
  eb::convert(cpu, eb::table_view<const f64>(values.values.data(), values.rows, values.cols), made);
  return made;
}

struct ranking {
  id_list ids;
  std::vector<float> scores;
};

template <class Items>
ranking ranked(eb::backend::host& be, const grid& queries, const Items& items, std::int64_t k,
               const eb::top_k_options& options = {}) {
  ranking made = {id_list(static_cast<std::size_t>(queries.rows * k)), {}};
  made.scores.resize(made.ids.size());
  eb::top_k(be, matrix_of(queries), items, made.ids, eb::matrix_view<float>(made.scores.data(), queries.rows, k),
            options);
  return made;
}

/// Among `ids`, which are distinct. Query q leaves out those for which is_left_out(q, id).
template <class Items>
ranking sorted_scores(eb::backend::host& be, const grid& queries, const Items& items, const id_list& ids,
                      std::int64_t k, const std::function<bool(std::int64_t, std::int64_t)>& is_left_out = {}) {
  eb::matrix<typename Items::value_type> stored(count(ids), queries.cols);
  eb::lookup<eb::pooling::max>(be, items, eb::fixed_bags(ids, 1), stored);
  ranking made;
  for (std::int64_t query = 0; query < queries.rows; ++query) {
    std::vector<std::pair<double, std::int64_t>> all;
    for (std::int64_t item = 0; item < count(ids); ++item) {
      double score = 0;
      for (std::int64_t column = 0; column < queries.cols; ++column)
        score += queries(query, column) * stored(item, column);
      if (!is_left_out || !is_left_out(query, at(ids, item))) all.emplace_back(-score, at(ids, item));
    }
    std::ranges::sort(all);
    all.resize(static_cast<std::size_t>(k), {std::numeric_limits<double>::infinity(), -1});
    for (const auto& [negated, id] : all) {
      made.ids.push_back(id);
      made.scores.push_back(static_cast<float>(-negated));
    }
  }
  return made;
}

void require_same(const ranking& got, const ranking& wanted) {
  REQUIRE(got.ids == wanted.ids);
  REQUIRE(got.scores == wanted.scores);
}

TEMPLATE_TEST_CASE("the best items are those of a full sort, in any layout", "", f32, f64, f16, q8, q4, fp8, nbit8,
                   nbit2) {
  random draw(1);
  for (const auto& [rows, dim] : {std::pair(0, 3), std::pair(7, 1), std::pair(700, 37), std::pair(333, 64)}) {
    grid values = draw.values(rows, dim);
    // Equal rows tie.
    for (std::int64_t column = 0; rows > 0 && column < dim; ++column) values(rows - 1, column) = values(1, column);
    const auto items = table_of<TestType>(values);
    for (const std::int64_t query_count : {0, 1, 3, 21, 50}) {
      const grid queries = draw.values(query_count, dim);
      const std::int64_t k = draw.one_of({1, 10, 40});
      INFO(rows << " by " << dim << ", " << query_count << " queries, k " << k);
      on_each_back_end([&](eb::backend::host& be) {
        require_same(ranked(be, queries, items, k), sorted_scores(be, queries, items, up_to(items.rows()), k));
      });
    }
  }
}

TEST_CASE("scores that a float sum would put in the wrong order are ranked exactly") {
  const double scale = GENERATE(1.0, 0x1p-80, 0x1p50);
  const std::int64_t query_count = GENERATE(1, 8);
  random draw(2);
  // The large columns cancel, and swallow the small ones as they do.
  grid values = draw.values(600, 40);
  for (std::int64_t row = 0; row < values.rows; ++row) values(row, 32) = -(values(row, 0) *= 0x1p24);
  for (double& value : values.values) value *= scale;
  const auto items = table_of<f32>(values);
  const grid queries(query_count, 40, scale);
  on_each_back_end([&](eb::backend::host& be) {
    CHECK(ranked(be, queries, items, 5).ids == sorted_scores(be, queries, items, up_to(600), 5).ids);
  });
}

TEMPLATE_TEST_CASE("a query that 16 bits cannot hold ranks quantized rows exactly", "", q8, q4, q2, nbit2) {
  const std::int64_t dim = GENERATE(20, 1100);
  random draw(5);
  // All rows have the same range and the same first value, so only the query's small columns tell them apart.
  grid values = draw.values(300, dim);
  const double greatest = 2 * std::ranges::max(values.values) - std::ranges::min(values.values);
  for (std::int64_t row = 0; row < values.rows; ++row) values(row, 1) = -(values(row, 0) = greatest);
  const auto items = table_of<TestType>(values);
  grid queries = draw.values(2, dim);
  queries(0, 0) = 0x1p16;
  // The greatest sum of products that the integers can meet.
  for (std::int64_t column = 0; column < dim; ++column) queries(1, column) = 1;
  on_each_back_end([&](eb::backend::host& be) {
    CHECK(ranked(be, queries, items, 5).ids == sorted_scores(be, queries, items, up_to(300), 5).ids);
  });
}

TEMPLATE_TEST_CASE("many queries rank many quantized rows exactly", "", q8, q4, nbit2) {
  random draw(6);
  const std::int64_t dim = GENERATE(5, 37);
  // There are enough rows for the sieve to be tried again once the bars have risen. The last ones repeat the first.
  grid values = draw.values(6000, dim);
  std::copy_n(values.values.begin(), 1000 * dim, values.values.end() - 1000 * dim);
  const auto items = table_of<TestType>(values);
  grid queries = draw.values(7, dim);
  std::fill_n(queries.values.begin(), dim, 0);
  // The lowest ids come last, so the query of zeros keeps finding better items.
  id_list candidates = up_to(5900);
  std::ranges::reverse(candidates);
  const id_list left_out = sorted_scores(hosts().front().be, queries, items, candidates, 1).ids;
  const auto is_left_out = [&](std::int64_t query, std::int64_t id) { return id == at(left_out, query); };
  on_each_back_end([&](eb::backend::host& be) {
    require_same(ranked(be, queries, items, 3), sorted_scores(be, queries, items, up_to(6000), 3));
    require_same(ranked(be, queries, items, 3, {eb::fixed_bags(left_out, 1), candidates}),
                 sorted_scores(be, queries, items, candidates, 3, is_left_out));
  });
}

TEST_CASE("threads share the items or the queries", "[threads]") {
  random draw(3);
  const auto [rows, query_count] = GENERATE(std::pair(9000, 2), std::pair(60, 400));
  const auto items = table_of<f32>(draw.values(rows, 32));
  const grid queries = draw.values(query_count, 32);
  const ranking wanted = sorted_scores(hosts().front().be, queries, items, up_to(rows), 4);
  on_each_back_end([&](eb::backend::host& be) { require_same(ranked(be, queries, items, 4), wanted); });
}

TEST_CASE("a dynamic table gives keys, and exclusions and candidates narrow the choice") {
  random draw(4);
  eb::backend::host cpu;
  eb::dynamic_table<f32> keyed(300, 6, {}, {.on_miss = eb::missing_key::default_row});
  std::ranges::fill(keyed.default_row().row(0), 100.0F);
  id_list keys = up_to(200);
  for (std::int64_t& key : keys) key = 150 - key;
  grid values = draw.values(200, 6);
  for (double& value : values.values) value = std::round(value);  // for many ties
  eb::assign_rows(cpu, keyed, keys, matrix_of(values));
  const id_list erased(keys.end() - 20, keys.end());
  eb::erase_keys(cpu, keyed, erased);
  keys.resize(180);
  const auto fixed = table_of<f32>(values);

  const grid queries = draw.values(GENERATE(2, 9), 6);
  const id_list left_out = draw.ids(queries.rows * 60, 200);
  const auto is_left_out = [&](std::int64_t query, std::int64_t id) {
    return id != 7 && std::count(left_out.begin() + query * 60, left_out.begin() + query * 60 + 60, id) > 0;
  };
  const id_list candidates = draw.ids(150, 200);
  const std::set<std::int64_t> distinct(candidates.begin(), candidates.end());
  const id_list chosen(distinct.begin(), distinct.end());
  const id_list chosen_keys(distinct.begin(), distinct.upper_bound(150));
  const eb::top_k_options excluding = {.exclude = eb::fixed_bags(left_out, 60, {.padding_id = 7})};
  const eb::top_k_options choosing = {excluding.exclude, candidates};

  on_each_back_end([&](eb::backend::host& be) {
    require_same(ranked(be, queries, keyed, 190), sorted_scores(be, queries, keyed, keys, 190));
    require_same(ranked(be, queries, keyed, 9, excluding), sorted_scores(be, queries, keyed, keys, 9, is_left_out));
    require_same(ranked(be, queries, keyed, 99, choosing),
                 sorted_scores(be, queries, keyed, chosen_keys, 99, is_left_out));
    require_same(ranked(be, queries, fixed, 9, choosing), sorted_scores(be, queries, fixed, chosen, 9, is_left_out));
    CHECK(ranked(be, queries, fixed, 1, {.candidates = eb::array_view<const std::int64_t>()}).ids[0] == -1);
  });
}

TEST_CASE("ties go to the lowest ids, when a query is zero or many items are equal") {
  random draw(4);
  grid values(1000, 16, -0.5);
  for (const std::int64_t odd : {3, 500, 999}) values(odd, 0) = draw.between(-1, 1);
  grid queries = draw.values(GENERATE(2, 9), 16);
  std::fill_n(queries.values.begin(), 16, 0);
  const auto items = table_of<f32>(values);
  // The lowest keys are in the last rows.
  eb::dynamic_table<f32> keyed(1000, 16);
  for (std::int64_t key = 999; key >= 0; --key)
    eb::assign_rows(hosts().front().be, keyed, id_list{key}, matrix_of(values.part(key, 1)));
  const ranking wanted = sorted_scores(hosts().front().be, queries, items, up_to(1000), 120);
  on_each_back_end([&](eb::backend::host& be) {
    require_same(ranked(be, queries, items, 120), wanted);
    require_same(ranked(be, queries, keyed, 120), wanted);
  });
}

TEST_CASE("top_k names what is wrong") {
  grid values = numbered_rows(100, 2);
  const auto items = table_of<f32>(values);
  values(70, 1) = values(40, 1) = std::nan("");
  const auto spoiled = table_of<f32>(values);
  const id_list ids = {1, 100};
  const std::vector<float> weights = {1, 1};
  const std::int64_t query_count = GENERATE(1, 7);
  on_each_back_end([&](eb::backend::host& be) {
    const auto outcome = [&](const grid& queries, const eb::table<f32>& table, const eb::top_k_options& options = {}) {
      return outcome_of([&] { ranked(be, queries, table, 1, options); });
    };
    CHECK(refused(outcome(grid(query_count, 2, -1), spoiled), errc::bad_value,
                  {"row 40 of items", "column 1", "assign_rows"}, 40));
    const id_list bad_rows = {40, 70};
    CHECK(outcome({{1, 1}}, spoiled, {.exclude = eb::fixed_bags(bad_rows, 2)}).ok());
    CHECK(refused(outcome(grid(query_count, 2, -1e37), items), errc::bad_value, {"query 0 and item 18", "too large"}));
    CHECK(refused(outcome({{1, 1}, {std::nan(""), 1}}, items), errc::bad_value, {"row 1 of queries"}, 1));
    CHECK(refused(outcome({{1, 1, 1}}, items), errc::bad_shape, {"3 columns"}));
    CHECK(refused(outcome({{1, 1}}, items, {.candidates = ids}), errc::bad_id, {"candidates[1] is 100"}, 1));
    CHECK(refused(outcome({{1, 1}}, items, {.exclude = eb::fixed_bags(ids, 2)}), errc::bad_id, {"[1] is 100"}, 1));
    CHECK(refused(outcome({{1, 1}}, items, {.exclude = eb::fixed_bags(ids, 1)}), errc::bad_shape,
                  {"exclude has 2 bags"}));
    CHECK(refused(outcome({{1, 1}}, items, {.exclude = eb::fixed_bags(ids, 2, {.weights = weights})}),
                  errc::bad_argument, {"weights"}));
    eb::matrix<float> both(1, 2);
    id_list best(2);
    CHECK(refused(outcome_of([&] { eb::top_k(be, both, items, best, both); }), errc::bad_argument, {"overlap"}));
  });
}

}  // namespace
}  // namespace test
