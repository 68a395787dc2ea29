// One dynamic table: against a std::map, and case by case.
#include "support/dynamic.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <thread>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/counting_resource.hpp"
#include "support/fuzz.hpp"
#include "support/random.hpp"

namespace test {
namespace {

using eb::errc;
using eb::when_full;
using mean = eb::pooling::mean;

constexpr std::int64_t lowest_key = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t highest_key = std::numeric_limits<std::int64_t>::max();

keys counting(std::int64_t size, std::int64_t first = 0, std::int64_t step = 1) {
  keys made;
  while (count(made) < size) made.push_back(first + count(made) * step);
  return made;
}

void step(back_end& be, keyed_adagrad& adagrad, stacked_view& table, const keys& ids, const grid& d_out,
          const eb::backward_update_options<space>& options = {}) {
  const auto uploaded = upload(ids);
  const auto gradient = upload<f32_matrix>(d_out);
  eb::backward_update<mean>(be, adagrad, table, eb::fixed_bags(uploaded, count(ids) / d_out.rows), gradient, options);
  finish(be);
}

eb::indexed_slices<float, space> slices_of(back_end& be, const stacked_view& table, const keys& ids,
                                           const grid& d_out) {
  const auto uploaded = upload(ids);
  const auto gradient = upload<f32_matrix>(d_out);
  auto grad = eb::backward<mean>(be, table, eb::fixed_bags(uploaded, count(ids) / d_out.rows), gradient);
  finish(be);
  return grad;
}

template <class Table>
void assign(back_end& be, Table& table, const keys& ids, const grid& values) {
  const auto uploaded = upload(ids);
  const auto rows = upload<f32_matrix>(values);
  eb::assign_rows(be, table, uploaded, rows);
  finish(be);
}

struct history {
  std::int64_t capacity;
  std::int64_t most_bags;
  int calls;
  int calls_per_erase;
};

// Makes each call on a table and on its model.
struct model_follower {
  back_end& be;
  table_model model;
  stacked_view table{model.capacity, model.dim, start_values, model.options};
  keyed_adagrad adagrad{table, adagrad_settings};

  void erase_keys(const keys& ids) {
    std::int64_t erased = 0;
    for (const std::int64_t key : ids) erased += static_cast<std::int64_t>(model.entries.erase(key));
    REQUIRE(erase(be, table, ids) == erased);
  }

  void read(const keys& ids, std::int64_t length) {
    for (const std::int64_t key : ids) model.counters.misses += model.entries.contains(key) ? 0 : 1;
    REQUIRE(near(means(be, std::as_const(table), ids, length), model.means(ids, length), 1e-4));
  }

  void assign_rows(const keys& ids, const grid& values) {
    const bool fits = model.insert(ids, true);
    REQUIRE(outcome_of(be, [&] { assign(be, table, ids, values); }).ok() == fits);
    for (std::int64_t i = 0; fits && i < count(ids); ++i) model.entries[at(ids, i)].row = values.part(i, 1).values;
  }

  void train(const keys& ids, std::int64_t length, const grid& d_out, bool fused) {
    if (!model.insert(ids, false)) {
      REQUIRE(refused(outcome_of(be, [&] { means(be, table, ids, length); }), errc::too_large, {"capacity"}));
      return;
    }
    REQUIRE(near(means(be, table, ids, length), model.means(ids, length), 1e-4));
    const keys moved = model.step(ids, length, d_out);
    if (fused) return step(be, adagrad, table, ids, d_out);
    const auto grad = slices_of(be, table, ids, d_out);
    REQUIRE(download(be, grad.ids()) == moved);
    eb::update(be, adagrad, table, grad);
    finish(be);
  }

  verdict agrees() { return same(snapshot_of(be, table, adagrad), model.all(), 1e-4); }
};

keys any_vocabulary(random& draw, std::int64_t size) {
  keys vocabulary = {0, -1, -2, -3, lowest_key, highest_key};
  while (count(vocabulary) < size) {
    const std::int64_t number = count(vocabulary);
    vocabulary.push_back(draw.one_of({number, -number, number << 32, draw.below(highest_key)}));
  }
  return vocabulary;
}

/// Returns the number of evictions.
std::int64_t follow_model(back_end& be, std::uint64_t seed, const history& plan, const eb::dynamic_options& options) {
  constexpr std::int64_t dim = 2;
  random draw(seed);
  const keys vocabulary = any_vocabulary(draw, 3 * plan.capacity);
  model_follower both = {be, {plan.capacity, dim, options}};
  stacked_view everything(count(vocabulary), dim, start_values);
  const grid starts = means(be, everything, vocabulary);
  for (std::int64_t i = 0; i < starts.rows; ++i) both.model.start_rows[at(vocabulary, i)] = starts.part(i, 1).values;

  const bool is_large = plan.capacity > 100;
  for (int call = 0; call < plan.calls; ++call) {
    CAPTURE(seed, call);
    const std::int64_t length = 1 + draw.below(3);
    const bool fills = call == 0 && is_large;
    const std::int64_t bags = fills ? 2 * plan.capacity / length : 1 + draw.below(plan.most_bags);
    keys ids = draw.ids(length * bags, count(vocabulary));
    for (std::int64_t& id : ids) id = at(vocabulary, draw.one_in(3) ? id / 8 : id);
    const grid values = draw.values(count(ids), dim);

    if (call % plan.calls_per_erase == plan.calls_per_erase - 1) {
      both.erase_keys(ids);
    } else if (!fills && draw.one_in(8)) {
      both.read(ids, length);
    } else if (!fills && draw.one_in(8)) {
      both.assign_rows(ids, values);
    } else {
      both.train(ids, length, values.part(0, bags), draw.one_in(2));
    }
    REQUIRE(both.table.counters() == both.model.counters);
    if (call % (is_large ? 25 : 3) == 0) REQUIRE(both.agrees());
  }
  CHECK(both.agrees());
  return both.model.counters.evictions;
}

TEST_CASE("a small dynamic table follows its model through random calls", "[dynamic]") {
  back_end be;
  std::uint64_t seed = 0;
  for (const when_full policy : {when_full::error, when_full::evict_least_recent, when_full::evict_least_frequent}) {
    const bool evicts = policy != when_full::error;
    CHECK((follow_model(be, ++seed, {20, 14, 120, 6}, {policy}) > 0) == evicts);
    CHECK((follow_model(be, ++seed, {33, 20, 120, 9}, {policy, eb::missing_key::default_row, 3, 1 << 16, 3}) > 0) ==
          evicts);
  }
}

TEST_CASE("a dynamic table with any options follows its model", "[dynamic][fuzz]") {
  back_end be;
  for_each_seed(1000, [&](std::uint64_t seed) {
    random draw(seed);
    follow_model(be, seed, {2 + draw.below(40), 1 + draw.below(20), 50, 3 + static_cast<int>(draw.below(9))},
                 {draw.one_of({when_full::error, when_full::evict_least_recent, when_full::evict_least_frequent}),
                  draw.one_of({eb::missing_key::skip, eb::missing_key::default_row}), 1 + draw.below(3), 1 << 16,
                  1 + draw.below(3)});
  });
}

TEST_CASE("eviction is exact in a table too large to sort each time", "[dynamic]") {
  back_end be;
  CHECK(follow_model(be, 1, {2500, 60, 60, 29}, {when_full::evict_least_recent}) > 0);
  CHECK(follow_model(be, 2, {2500, 60, 60, 29}, {when_full::evict_least_frequent}) > 0);
}

TEST_CASE("no key is reserved, and a key's row depends on the seed and the key alone", "[dynamic]") {
  back_end be;
  const keys special = {lowest_key, -3, -2, -1, 0, 1, 2, highest_key};
  stacked_view table(8, 19, start_values);
  CHECK(equal(means(be, std::as_const(table), special), grid(8, 19)));
  const grid rows = means(be, table, special);
  CHECK(snapshot_of(be, table).ids == special);
  for (std::int64_t r = 1; r < rows.rows; ++r) CHECK(rows(r, 0) != rows(r - 1, 0));

  f32_table fixed(3, 19);
  eb::initialize(be, fixed, start_values);
  CHECK(equal(rows.part(4, 3), download(be, fixed)));
  stacked_view other(8, 19, start_values);
  const grid twice = means(be, other, {-1, 7, -1});
  CHECK(equal(twice.part(0, 1), rows.part(3, 1)));
  CHECK(equal(twice.part(2, 1), rows.part(3, 1)));
}

TEST_CASE("erased rows are reused with no eviction, and with fresh state", "[dynamic]") {
  back_end be;
  stacked_view table(4, 1, {}, {when_full::evict_least_recent});
  keyed_adagrad adagrad(table, adagrad_settings);
  means(be, table, {1, 2, 3, 4});
  step(be, adagrad, table, {1, 2, 3, 4}, grid(4, 1, 2));
  CHECK(erase(be, table, {2, 3, 3, 9}) == 2);
  means(be, table, {2, 8});
  step(be, adagrad, table, {1, 2}, grid(2, 1, 1));
  CHECK(table.counters().evictions == 0);
  CHECK(equal(snapshot_of(be, table, adagrad).state, {{5.25}, {1.25}, {4.25}, {0.25}}));
}

TEST_CASE("a batch of more keys than the capacity keeps the lowest, and counts the rest", "[dynamic]") {
  back_end be;
  stacked_view table(3, 1, eb::uniform{1, 2}, {when_full::evict_least_frequent});
  means(be, table, {50, 60});
  const grid rows = means(be, table, {9, -4, 60, 7, 8, 7});
  CHECK(snapshot_of(be, table).ids == keys{-4, 7, 60});
  CHECK(equal(rows.part(1, 3), means(be, std::as_const(table), {-4, 60, 7})));
  CHECK(rows(0, 0) + rows(4, 0) == 0);
  CHECK(table.counters() == eb::dynamic_counters{4, 7, 1, 2, 0});
  CHECK(refused(outcome_of(be, [&] { assign(be, table, {1, 2, 3, 4}, grid(4, 1)); }), errc::too_large, {"4 new"}));
}

TEST_CASE("padding and ids outside the bags are no keys, and the default row takes no gradient", "[dynamic]") {
  back_end be;
  stacked_view table(9, 1, eb::uniform{2, 2}, {.on_miss = eb::missing_key::default_row});
  const auto eight = upload<f32_table>({{8}});
  eb::convert(be, eight, table.default_row());
  const auto ids = upload<std::uint32_t>({11, 0xffffffff, 5, 12});
  const auto offsets = upload<std::int32_t>({1, 3});
  f32_matrix out(1, 1);
  eb::lookup_or_insert<mean>(be, table, eb::bags(ids, offsets, {.padding_id = 5, .has_spare_room = true}), out);
  CHECK(snapshot_of(be, table).ids == keys{0xffffffff});
  CHECK(
      equal(means(be, std::as_const(table), {0xffffffff, 0, 5}, 3, {.padding_id = 5, .has_spare_room = true}), {{5}}));
  const auto grad = slices_of(be, table, {0xffffffff, 0}, {{1}});
  CHECK(equal(download(be, grad.values()), {{0.5}}));
}

TEST_CASE("admission forgets, so a stream of rare keys does not open it", "[dynamic]") {
  back_end be;
  stacked_view table(100'000, 1, {}, {.admit_after = 2, .admission_counters = 4096});
  for (std::int64_t call = 0; call < 60; ++call) {
    keys ids = counting(200, 200 * call);
    ids.push_back(-1);
    means(be, table, ids);
  }
  CHECK(snapshot_of(be, table).ids.front() == -1);
  CHECK(table.size() < 12'000 / 20);
}

TEST_CASE("memory follows the keys, and the index stays within 32 bytes of each", "[dynamic]") {
  back_end be;
  counting_resource<space> memory;
  stacked_view table(eb::max_dynamic_keys, 4, {}, {}, memory);
  for (std::int64_t call = 0; call < 40; ++call) {
    means(be, table, counting(700, (700 * call) << 32, std::int64_t{1} << 32));
    CHECK(table.index_bytes() <= 32 * table.size());
    CHECK(std::cmp_less_equal(memory.live_bytes, (32 + 25) * table.size()));
  }
  CHECK(table.size() == 28'000);
}

TEST_CASE("a refused call leaves a dynamic table as it was", "[dynamic]") {
  back_end be;
  counting_resource<space> memory;
  stacked_view table(60, 2, start_values, {when_full::evict_least_recent}, memory);
  keyed_adagrad adagrad(table, adagrad_settings);
  means(be, table, {-5, 6});
  step(be, adagrad, table, {-5}, {{1, 1}});
  const snapshot before = snapshot_of(be, table, adagrad);
  const auto check = [&](errc code, std::string_view word, const std::function<void()>& call) {
    const eb::status outcome = outcome_of(be, call);
    if (outcome.ok() && code == errc::out_of_memory) return false;
    CHECK(refused(outcome, code, {word}));
    CHECK(same(snapshot_of(be, table, adagrad), before));
    CHECK(table.counters() == eb::dynamic_counters{2, 2});
    return true;
  };

  const auto ids = upload<std::int64_t>({1, 2, 3});
  const auto offsets = upload<std::int64_t>({0, 3, 2});
  f32_matrix out(2, 2);
  check(errc::bad_offsets, "offsets[2]", [&] { eb::lookup_or_insert<mean>(be, table, eb::bags(ids, offsets), out); });
  check(errc::bad_offsets, "offsets[2]", [&] { eb::lookup<mean>(be, table, eb::bags(ids, offsets), out); });
  check(errc::bad_shape, "out", [&] { eb::lookup_or_insert<mean>(be, table, eb::fixed_bags(ids, 1), out); });
  check(errc::bad_shape, "values", [&] { eb::assign_rows(be, table, ids, out); });
  check(errc::too_large, "capacity is 60", [&] { table.reserve(be, 61); });
  check(errc::bad_argument, "admit_after is 0", [&] { stacked_view(1, 1, {}, {.admit_after = 0}); });
  check(errc::bad_argument, "capacity is -1", [&] { stacked_view(-1, 1); });
  check(errc::bad_shape, "any_key",
        [&] { eb::update(be, adagrad, table, eb::indexed_slices<float, space>(1, 2, 60)); });
  keyed_adagrad other(table, adagrad_settings);
  check(errc::bad_value, "key -5",
        [&] { step(be, other, table, {6, -5}, {{1, 1}, {1, HUGE_VAL}}, {.refuse_non_finite = true}); });
  keyed_adagrad of_static(f32_table(60, 2), adagrad_settings);
  check(errc::bad_shape, "static", [&] { step(be, of_static, table, {6}, {{1, 1}}); });
  auto entries = eb::export_entries(be, table);
  check(errc::bad_shape, "state", [&] { eb::assign_entries(be, table, entries, adagrad); });
  entries.uses = upload<std::int64_t>({1, 0});
  check(errc::bad_argument, "uses[1] is 0", [&] { eb::assign_entries(be, table, entries); });

  int failures = 0;
  do {
    memory.failing = memory.allocations + failures++ / 2;
  } while (check(errc::out_of_memory, "allocate", [&] { means(be, table, counting(60, 100)); }));
  CHECK(failures > 2);
}

TEST_CASE("an optimizer never mistakes another's rows for its own", "[dynamic]") {
  back_end be;
  stacked_view table(4, 1);
  keyed_adagrad first(table, adagrad_settings);
  keyed_adagrad second(table, adagrad_settings);
  means(be, table, {1, 2});
  step(be, first, table, {1, 2}, grid(2, 1, 2));
  step(be, second, table, {1}, {{1}});
  CHECK(equal(snapshot_of(be, table, second).state, {{1.25}, {0.25}}));
  CHECK(refused(outcome_of(be, [&] { step(be, first, table, {1}, {{1}}); }), errc::bad_argument, {"reset()"}));
  first.reset();
  step(be, first, table, {2}, {{3}});
  CHECK(equal(snapshot_of(be, table, first).state, {{0.25}, {9.25}}));
}

TEST_CASE("exported entries, and a copy, carry on as the table does", "[dynamic]") {
  back_end be;
  const eb::dynamic_options options = {when_full::evict_least_frequent};
  stacked_view table(5, 3, start_values, options);
  keyed_adagrad adagrad(table, adagrad_settings);
  for (const keys& ids : {keys{9, 8}, keys{7, 9}, keys{-6, 5}, keys{4, 9}}) {
    means(be, table, ids);
    step(be, adagrad, table, ids, numbered_rows(2, 3, 1));
  }
  stacked_view copy = eb::copy_to(be, table);
  stacked_view other(5, 3, start_values, options);
  keyed_adagrad other_adagrad(other, adagrad_settings);
  eb::assign_entries(be, other, eb::export_entries(be, table, adagrad), other_adagrad);
  for (stacked_view* each : {&table, &other, &copy}) means(be, *each, {1, 2, 5});
  CHECK(same(snapshot_of(be, copy), snapshot_of(be, table)));
  step(be, adagrad, table, {1, 5}, grid(1, 3, 1));
  step(be, other_adagrad, other, {1, 5}, grid(1, 3, 1));
  CHECK(same(snapshot_of(be, other, other_adagrad), snapshot_of(be, table, adagrad)));
}

TEST_CASE("slices by key can be added, coalesced and measured", "[dynamic]") {
  back_end be;
  stacked_view table(9, 1);
  means(be, table, {highest_key, lowest_key, 3, -1});
  const auto a = slices_of(be, table, {highest_key, -1, -1}, {{2}, {1}, {1}});
  const auto b = slices_of(be, table, {3, lowest_key, -1, 77}, {{2}, {4}, {3}, {9}});
  const auto sum = eb::coalesce(be, eb::add(be, a, b));
  CHECK(download(be, sum.ids()) == keys{lowest_key, -1, 3, highest_key});
  CHECK(equal(download(be, sum.values()), {{4}, {5}, {2}, {2}}));
  CHECK(sum.dense_rows() == eb::any_key);
  CHECK(eb::norm(be, sum) == 7);
  CHECK(eb::coalesce(be, slices_of(be, table, {77}, {{1}})).dense_rows() == eb::any_key);
}

TEST_CASE("a quantised dynamic table serves assigned rows", "[dynamic][sanitize]") {
  back_end be;
  eb::dynamic_table<eb::layout::q8, space> table(9, 2);
  assign(be, table, {-8, 3, -8}, {{9, 9}, {1, 2}, {0, 255}});
  CHECK(refused(outcome_of(be, [&] { assign(be, table, {4}, {{1, HUGE_VAL}}); }), errc::bad_value));
  const auto asked = upload<std::int64_t>({-8, 4, 3});
  array<std::uint8_t> found(3);
  f32_matrix rows(3, 2);
  eb::find_rows(be, table, asked, rows, found);
  CHECK(download(be, found) == std::vector<std::uint8_t>{1, 0, 1});
  CHECK(near(download(be, rows), {{0, 255}, {0, 0}, {1, 2}}));
}

#ifndef EMBEDBAG_TEST_CUDA
TEST_CASE("threads change no key or bit of a dynamic table, and may all read it", "[dynamic][threads]") {
  eb::thread_pool pool(3);
  back_end one;
  back_end many({.executor = pool});
  const auto train = [](back_end& be) {
    stacked_view table(70'000, 1, start_values, {when_full::evict_least_frequent, {}, 2, 1 << 18});
    keyed_adagrad adagrad(table, adagrad_settings);
    random draw(1);
    for (int call = 0; call < 3; ++call) {
      const keys ids = draw.ids(140'000, 200'000);
      step(be, adagrad, table, ids, means(be, table, ids, 20));
    }
    return table;
  };
  const stacked_view table = train(many);
  CHECK(table.counters().evictions > 0);
  const snapshot wanted = snapshot_of(one, train(one));
  CHECK(same(snapshot_of(many, table), wanted));

  const std::int64_t misses = table.counters().misses;
  keys asked(wanted.ids.begin(), wanted.ids.begin() + 1000);
  asked.push_back(-1);
  std::vector<grid> results(3);
  std::vector<std::thread> readers;
  for (grid& result : results) {
    readers.emplace_back([&, into = &result] {
      back_end own;
      *into = means(own, table, asked);
    });
  }
  for (std::thread& reader : readers) reader.join();
  for (const grid& result : results) CHECK(equal(result.part(0, 1000), wanted.rows.part(0, 1000)));
  CHECK(table.counters().misses == misses + 3);
}
#endif

}  // namespace
}  // namespace test
