// Bad input gets an error that names argument, position and value, and changes nothing.
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "support/sweep.hpp"

namespace test {
namespace {

using words = std::initializer_list<std::string_view>;

// An update of a table of 4 by 3 is refused, and the one after it goes as if there had been none.
void check_update_refused(engine& on, const std::function<void(trainer&)>& update, errc code, words named,
                          std::int64_t position = -1) {
  const stored start(numbered_rows(4, 3));
  const auto troubled = on.train(start, {.kind = rule::adam});
  const auto calm = on.train(start, {.kind = rule::adam});
  CHECK(refused(outcome_of([&] { update(*troubled); }), code, named, position));
  CHECK((troubled->table() == start && troubled->step() == 0));
  for (trainer* model : {troubled.get(), calm.get()})
    model->backward_update(pool::sum, fixed_batch({0, 3}, 1), grid(2, 3, 1));
  CHECK(troubled->table() == calm->table());
  CHECK(equal(troubled->state(), calm->state()));
}

void check_batch_refused(const batch& bags, errc code, words named, std::int64_t position = -1) {
  const stored table(numbered_rows(4, 3, 1));
  on_each_engine([&](engine& on) {
    const auto is_refused = [&](const std::function<void()>& call) {
      return refused(outcome_of(call), code, named, position);
    };
    for (const pool rule : {pool::sum, pool::mean, pool::max, pool::none}) {
      if (picks(rule) && bags.weights) continue;
      INFO(name(rule));
      const stored d_out(grid(bags.output_rows(rule), 3, 1));
      CHECK(is_refused([&] { on.pooled(rule, table, bags); }));
      CHECK(is_refused([&] { on.backward(rule, table, bags, d_out); }));
      if (!picks(rule)) CHECK(is_refused([&] { on.weight_gradient(rule, table, bags, d_out); }));
      check_update_refused(
          on, [&](trainer& model) { model.backward_update(rule, bags, d_out); }, code, named, position);
    }
    stored renormed = table;
    CHECK(is_refused([&] { on.renorm(renormed, bags, 0.5, 2); }));
    CHECK(renormed == table);
  });
}

}  // namespace

TEST_CASE("offsets that describe no batch are refused") {
  check_batch_refused({.offsets = {0, 2, 0}}, errc::bad_offsets, {"offsets[1] is 2"}, 1);
  check_batch_refused({.ids = {0, 1}, .offsets = {-1, 2}}, errc::bad_offsets, {"offsets[0] is -1"}, 0);
  check_batch_refused({.ids = {0, 1}, .offsets = {3}}, errc::bad_offsets, {"offsets[0] is 3"}, 0);
  check_batch_refused({.ids = {9, 1, 2}, .offsets = {0, 2, 1, 3}}, errc::bad_offsets, {"offsets[2] is 1"}, 2);
  check_batch_refused({.ids = {0, 1}, .offsets = {0, 3, 2}, .given_as = form::starts}, errc::bad_offsets, {"is 3"}, 1);
  for (const std::int64_t length : {2, 0, -3}) {
    const batch bags{.ids = {0, 1, 2}, .offsets = {0, length}, .given_as = form::fixed};
    check_batch_refused(bags, errc::bad_offsets, {text("length is ", length), "3 ids"});
  }
}

TEST_CASE("an id outside the table is refused, at its lowest position") {
  check_batch_refused(fixed_batch({0, 3, 4, 5}, 2), errc::bad_id, {"ids[2] is 4", "4 rows"}, 2);
  check_batch_refused({.ids = {1, -1, -2}, .offsets = {0, 3}, .padding_id = -1}, errc::bad_id, {"ids[2] is -2"}, 2);
  check_batch_refused(fixed_batch({1, (1LL << 32) + 1}, 1), errc::bad_id, {"4294967297"}, 1);
  check_batch_refused({.ids = {0xffffffff}, .offsets = {0, 1}, .padding_id = -1, .id_type = integer::uint32},
                      errc::bad_id, {"4294967295"}, 0);
}

TEST_CASE("bad input is found among bags of one id, and among staged ids") {
  for (const integer type : {integer::int64, integer::int32}) {
    for (const std::optional<std::int64_t> padding : {std::optional<std::int64_t>(), std::optional<std::int64_t>(2)}) {
      for (const std::int64_t bad : {4, -1}) {
        for (const std::size_t position : {0U, 21U, 42U}) {
          batch bags = fixed_batch(id_list(43, 2), 1);
          bags.given_as = form::offsets;
          bags.id_type = type;
          bags.padding_id = padding;
          bags.ids[position] = bad;
          const auto place = static_cast<std::int64_t>(position);
          check_batch_refused(bags, errc::bad_id, {text("ids[", place, "] is ", bad)}, place);
        }
      }
    }
    check_batch_refused({.ids = {0, 1}, .offsets = {0, 1, 2, 3}, .id_type = type}, errc::bad_offsets, {"is 3"}, 3);
  }
}

TEST_CASE("threads agree on the lowest bad position", "[threads]") {
  batch bags = fixed_batch(id_list(40'000, 1), 4);
  for (std::size_t p = 17'001; p < bags.ids.size(); p += 500) bags.ids[p] = 7;
  check_batch_refused(bags, errc::bad_id, {"ids[17001] is 7"}, 17'001);
  bags.given_as = form::offsets;
  for (std::size_t p = 6001; p < bags.offsets.size(); p += 500) bags.offsets[p] = 5;
  check_batch_refused(bags, errc::bad_offsets, {"offsets[6001] is 5"}, 6001);
}

TEST_CASE("bad ids that the batch skips are counted, by every call") {
  const batch bags{.ids = {9, -2, 1, -1, 4, 9}, .offsets = {1, 3, 5}, .padding_id = -1, .skip_bad_ids = true};
  on_each_engine([&](engine& on) {
    stored table(numbered_rows(4, 3));
    const auto skipped_by = [&](const std::function<void()>& call) {
      const std::int64_t before = on.skipped_bad_ids();
      call();
      return on.skipped_bad_ids() - before;
    };
    for (const pool rule : {pool::mean, pool::max, pool::none}) {
      const stored d_out(grid(bags.output_rows(rule), 3));
      CHECK(skipped_by([&] { on.pooled(rule, table, bags); }) == 2);
      CHECK(skipped_by([&] { on.backward(rule, table, bags, d_out); }) == 2);
      CHECK(skipped_by([&] { on.train(table, {})->backward_update(rule, bags, d_out, {.refuse_non_finite = true}); }) ==
            2);
    }
    CHECK(skipped_by([&] { on.weight_gradient(pool::mean, table, bags, grid(2, 3)); }) == 2);
    CHECK(skipped_by([&] { on.renorm(table, bags, 1, 2); }) == 2);
  });
}

TEST_CASE("weights are honoured or refused") {
  check_batch_refused({.ids = {0, 1}, .offsets = {0, 2}, .weights = {{1, 2, 3}}}, errc::bad_shape,
                      {"weights", "3", "2"});
  check_batch_refused({.ids = {0, 1}, .offsets = {0, 2}, .weights = std::vector<float>()}, errc::bad_shape,
                      {"weights"});
  const batch weighted{.ids = {0, 1}, .offsets = {0, 2}, .weights = {{1, 1}}};
  const grid table(4, 3);
  const grid d_out(1, 3);
  on_each_engine([&](engine& on) {
    for (const pool rule : {pool::max, pool::min}) {
      const errc code = errc::bad_argument;
      CHECK(refused(outcome_of([&] { on.pooled(rule, table, weighted); }), code, {"weights"}));
      CHECK(refused(outcome_of([&] { on.backward(rule, table, weighted, d_out); }), code, {"weights"}));
      CHECK(refused(outcome_of([&] { on.weight_gradient(rule, table, fixed_batch({0, 1}, 2), d_out); }), code,
                    {"weight"}));
      check_update_refused(on, [&](trainer& model) { model.backward_update(rule, weighted, d_out); }, code,
                           {"weights"});
    }
  });
}

TEST_CASE("shapes that do not fit each other are refused") {
  const batch bags = fixed_batch({0, 1, 2, 3}, 2);
  const stored table(grid(4, 3));
  on_each_engine([&](engine& on) {
    const auto bad_shape = [](const std::function<void()>& call, words named) {
      return refused(outcome_of(call), errc::bad_shape, named);
    };
    for (stored wrong : {grid(1, 3), grid(3, 3), grid(2, 2), grid(2, 4)}) {
      CHECK(bad_shape([&] { on.lookup(pool::sum, table, bags, wrong); }, {"out"}));
      CHECK(bad_shape([&] { on.lookup(pool::none, table, bags, wrong); }, {"out"}));
      CHECK(bad_shape([&] { on.backward(pool::sum, table, bags, wrong); }, {"d_out"}));
      CHECK(bad_shape([&] { on.weight_gradient(pool::sum, table, bags, wrong); }, {"d_out"}));
      CHECK(bad_shape([&] { on.convert(table, wrong); }, {"4"}));
      stored changed = table;
      CHECK(bad_shape([&] { on.assign_rows(changed, {0, 1}, wrong); }, {"values"}));
      check_update_refused(on, [&](trainer& model) { model.backward_update(pool::sum, bags, wrong); }, errc::bad_shape,
                           {"d_out"});
      check_update_refused(on, [&](trainer& model) { model.update({{0, 1}, wrong.values(), 4}); }, errc::bad_shape, {});
    }
    check_update_refused(on, [](trainer& model) { model.update({{0}, grid(1, 3), 5}); }, errc::bad_shape, {"5"});

    stored out(grid(2, 3));
    CHECK(bad_shape([&] { on.segment_reduce(pool::sum, table, {0, 1, 1}, out); }, {"segment_ids"}));
    stored cramped = table;
    cramped.stride = 2;
    CHECK(bad_shape([&] { on.lookup(pool::sum, cramped, bags, out); }, {"table", "stride"}));
    stored negative = table;
    negative.rows = -4;
    CHECK(bad_shape([&] { on.lookup(pool::sum, negative, bags, out); }, {"table", "-4"}));
    stored overflowing = table;
    overflowing.rows = INT64_MAX / 4;
    CHECK(refused(outcome_of([&] { on.lookup(pool::sum, overflowing, bags, out); }), errc::too_large, {"table"}));
    out.stride = 0;
    CHECK(bad_shape([&] { on.lookup(pool::sum, table, bags, out); }, {"out", "stride"}));
  });
}

TEST_CASE("a gradient that is not finite is refused on request, before anything is written") {
  on_each_engine([&](engine& on) {
    for (const double value : {double{NAN}, -HUGE_VAL, 3e38}) {
      // 3e38 is finite, but the sum of two is not.
      const grid d_out{{1, 1, 1}, {1, 1, value}, {1, 1, value}};
      const gradient_options careful{.clip = 1, .refuse_non_finite = true};
      check_update_refused(
          on, [&](trainer& model) { model.backward_update(pool::sum, fixed_batch({0, 2, 2}, 1), d_out, careful); },
          errc::bad_value, {"row 2"}, 2);
      check_update_refused(
          on, [&](trainer& model) { model.update({{0, 2, 2}, d_out, 4}, careful); }, errc::bad_value, {"row 2"}, 2);
    }
    check_update_refused(
        on,
        [&](trainer& model) { model.update({{1}, grid(1, 3, 1e30), 4}, {.scale = 1e30, .refuse_non_finite = true}); },
        errc::bad_value, {"row 1"});
  });
}

TEST_CASE("numbers out of range are refused by name") {
  engine& on = *engines().back();
  stored table(grid(4, 3));
  const auto bad_argument = [](const std::function<void()>& call, std::string_view named) {
    return refused(outcome_of(call), errc::bad_argument, {named});
  };
  const auto bad_settings = [&](const settings& chosen, std::string_view named) {
    return bad_argument([&] { on.train(table, chosen); }, named);
  };
  for (const double bad : {-1.0, double{NAN}, HUGE_VAL}) {
    INFO(bad);
    for (const rule kind : every_rule) {
      CHECK(bad_settings({.kind = kind, .learning_rate = bad}, "learning_rate"));
      CHECK(bad_argument([&] { on.train(table, {.kind = kind})->set_learning_rate(bad); }, "learning_rate"));
    }
    CHECK(bad_settings({.weight_decay = bad}, "weight_decay"));
    for (const rule kind : {rule::adagrad, rule::rowwise_adagrad}) {
      CHECK(bad_settings({.kind = kind, .epsilon = bad}, "epsilon"));
      CHECK(bad_settings({.kind = kind, .initial_accumulator = bad}, "initial_accumulator"));
    }
    CHECK(bad_settings({.kind = rule::adam, .epsilon = bad}, "epsilon"));
    CHECK(bad_settings({.kind = rule::adam, .beta1 = bad}, "beta1"));
    CHECK(bad_settings({.kind = rule::ftrl, .l1 = bad}, "l1"));
    CHECK(bad_settings({.kind = rule::ftrl, .l2 = bad}, "l2"));
    CHECK(bad_settings({.kind = rule::ftrl, .beta = bad}, "beta"));
    CHECK(bad_argument([&] { on.initialize(table, {true, 0, bad}); }, "stddev"));
    CHECK(bad_argument([&] { on.initialize(table, {false, 0, bad}); }, "high"));
  }
  for (const double bad : {-1.0, double{NAN}}) {
    CHECK(bad_argument([&] { on.renorm(table, {}, bad, 2); }, "max_norm"));
    CHECK(bad_argument([&] { on.renorm(table, {}, 1, bad); }, "norm_type"));
    CHECK(bad_argument([&] { on.train(table, {})->update({{}, grid(0, 3), 4}, {.clip = bad}); }, "clip"));
  }
  CHECK(bad_argument([&] { on.train(table, {})->update({{}, grid(0, 3), 4}, {.scale = NAN}); }, "gradient_scale"));
  CHECK(bad_settings({.kind = rule::adam, .beta2 = 1}, "beta2"));
  CHECK(bad_settings({.kind = rule::ftrl, .learning_rate = 0}, "learning_rate"));
}

}  // namespace test
