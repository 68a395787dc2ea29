// Bad input gets an error that names argument, position and value, and changes nothing.
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "support/rules.hpp"
#include "support/sweep.hpp"

namespace test {
namespace {

using words = std::initializer_list<std::string_view>;

// The f32 arguments of a call on one table. `matrix` is the output of a lookup, or that output's gradient.
template <class Backend>
struct arguments {
  using space = typename Backend::space_type;

  arguments(Backend& be, const stored& table_rows, const batch& source, const stored& matrix_rows)
      : rows(be, table_rows), ids(be, source), values(be, matrix_rows), d_weights(count(source.ids)) {}

  uploaded_rows<Backend> rows;
  uploaded_batch<Backend> ids;
  uploaded_rows<Backend> values;
  eb::buffer<float, space> d_weights;

  eb::table_view<f32, space> table = as_table(rows);
  eb::bags<space> bags = ids.bags;
  eb::matrix_view<float, space> matrix = as_matrix(values);
  eb::indexed_slices<float, space> gradient;
};

// update(optimizer, table) is refused on a table of 4 by 3, and the update after it goes as if there had been none.
template <class Backend, class Update>
void check_update_refused(Backend& be, const Update& update, errc code, words named, std::int64_t position) {
  const stored start(numbered_rows(4, 3));
  arguments troubled(be, start, fixed_batch({0, 3}, 1), grid(2, 3, 1));
  uploaded_rows calm(be, start);
  eb::optimizer::basic troubled_adam(troubled.table, adam_rule{0.125});
  eb::optimizer::basic calm_adam(as_table(calm), adam_rule{0.125});
  CHECK(refused(outcome_on(be, [&] { update(troubled_adam, troubled.table); }), code, named, position));
  CHECK((troubled.rows.download() == start && troubled_adam.step() == 0));

  const eb::pooling::any sum;
  eb::backward_update(be, troubled_adam, troubled.table, troubled.bags, troubled.matrix, {}, sum);
  eb::backward_update(be, calm_adam, as_table(calm), troubled.bags, troubled.matrix, {}, sum);
  CHECK(troubled.rows.download() == calm.download());
  CHECK(equal(to_grid(be, troubled_adam.state()), to_grid(be, calm_adam.state())));
}

template <class Backend>
void check_fused_update_refused(Backend& be, eb::pooling::any pooling, const arguments<Backend>& given,
                                const eb::update_options& how, errc code, words named, std::int64_t position = -1) {
  const auto update = [&](auto& adam, auto table) {
    eb::backward_update(be, adam, table, given.bags, given.matrix,
                        {how.gradient_scale, how.clip, how.refuse_non_finite}, pooling);
  };
  check_update_refused(be, update, code, named, position);
}

template <class Backend>
void check_slices_refused(Backend& be, const slices& gradient, const eb::update_options& how, errc code, words named,
                          std::int64_t position = -1) {
  const auto ids = eb::copy_to(be, gradient.ids);
  uploaded_rows values(be, gradient.values);
  const eb::slices_view<const float, typename Backend::space_type> view{ids, as_matrix(values), gradient.dense_rows};
  check_update_refused(
      be, [&](auto& adam, auto table) { eb::update(be, adam, table, view, how); }, code, named, position);
}

void check_batch_refused(const batch& bags, errc code, words named, std::int64_t position = -1) {
  const stored table(numbered_rows(4, 3, 1));
  on_each_back_end([&](auto& be) {
    const auto is_refused = [&](const std::function<void()>& call) {
      return refused(outcome_on(be, call), code, named, position);
    };
    for (const pool rule : {pool::sum, pool::mean, pool::max, pool::none}) {
      if (picks(rule) && bags.weights) continue;
      INFO(name(rule));
      const eb::pooling::any pooling = pooling_for(rule);
      arguments given(be, table, bags, grid(bags.output_rows(rule), 3, 1));
      CHECK(is_refused([&] { eb::backward(be, given.table, given.bags, given.matrix, given.gradient, {}, pooling); }));
      if (!picks(rule)) {
        CHECK(is_refused(
            [&] { eb::weight_gradient(be, given.table, given.bags, given.matrix, given.d_weights, pooling); }));
      }
      check_fused_update_refused(be, pooling, given, {}, code, named, position);
      CHECK(is_refused([&] { eb::lookup(be, given.table, given.bags, given.matrix, pooling); }));
    }
    arguments given(be, table, bags, grid());
    CHECK(is_refused([&] { eb::renorm(be, given.table, given.bags, {0.5, 2}); }));
    CHECK(given.rows.download() == table);
  });
}

}  // namespace

TEST_CASE("offsets that describe no batch are refused") {
  check_batch_refused({.offsets = {0, 2, 0}}, errc::bad_offsets, {"offsets[1] is 2"}, 1);
  check_batch_refused({.ids = {0, 1}, .offsets = {-1, 2}}, errc::bad_offsets, {"offsets[0] is -1"}, 0);
  check_batch_refused({.ids = {0, 1}, .offsets = {3}}, errc::bad_offsets, {"offsets[0] is 3"}, 0);
  check_batch_refused({.ids = {9, 1, 2}, .offsets = {0, 2, 1, 3}}, errc::bad_offsets, {"offsets[2] is 1"}, 2);
  check_batch_refused({.ids = {0, 1}, .offsets = {0, 3, 2}, .given_as = form::starts}, errc::bad_offsets, {"is 3"}, 1);
  // Two bags see the negative offset.
  check_batch_refused({.ids = {0, 1}, .offsets = {0, 2, -4, 2}}, errc::bad_offsets, {"offsets[2] is -4", "at least 2"},
                      2);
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
  on_each_back_end([&](auto& be) {
    const auto skipped_by = [&](const std::function<void()>& call) {
      const std::int64_t before = be.skipped_bad_ids();
      call();
      be.synchronize();
      return be.skipped_bad_ids() - before;
    };
    for (const pool rule : {pool::mean, pool::max, pool::none}) {
      const eb::pooling::any pooling = pooling_for(rule);
      arguments given(be, numbered_rows(4, 3), bags, grid(bags.output_rows(rule), 3));
      eb::optimizer::basic adam(given.table, adam_rule{});
      CHECK(skipped_by([&] { eb::lookup(be, given.table, given.bags, given.matrix, pooling); }) == 2);
      CHECK(skipped_by([&] { eb::backward(be, given.table, given.bags, given.matrix, given.gradient, {}, pooling); }) ==
            2);
      CHECK(skipped_by([&] {
              eb::backward_update(be, adam, given.table, given.bags, given.matrix, {.refuse_non_finite = true},
                                  pooling);
            }) == 2);
    }
    arguments given(be, numbered_rows(4, 3), bags, grid(2, 3));
    CHECK(skipped_by([&] {
            eb::weight_gradient(be, given.table, given.bags, given.matrix, given.d_weights, pooling_for(pool::mean));
          }) == 2);
    CHECK(skipped_by([&] { eb::renorm(be, given.table, given.bags, {1, 2}); }) == 2);
  });
}

TEST_CASE("weights are honoured or refused") {
  check_batch_refused({.ids = {0, 1}, .offsets = {0, 2}, .weights = {{1, 2, 3}}}, errc::bad_shape,
                      {"weights", "3", "2"});
  check_batch_refused({.ids = {0, 1}, .offsets = {0, 2}, .weights = std::vector<float>()}, errc::bad_shape,
                      {"weights"});
  const batch weighted{.ids = {0, 1}, .offsets = {0, 2}, .weights = {{1, 1}}};
  on_each_back_end([&](auto& be) {
    const auto bad_argument = [&](const std::function<void()>& call, words named) {
      return refused(outcome_on(be, call), errc::bad_argument, named);
    };
    arguments given(be, grid(4, 3), weighted, grid(1, 3));
    const uploaded_batch plain(be, fixed_batch({0, 1}, 2));
    for (const pool rule : {pool::max, pool::min}) {
      const eb::pooling::any pooling = pooling_for(rule);
      CHECK(bad_argument([&] { eb::lookup(be, given.table, given.bags, given.matrix, pooling); }, {"weights"}));
      CHECK(bad_argument([&] { eb::backward(be, given.table, given.bags, given.matrix, given.gradient, {}, pooling); },
                         {"weights"}));
      CHECK(bad_argument(
          [&] { eb::weight_gradient(be, given.table, plain.bags, given.matrix, given.d_weights, pooling); },
          {"weight"}));
      check_fused_update_refused(be, pooling, given, {}, errc::bad_argument, {"weights"});
    }
  });
}

TEST_CASE("shapes that do not fit each other are refused") {
  const batch bags = fixed_batch({0, 1, 2, 3}, 2);
  const eb::pooling::any sum;
  on_each_back_end([&](auto& be) {
    const auto bad_shape = [&](const std::function<void()>& call, words named) {
      return refused(outcome_on(be, call), errc::bad_shape, named);
    };
    const auto two_ids = eb::copy_to(be, id_list{0, 1});
    for (const grid& wrong : {grid(1, 3), grid(3, 3), grid(2, 2), grid(2, 4)}) {
      arguments given(be, grid(4, 3), bags, wrong);
      CHECK(bad_shape([&] { eb::lookup(be, given.table, given.bags, given.matrix, sum); }, {"out"}));
      CHECK(
          bad_shape([&] { eb::lookup(be, given.table, given.bags, given.matrix, pooling_for(pool::none)); }, {"out"}));
      CHECK(bad_shape([&] { eb::backward(be, given.table, given.bags, given.matrix, given.gradient, {}, sum); },
                      {"d_out"}));
      CHECK(bad_shape([&] { eb::weight_gradient(be, given.table, given.bags, given.matrix, given.d_weights, sum); },
                      {"d_out"}));
      CHECK(bad_shape([&] { eb::convert(be, given.table, as_table(given.values)); }, {"4"}));
      CHECK(bad_shape([&] { eb::assign_rows(be, given.table, two_ids, given.matrix); }, {"values"}));
      check_fused_update_refused(be, sum, given, {}, errc::bad_shape, {"d_out"});
      check_slices_refused(be, {{0, 1}, wrong, 4}, {}, errc::bad_shape, {});
    }
    check_slices_refused(be, {{0}, grid(1, 3), 5}, {}, errc::bad_shape, {"5"});

    arguments given(be, grid(4, 3), bags, grid(2, 3));
    const auto three_ids = eb::copy_to(be, id_list{0, 1, 1});
    CHECK(bad_shape([&] { eb::segment_reduce(be, as_matrix(given.rows), three_ids, given.matrix, {}, sum); },
                    {"segment_ids"}));

    const auto look_up_in = [&](std::int64_t rows, std::int64_t stride) {
      const decltype(given.table) table(given.table.data(), rows, 3, stride);
      return outcome_on(be, [&] { eb::lookup(be, table, given.bags, given.matrix, sum); });
    };
    CHECK(refused(look_up_in(4, 2), errc::bad_shape, {"table", "stride"}));
    CHECK(refused(look_up_in(-4, 3), errc::bad_shape, {"table", "-4"}));
    CHECK(refused(look_up_in(INT64_MAX / 4, 3), errc::too_large, {"table"}));
    given.matrix = {given.matrix.data(), 2, 3, 0};
    CHECK(refused(look_up_in(4, 3), errc::bad_shape, {"out", "stride"}));
  });
}

TEST_CASE("a gradient that is not finite is refused on request, before anything is written") {
  on_each_back_end([&](auto& be) {
    for (const double value : {double{NAN}, -HUGE_VAL, 3e38}) {
      // 3e38 is finite, but the sum of two is not.
      const grid d_out{{1, 1, 1}, {1, 1, value}, {1, 1, value}};
      const eb::update_options careful{.clip = 1, .refuse_non_finite = true};
      const arguments given(be, grid(4, 3), fixed_batch({0, 2, 2}, 1), d_out);
      check_fused_update_refused(be, pooling_for(pool::sum), given, careful, errc::bad_value, {"row 2"}, 2);
      check_slices_refused(be, {{0, 2, 2}, d_out, 4}, careful, errc::bad_value, {"row 2"}, 2);
    }
    check_slices_refused(be, {{1}, grid(1, 3, 1e30), 4}, {.gradient_scale = 1e30, .refuse_non_finite = true},
                         errc::bad_value, {"row 1"});
  });
}

TEST_CASE("hyperparameters out of range are refused by name") {
  on_each_kind_of_back_end([](auto& be) {
    uploaded_rows rows(be, grid(4, 3));
    // With a new rate, the optimizer is then given that.
    const auto bad_settings = [&](const settings& chosen, std::string_view named, std::optional<double> new_rate = {}) {
      const auto make = [&](const auto& made) {
        eb::optimizer::basic optimizer(as_table(rows), made);
        if (new_rate) optimizer.set_learning_rate(be, *new_rate);
      };
      return refused(outcome_on(be, [&] { with_rule(chosen, make); }), errc::bad_argument, {named});
    };
    for (const double bad : {-1.0, double{NAN}, HUGE_VAL}) {
      INFO(bad);
      for (const rule kind : every_rule) {
        CHECK(bad_settings({.kind = kind, .learning_rate = bad}, "learning_rate"));
        CHECK(bad_settings({.kind = kind}, "learning_rate", bad));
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
    }
    CHECK(bad_settings({.kind = rule::adam, .beta2 = 1}, "beta2"));
    CHECK(bad_settings({.kind = rule::ftrl, .learning_rate = 0}, "learning_rate"));
  });
}

TEST_CASE("a call's numbers out of range are refused by name") {
  on_each_kind_of_back_end([](auto& be) {
    const auto bad_argument = [&](const std::function<void()>& call, words named) {
      return refused(outcome_on(be, call), errc::bad_argument, named);
    };
    arguments given(be, grid(4, 3), {}, grid());
    for (const double bad : {-1.0, double{NAN}, HUGE_VAL}) {
      INFO(bad);
      CHECK(bad_argument([&] { eb::initialize(be, given.table, eb::initializer(eb::normal{0, bad})); }, {"stddev"}));
      CHECK(bad_argument([&] { eb::initialize(be, given.table, eb::initializer(eb::uniform{0, bad})); }, {"high"}));
    }
    const slices nothing{{}, grid(0, 3), 4};
    for (const double bad : {-1.0, double{NAN}}) {
      INFO(bad);
      CHECK(bad_argument([&] { eb::renorm(be, given.table, given.bags, {bad, 2}); }, {"max_norm"}));
      CHECK(bad_argument([&] { eb::renorm(be, given.table, given.bags, {1, bad}); }, {"norm_type"}));
      check_slices_refused(be, nothing, {.clip = bad}, errc::bad_argument, {"clip"});
    }
    check_slices_refused(be, nothing, {.gradient_scale = NAN}, errc::bad_argument, {"gradient_scale"});
  });
}

}  // namespace test
