// Mistakes that must not pass in silence when no option is set, on each back end.
#include <embedbag/io.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/published.hpp"

namespace test {
namespace {

using eb::errc;
using eb::pooling::sum;
using f32 = eb::layout::f32;
using mixed = eb::mixed_collection<f32, space>;
using adagrad = eb::optimizer::adagrad<space>;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

eb::schema ads_schema() {
  return {
      {{.name = "hours", .rows = 40, .dim = 1},
       {.name = "ads", .rows = 8, .dim = 1, .dynamic = eb::dynamic_options{.on_miss = eb::missing_key::default_row}},
       {.name = "words", .rows = 40, .dim = 1, .frozen = true}},
      {{.name = "hour", .table = "hours"}, {.name = "ad", .table = "ads"}, {.name = "word", .table = "words"}}};
}

void insert(back_end& be, mixed& model, const array<std::int64_t>& sample) {
  f32_matrix out(1, 3);
  eb::lookup_or_insert(be, model, eb::fixed_bags(sample, 1), out);
  finish(be);
}

grid output_of(back_end& be, const mixed& model, const array<std::int64_t>& sample) {
  f32_matrix out(1, 3);
  eb::lookup(be, model, eb::fixed_bags(sample, 1), out);
  return download(be, out);
}

}  // namespace

TEST_CASE("ids after the last bag are refused, unless the batch has spare room") {
  back_end be;
  auto table = upload<f32_table>(numbered_rows(9, 1));
  adagrad optimizer(table, {});
  const auto ids = upload<std::int64_t>({1, 2, 3, 4, 5});
  const auto starts = upload<std::int64_t>({0, 3});
  const auto no_offsets = upload<std::int64_t>({});
  f32_matrix out(1, 1);
  f32_matrix none(0, 1);
  const eb::bags<space> short_batch(ids, starts);
  CHECK(refused(outcome_of(be, [&] { eb::lookup<sum>(be, table, short_batch, out); }), errc::bad_offsets,
                {"offsets[1] is 3", "bags_from_starts"}, 1));
  CHECK(refused(outcome_of(be, [&] { eb::backward_update<sum>(be, optimizer, table, short_batch, out); }),
                errc::bad_offsets, {"bags_from_starts"}, 1));
  CHECK(refused(outcome_of(be, [&] { eb::lookup<sum>(be, table, eb::bags_from_starts(ids, no_offsets), none); }),
                errc::bad_offsets, {"5 ids, but no bags"}));
  eb::lookup<sum>(be, table, eb::bags<space>(ids, starts, {.has_spare_room = true}), out);
  CHECK(equal(download(be, out), {{6}}));

  mixed model(ads_schema());
  const auto offsets = upload<std::int32_t>({0, 1, 2, 4});
  const auto lengths = upload<std::int32_t>({1, 1, 2});
  f32_matrix wide(1, 3);
  CHECK(refused(outcome_of(be, [&] { eb::lookup(be, model, eb::bags<space>(ids, offsets), wide); }), errc::bad_offsets,
                {"offsets[3] is 4"}));
  CHECK(refused(outcome_of(be, [&] { eb::lookup_or_insert(be, model, eb::jagged_lengths<space>(ids, lengths), wide); }),
                errc::bad_offsets, {"add up to 4", "5 ids"}));
  CHECK(model.dynamic_table("ads").size() == 0);
  eb::lookup_or_insert(be, model, eb::jagged_lengths<space>(ids, lengths, {.has_spare_room = true}), wide);
  CHECK(model.dynamic_table("ads").size() == 1);
}

TEST_CASE("a step is refused if a gradient or a weight that is not finite would reach a row") {
  back_end be;
  const std::int64_t dim = GENERATE(1, 70);
  auto table = upload<f32_table>(grid(6, dim, 1));
  adagrad optimizer(table, {});
  const auto ids = upload<std::int64_t>({5, 4, -1, 2, -1});
  const auto offsets = upload<std::int64_t>({0, 1, 1, 4, 5});
  const auto stepping = [&](std::int64_t bag, double value, const std::vector<float>& weights) {
    grid gradient(4, dim, 1);
    gradient(bag, dim - 1) = value;
    const auto placed = upload(weights);
    const auto d_out = upload<f32_matrix>(gradient);
    eb::bag_options<space> options = {.padding_id = -1};
    if (!weights.empty()) options.weights = placed;
    return outcome_of(
        be, [&] { eb::backward_update<sum>(be, optimizer, table, eb::bags<space>(ids, offsets, options), d_out); });
  };
  CHECK(refused(stepping(0, infinity, {}), errc::bad_value, {"row 5"}, 5));
  CHECK(refused(stepping(2, nan, {}), errc::bad_value, {"row 2"}, 2));
  CHECK(refused(stepping(0, 1, {1, nan, 1, 1, 1}), errc::bad_value, {"row 4"}, 4));

  eb::indexed_slices<float, space> slices;
  const auto d_out = upload<f32_matrix>(grid(4, dim, -infinity));
  eb::backward<sum>(be, table, eb::bags<space>(ids, offsets, {.padding_id = -1}), d_out, slices);
  CHECK(refused(outcome_of(be, [&] { eb::update(be, optimizer, table, slices, {.clip = 1}); }), errc::bad_value,
                {"row 2"}));
  CHECK(equal(download(be, table), grid(6, dim, 1)));
  CHECK(equal(download(be, optimizer.state()), grid(6, dim)));
  CHECK(optimizer.step() == 0);

  // An empty bag, a bag of padding, and the weight of a padding id reach nothing.
  CHECK(stepping(1, nan, {}).ok());
  CHECK(stepping(3, infinity, {1, 1, nan, 1, nan}).ok());
  CHECK(std::ranges::all_of(download(be, table).values, [](double value) { return value > 0.9; }));
}

TEST_CASE("the gradient of a missing key or of a frozen table reaches no row") {
  back_end be;
  mixed model(ads_schema());
  adagrad optimizer(model, {.learning_rate = 1});
  const auto known = upload<std::int64_t>({1, -70, 1});
  const auto unknown = upload<std::int64_t>({1, 99, 1});
  insert(be, model, known);
  const auto d_out = upload<f32_matrix>({{1, nan, infinity}});
  CHECK(refused(outcome_of(be, [&] { eb::backward_update(be, optimizer, model, eb::fixed_bags(known, 1), d_out); }),
                errc::bad_value, {"feature \"ad\"", "key -70"}));
  eb::backward_update(be, optimizer, model, eb::fixed_bags(unknown, 1), d_out);
  CHECK(equal(output_of(be, model, known), {{-1, 0, 0}}));
}

TEST_CASE("finite gradients and weights leave a row finite, even if their sum overflows") {
  back_end be;
  f32_table table(1, 2);
  adagrad optimizer(table, {});
  // The first chunk of the run overflows upwards, and the second downwards.
  grid gradient(512, 2, 3e38);
  for (std::int64_t bag = 256; bag < 512; ++bag) gradient(bag, 1) = -3e38;
  const auto ids = upload(std::vector<std::int64_t>(512));
  const auto d_out = upload<f32_matrix>(gradient);
  eb::backward_update<sum>(be, optimizer, table, eb::fixed_bags(ids, 1), d_out);

  const auto three = upload<std::int64_t>({0, 0, 0});
  const auto weights = upload<float>({1e12F, -1e12F, 1e-30F});
  const auto small = upload<f32_matrix>({{0, 1}});
  eb::backward_update<eb::pooling::mean>(be, optimizer, table, eb::fixed_bags(three, 3, {.weights = weights}), small);
  CHECK(std::ranges::all_of(download(be, table).values, [](double value) { return std::isfinite(value); }));
}

TEST_CASE("training a dynamic table that has never had a key is refused") {
  back_end be;
  mixed model(ads_schema());
  adagrad optimizer(model, {});
  const auto sample = upload<std::int64_t>({1, 2, 3});
  const auto d_out = upload<f32_matrix>({{1, 1, 1}});
  CHECK(refused(outcome_of(be, [&] { eb::backward_update(be, optimizer, model, eb::fixed_bags(sample, 1), d_out); }),
                errc::bad_argument, {"table \"ads\"", "lookup_or_insert"}));
  CHECK(refused(outcome_of(be, [&] { static_cast<void>(eb::backward(be, model, eb::fixed_bags(sample, 1), d_out)); }),
                errc::bad_argument, {"lookup_or_insert"}));
  CHECK(equal(output_of(be, model, sample), {{0, 0, 0}}));
}

TEST_CASE("an optimizer's state belongs to one table, until it is rebound or reset") {
  back_end be;
  f32_table users(2, 1);
  f32_table items(2, 1);
  adagrad optimizer(users, {});
  eb::optimizer::sgd<space> stateless(users, {});
  const auto ids = upload<std::int64_t>({1});
  const auto d_out = upload<f32_matrix>({{1}});
  const auto stepping = [&](auto& with, f32_table& table) {
    return outcome_of(be, [&] { eb::backward_update<sum>(be, with, table, eb::fixed_bags(ids, 1), d_out); });
  };
  CHECK(refused(stepping(optimizer, items), errc::bad_argument, {"another table", "rebind"}));
  CHECK(stepping(stateless, items).ok());
  f32_table moved = std::move(users);
  CHECK(stepping(optimizer, moved).ok());
  f32_table copy = eb::copy_to(be, moved);
  optimizer.rebind(copy);
  CHECK(stepping(optimizer, copy).ok());
  CHECK(equal(download(be, optimizer.state()), {{0}, {2}}));
  CHECK(!stepping(optimizer, moved).ok());
  optimizer.reset();
  CHECK(stepping(optimizer, items).ok());
  CHECK(!stepping(optimizer, copy).ok());
}

TEST_CASE("rebinding keeps the state of a dynamic table's keys, if the copy is up to date") {
  back_end be;
  mixed model(ads_schema());
  adagrad optimizer(model, {.learning_rate = 1});
  const auto sample = upload<std::int64_t>({1, -70, 1});
  const auto stepping = [&](mixed& trained, double gradient) {
    const auto d_out = upload<f32_matrix>(grid(1, 3, gradient));
    return outcome_of(be, [&] { eb::backward_update(be, optimizer, trained, eb::fixed_bags(sample, 1), d_out); });
  };
  insert(be, model, sample);
  mixed stale = eb::copy_to(be, model);
  CHECK(refused(stepping(stale, 3), errc::bad_argument, {"another table"}));
  CHECK(stepping(model, 3).ok());
  CHECK(refused(outcome_of([&] { optimizer.rebind(stale); }), errc::bad_argument, {"\"ads\"", "copy_to"}));
  mixed copy = eb::copy_to(be, model);
  optimizer.rebind(copy);
  CHECK(stepping(copy, 4).ok());
  CHECK(near(output_of(be, copy, sample), {{-1.8, -1.8, 0}}));
}

TEST_CASE("a delta has the rows that were handed out for writing, and none that were only read") {
  back_end be;
  mixed model(ads_schema());
  static_cast<void>(model.static_table("hours").data());
  eb::backend::host cpu;
  const file_bytes snapshot = eb::publish_snapshot<f32>(be, model);
  eb::replica<f32> served(cpu, eb::tensor_file(snapshot));
  const auto published = [&] {
    const file_bytes delta = eb::publish_delta<f32>(be, model);
    eb::apply_delta(cpu, eb::tensor_file(delta), served);
    return ids_in(delta, "embedbag.keys.hours");
  };
  const auto ids = upload<std::int64_t>({3});
  f32_matrix out(1, 1);
  eb::lookup<sum>(be, model.static_table("hours"), eb::fixed_bags(ids, 1), out);
  static_cast<void>(eb::table_view<const f32, space>(model.static_table("hours")).data());
  CHECK(published().empty());

  const float value = 42;
  eb::detail::copy_elements<space, eb::memory::host>(model.static_table("hours").row(3).data(), &value, 1);
  static_cast<void>(model.static_table("hours").row_data(39));
  CHECK(published() == std::vector<std::int64_t>{3, 39});
  CHECK(served_rows(served, 3, 3)(0, 0) == 42);
  static_cast<void>(model.static_table("hours").data());
  CHECK(published().size() == 40);
  CHECK(published().empty());
}

TEST_CASE("a delta in a layout that no replica follows is refused, and loses nothing") {
  back_end be;
  mixed model(ads_schema());
  static_cast<void>(eb::publish_snapshot<eb::layout::q8>(be, model));
  static_cast<void>(model.static_table("hours").row(5));
  CHECK(refused(outcome_of([&] { static_cast<void>(eb::publish_delta<f32>(be, model)); }), errc::bad_argument,
                {"f32", "q8"}));
  static_cast<void>(eb::publish_snapshot<f32>(be, model));
  CHECK(ids_in(eb::publish_delta<eb::layout::q8>(be, model), "embedbag.keys.hours") == std::vector<std::int64_t>{5});
  const file_bytes switched = eb::publish_delta<f32>(be, model);
  CHECK(eb::read_publication(eb::tensor_file(switched)).version == 2);
  CHECK(!outcome_of([&] { static_cast<void>(eb::publish_delta<eb::layout::q8>(be, model)); }).ok());
}

}  // namespace test
