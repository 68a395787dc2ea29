// What an engine with its own memory and autograd uses: slices, offsets, sorts done ahead, state, and the layer.
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace test {
namespace {

using eb::errc;
using eb::pooling::mean;
using id_list = std::vector<std::int64_t>;

struct placed_slices {
  array<std::int64_t> ids;
  f32_matrix values;
  eb::slices_view<float, space> view;

  explicit placed_slices(const slices& source)
      : ids(upload(source.ids)), values(upload<f32_matrix>(source.values)), view{ids, values, source.dense_rows} {}
};

struct with_back_end {
  back_end be;

  eb::status outcome(const std::function<void()>& call) { return outcome_of(be, call); }

  verdict holds(const eb::indexed_slices<float, space>& got, const slices& wanted) {
    finish(be);
    if (got.dense_rows() != wanted.dense_rows || download(be, got.ids()) != wanted.ids) return {"the ids differ"};
    return near(download(be, got.values()), wanted.values);
  }
};

}  // namespace

TEST_CASE_METHOD(with_back_end, "slices are coalesced, added, scaled and measured as their dense matrix would be") {
  random draw(1);
  for (const std::int64_t size : {0, 1, 50, 4000}) {
    const slices both{draw.ids(2 * size, 3000), draw.values(2 * size, 5), 3000};
    const slices first{{both.ids.begin(), both.ids.begin() + size}, both.values.part(0, size), 3000};
    const placed_slices a(first);
    const placed_slices b({{both.ids.begin() + size, both.ids.end()}, both.values.part(size, size), 3000});
    CHECK(holds(eb::coalesce(be, a.view), reference::coalesce(first)));

    auto sum = eb::add(be, a.view, b.view);
    slices wanted = reference::coalesce(both);
    CHECK(holds(sum, wanted));
    eb::scale(be, sum, -0.5);
    for (double& value : wanted.values.values) value *= -0.5;
    CHECK(holds(eb::copy_to(be, sum), wanted));

    grid dense = reference::dense(first);
    double squares = 0;
    for (double& value : dense.values) squares += value * std::exchange(value, value + 1);
    f32_matrix ones = upload<f32_matrix>(grid(3000, 5, 1));
    eb::add_to_dense(be, a.view, ones);
    CHECK(near(download(be, ones), dense));
    CHECK(eb::norm(be, a.view) == Catch::Approx(std::sqrt(squares)).epsilon(1e-6));
  }
}

TEST_CASE_METHOD(with_back_end, "bad slices are refused, and change no dense matrix") {
  const placed_slices good({{1, 0}, grid(2, 2, 1), 3});
  const placed_slices outside({{1, 3}, grid(2, 2, 1), 3});
  const placed_slices taller({{1}, grid(1, 2), 4});
  f32_matrix dense(3, 2);
  CHECK(refused(outcome([&] { eb::add_to_dense(be, outside.view, dense); }), errc::bad_id, {"is 3"}, 1));
  CHECK(refused(outcome([&] { eb::add_to_dense(be, taller.view, dense); }), errc::bad_shape, {"dense"}));
  CHECK(equal(download(be, dense), grid(3, 2)));
  CHECK(refused(outcome([&] { (void)eb::norm(be, outside.view); }), errc::bad_id));
  CHECK(refused(outcome([&] { (void)eb::add(be, good.view, taller.view); }), errc::bad_shape));
  CHECK(refused(outcome([&] { eb::scale(be, good.view, NAN); }), errc::bad_argument, {"factor"}));
  auto merged = eb::coalesce(be, good.view);
  CHECK(refused(outcome([&] { eb::coalesce(be, merged.view(), merged); }), errc::bad_argument, {"overlap"}));
}

TEST_CASE_METHOD(with_back_end, "backward fills borrowed arrays, if they have room") {
  const f32_table items(9, 2);
  const auto ids = upload({7, 2, 7, 4});
  const auto d_out = upload<f32_matrix>({{2, 4}, {6, 8}});
  for (const std::int64_t room : {2, 3, 4}) {
    placed_slices lent({id_list(static_cast<std::size_t>(room), -1), grid(room, 2, -1), 9});
    array<std::int64_t> used(1);
    lent.view.count = used.data();
    const eb::status done = outcome([&] { eb::backward<mean>(be, items, eb::fixed_bags(ids, 2), d_out, lent.view); });
    if (room == 2) {
      CHECK(refused(done, errc::bad_shape, {"3 slices", "room for 2"}));
    } else {
      CHECK(equal(download(be, lent.values), grid{{1, 2}, {3, 4}, {4, 6}, {-1, -1}}.part(0, room)));
      CHECK(holds(eb::coalesce(be, lent.view), {{2, 4, 7}, {{1, 2}, {3, 4}, {4, 6}}, 9}));
    }
  }
}

TEST_CASE_METHOD(with_back_end, "a sort done ahead serves only the ids and the table that it was made for") {
  auto items = upload<f32_table>(grid(4, 2, 1));
  eb::optimizer::sgd sgd(items, {.learning_rate = 1});
  const auto d_out = upload<f32_matrix>(grid(1, 2, 2));
  const auto ids = upload({1, 4});
  const auto bags = eb::fixed_bags(ids, 2, {.padding_id = 4});
  eb::sorted_batch<space> sorted;
  const auto update = [&] { eb::backward_update<mean>(be, sgd, items, bags, d_out, {.sorted = &sorted}); };
  CHECK(refused(outcome(update), errc::bad_argument, {"sort"}));
  for (const id_list& others : {id_list{2, 4}, id_list{1, 4, 4, 4}}) {
    const auto placed = upload(others);
    eb::sort_batch(be, items, eb::fixed_bags(placed, 2, {.padding_id = 4}), sorted);
    CHECK(refused(outcome(update), errc::bad_argument, {"sort"}));
  }
  const f32_table taller(5, 2);
  eb::sort_batch(be, taller, eb::fixed_bags(ids, 2), sorted);
  CHECK(refused(outcome(update), errc::bad_argument, {"sort"}));
  CHECK(equal(download(be, items), grid(4, 2, 1)));

  back_end other;
  eb::sort_batch(other, items, bags, sorted);
  finish(other);
  update();
  CHECK(equal(download(be, items), {{1, 1}, {-1, -1}, {1, 1}, {1, 1}}));
}

TEST_CASE_METHOD(with_back_end, "a forgotten closing offset is named as the likely cause") {
  const f32_table table(4, 2);
  const auto ids = upload<int>({0, 1, 2});
  const auto starts = upload<int>({0, 2});
  f32_matrix out(2, 2);
  CHECK(refused(eb::try_lookup<eb::pooling::sum>(be, table, eb::bags(ids, starts), out), eb::errc::bad_shape,
                {"out is 2 by 2", "bags_from_starts"}));
}

TEST_CASE_METHOD(with_back_end, "offsets come from lengths, and from sorted bag numbers") {
  array<std::int32_t> offsets(5);
  const auto from_lengths = [&](const id_list& lengths) {
    const auto placed = upload(lengths);
    return outcome([&] { eb::offsets_from_lengths(be, placed, offsets); });
  };
  const auto from_numbers = [&](const id_list& numbers) {
    const auto placed = upload(numbers);
    return outcome([&] { eb::offsets_from_bag_numbers(be, placed, offsets); });
  };
  CHECK((from_lengths({2, 0, 3, 1}).ok() && download(be, offsets) == std::vector{0, 2, 2, 5, 6}));
  CHECK((from_numbers({1, 1, 2}).ok() && download(be, offsets) == std::vector{0, 0, 2, 3, 3}));
  CHECK((from_numbers({}).ok() && download(be, offsets) == std::vector{0, 0, 0, 0, 0}));
  CHECK(refused(from_lengths({2, -1, -3, 1}), errc::bad_offsets, {"lengths[1] is -1"}, 1));
  CHECK(refused(from_lengths({INT32_MAX, 0, 1, 0}), errc::bad_offsets, {"lengths[2] is 1"}, 2));
  CHECK(refused(from_lengths({1, INT64_MAX, INT64_MAX, 2}), errc::bad_offsets, {}, 1));
  CHECK(refused(from_lengths({1, 2, 3}), errc::bad_shape, {"offsets"}));
  CHECK(refused(from_numbers({0, 2, 1}), errc::bad_offsets, {"bag_numbers[2] is 1"}, 2));
  CHECK(refused(from_numbers({0, 4}), errc::bad_offsets, {"bag_numbers[1] is 4"}, 1));
  CHECK(refused(from_numbers({-1}), errc::bad_offsets, {}, 0));
}

TEST_CASE_METHOD(with_back_end,
                 "an optimizer resumes from borrowed state and a step count, and refuses another shape") {
  random draw(2);
  auto items = upload<f32_table>(draw.values(4, 3));
  const auto ids = upload({1, 3});
  const auto bags = eb::fixed_bags(ids, 1);
  const auto d_out = upload<f32_matrix>(draw.values(2, 3));
  eb::optimizer::adam first(items, {.learning_rate = 0.5});
  eb::backward_update<mean>(be, first, items, bags, d_out, {.gradient_scale = 3});

  auto copy = eb::copy_to(be, items);
  auto state = upload(vector_of<float>(download(be, first.state()).values));
  eb::optimizer::adam second(copy, first.rule(), {.state = state});
  second.set_step(first.step());
  eb::backward_update<mean>(be, first, items, bags, d_out);
  eb::backward_update<mean>(be, second, copy, bags, d_out);
  CHECK(equal(download(be, copy), download(be, items)));
  CHECK(equal(as_row(download(be, state)), as_row(download(be, first.state()).values)));
  second.reset();
  CHECK((second.step() == 0 && download(be, state) == std::vector<float>(24)));

  f32_table taller(5, 3);
  CHECK(refused(outcome([&] { eb::backward_update<mean>(be, first, taller, bags, d_out); }), errc::bad_shape,
                {"4 by 3", "5 by 3"}));
  CHECK(refused(outcome([&] { eb::optimizer::adam adam(taller, {}, {.state = state}); }), errc::bad_shape, {"state"}));
}

TEST_CASE_METHOD(with_back_end, "what a call writes may not overlap what it reads, but may lie between its rows") {
  auto memory = upload<f32_matrix>(numbered_rows(3, 4));
  const eb::table_view<eb::layout::f32, space> left(memory.data(), 3, 2, /*stride=*/4);
  const auto columns_from = [&](std::int64_t first) {
    return eb::matrix_view<float, space>(memory.data() + first, 2, 2, 4);
  };
  const auto ids = upload({2, 0});
  const auto bags = eb::fixed_bags(ids, 1);
  eb::optimizer::sgd sgd(left, {});
  for (const std::int64_t first : {0, 1, 3, 4}) {
    CHECK(refused(outcome([&] { eb::lookup<mean>(be, left, bags, columns_from(first)); }), errc::bad_argument,
                  {"overlap"}));
    CHECK(refused(outcome([&] { eb::backward_update<mean>(be, sgd, left, bags, columns_from(first)); }),
                  errc::bad_argument, {"overlap"}));
  }
  const auto weighted = eb::fixed_bags(ids, 1, {.weights = eb::array_view<const float, space>(memory.data() + 2, 2)});
  CHECK(refused(outcome([&] { eb::lookup<mean>(be, left, weighted, columns_from(2)); }), errc::bad_argument,
                {"weights"}));
  eb::lookup<mean>(be, left, bags, columns_from(2));
  CHECK(equal(download(be, memory), {{0, 0, 2, 2}, {1, 1, 0, 0}, {2, 2, 2, 2}}));

  const eb::table_view<const eb::layout::f32, space> null(static_cast<const float*>(nullptr), 3, 2);
  CHECK(refused(outcome([&] { eb::lookup<mean>(be, null, bags, columns_from(2)); }), errc::bad_argument, {"null"}));
}

TEST_CASE_METHOD(with_back_end, "segments take weights, padding and skipped ids as bags do") {
  const auto values = upload<f32_matrix>({{1}, {2}, {4}, {8}, {16}});
  const auto segment_ids = upload({1, -1, 1, 7, 0});
  const auto weights = upload({3.0F, 1.0F, 1.0F, 1.0F, 2.0F});
  const eb::bag_options<space> options{.weights = weights, .padding_id = -1, .on_bad_id = eb::bad_id::skip};
  f32_matrix out(2, 1);
  eb::segment_reduce<mean>(be, values, segment_ids, out, options);
  CHECK(equal(download(be, out), {{16}, {1.75}}));
  CHECK(be.skipped_bad_ids() == 1);
  CHECK(refused(outcome([&] { eb::segment_reduce<mean>(be, values, segment_ids, out, {.padding_id = -1}); }),
                errc::bad_id, {"segment_ids[3] is 7"}, 3));
}

TEST_CASE_METHOD(with_back_end, "the layer applies max_norm before its lookup, and scale_grad_by_freq after") {
  eb::embedding_bag<back_end, mean, eb::layout::f32> layer(
      upload<f32_table>({{3, 4}, {0, 1}, {6, 8}}), {.max_norm = 3.5, .norm_type = 1, .scale_grad_by_freq = true});
  const auto ids = upload({0, 0, 1, 0});
  const auto bags = eb::fixed_bags(ids, 4);
  f32_matrix out(1, 2);
  f32_matrix too_wide(1, 3);
  CHECK(refused(outcome([&] { std::as_const(layer).lookup(be, bags, out); }), errc::bad_argument, {"max_norm"}));
  CHECK(refused(outcome([&] { layer.lookup(be, bags, too_wide); }), errc::bad_shape));
  CHECK(download(be, layer.table())(0, 0) == 3);

  layer.lookup(be, bags, out);
  CHECK(near(download(be, out), {{1.125, 1.75}}));
  const auto d_out = upload<f32_matrix>({{4, 8}});
  CHECK(holds(layer.backward(be, bags, d_out), {{0, 1}, {{1, 2}, {1, 2}}, 3}));
  eb::optimizer::sgd sgd(layer.table(), {.learning_rate = 1});
  layer.backward_update(be, sgd, bags, d_out);
  CHECK(near(download(be, layer.table()), {{0.5, 0}, {-1, -1}, {6, 8}}));
}

}  // namespace test
