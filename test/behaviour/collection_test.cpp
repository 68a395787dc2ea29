#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/fuzz.hpp"
#include "support/golden.hpp"
#include "support/scene.hpp"

namespace test {
namespace {

using eb::errc;
using slices_list = std::vector<eb::indexed_slices<float, space>>;

std::vector<f32_matrix> upload_each(const std::vector<grid>& matrices, bool poisoned = false) {
  std::vector<f32_matrix> all;
  all.reserve(matrices.size());
  for (const grid& each : matrices)
    all.push_back(upload<f32_matrix>(poisoned ? grid(each.rows, each.cols, NAN) : each));
  return all;
}

// A scene in the back end's memory, with its batch in each form.
struct stage {
  f32_collection model;
  placed_batch joined;
  std::vector<placed_batch> placed_parts;
  std::vector<eb::bags<space>> parts;
  std::vector<f32_matrix> d_outs;

  stage(back_end& be, const scene& given)
      : model(given.schema), joined(given.joined()), d_outs(upload_each(given.d_outs)) {
    fill(be, model, given.tables);
    for (const batch& part : given.parts) parts.push_back(placed_parts.emplace_back(part).bags());
  }
};

void check_gradients(back_end& be, const slices_list& got, const scene& given) {
  for (std::int64_t t = 0; t < count(given.tables); ++t) {
    const slices wanted = given.gradient(t);
    REQUIRE(download(be, at(got, t).ids()) == wanted.ids);
    REQUIRE(near(download(be, at(got, t).values()), wanted.values));
  }
}

struct threaded_back_end {
#ifdef EMBEDBAG_TEST_CUDA
  back_end be;
#else
  eb::thread_pool threads{3};
  back_end be{{.executor = threads}};
#endif
};

// Runs the check on some scenes: most small, one empty, and one large enough for threads.
void on_scenes(std::uint64_t seed, const std::function<void(back_end&, scene&, stage&)>& check) {
  threaded_back_end threaded;
  back_end& be = threaded.be;
  random draw(seed);
  for (int number = 0; number < 60; ++number) {
    INFO("scene " << number);
    scene given(draw, number == 7 ? 1500 : number % 9);
    stage placed(be, given);
    check(be, given, placed);
  }
}

// Two tables of 4 by 2, whose rows are filled with 0 to 3 and 4 to 7.
struct small_model {
  back_end be;
  std::vector<grid> start{numbered_rows(4, 2), numbered_rows(4, 2, 4)};
  f32_collection model{
      {{"users", 4, 2}, {"items", 4, 2}},
      {{"user", "users"}, {"history", "items", eb::pooling::mean{}, 2}, {"best", "items", eb::pooling::max{}}}};

  small_model() { fill(be, model, start); }
};

}  // namespace

TEST_CASE("a collection's lookup equals the reference, in every form of batch and output", "[threads]") {
  on_scenes(1, [](back_end& be, scene& given, stage& placed) {
    const std::vector<grid> wanted = given.outputs();
    const grid wide = given.wide(wanted, 0);
    const auto check = [&](const auto& bags) {
      auto out = upload<f32_matrix>(grid(wide.rows, wide.cols, NAN));
      eb::lookup(be, placed.model, bags, out);
      REQUIRE(near(download(be, out), wide));
      auto outs = upload_each(wanted, /*poisoned=*/true);
      eb::lookup(be, placed.model, bags, outs);
      REQUIRE(all_near(be, outs, wanted));
      return download(be, outs[0]);
    };
    const grid first = check(placed.joined.bags());
    REQUIRE(equal(check(placed.joined.by_lengths()), first));
    REQUIRE(equal(check(placed.parts), first));
    eb::sorted_batch<space> sorted;
    eb::sort_batch(be, placed.model, placed.joined.by_lengths(), sorted);
    REQUIRE(equal(check(sorted), first));

    f32_matrix alone(first.rows, first.cols);
    eb::lookup(be, placed.model.table(given.schema.table_of(0)), placed.parts[0], alone,
               given.schema.feature(0).pooling);
    REQUIRE(equal(download(be, alone), first));
  });
}

TEST_CASE("a collection's gradients equal the reference: sliced, dense, and by weight", "[threads]") {
  on_scenes(2, [](back_end& be, scene& given, stage& placed) {
    const auto d_wide = upload<f32_matrix>(given.wide(given.d_outs, NAN));
    check_gradients(be, eb::backward(be, placed.model, placed.joined.bags(), d_wide), given);
    eb::sorted_batch<space> sorted;
    eb::sort_batch(be, placed.model, placed.joined.bags(), sorted);
    check_gradients(be, eb::backward(be, placed.model, placed.joined.by_lengths(), placed.d_outs, {.sorted = &sorted}),
                    given);
    check_gradients(be, eb::backward(be, placed.model, sorted, placed.d_outs), given);

    f32_collection dense(given.schema);
    fill(be, dense, given.tables);
    eb::backward(be, placed.model, placed.joined.bags(), d_wide, dense);
    std::vector<grid> wanted;
    for (std::int64_t t = 0; t < count(given.tables); ++t) wanted.push_back(reference::dense(given.gradient(t)));
    REQUIRE(all_near(be, dense, wanted));

    eb::weight_gradient_options options;
    std::vector<double> d_wanted;
    for (std::int64_t f = 0; f < count(given.parts); ++f) {
      const batch& part = at(given.parts, f);
      options.feature_requires_grad.push_back(!picks(given.pool_of(f)) && f != 1);
      const grid some = options.feature_requires_grad.back()
                            ? reference::weight_gradient(given.pool_of(f), given.table_of(f), part, at(given.d_outs, f))
                            : grid(1, count(part.ids));
      d_wanted.insert(d_wanted.end(), some.values.begin(), some.values.end());
    }
    auto d_weights = upload(std::vector<float>(d_wanted.size(), NAN));
    eb::weight_gradient(be, placed.model, placed.joined.bags(), d_wide, d_weights, options);
    REQUIRE(near(as_row(download(be, d_weights)), as_row(d_wanted)));
  });
}

TEST_CASE("a shared table is updated once, a frozen one never, and each at its own rate", "[threads]") {
  on_scenes(3, [](back_end& be, scene& given, stage& placed) {
    stage unfused(be, given);
    eb::optimizer::rowwise_adagrad optimizer(placed.model, {.learning_rate = 0.125, .epsilon = 0.25});
    eb::optimizer::rowwise_adagrad twin(unfused.model, optimizer.rule());
    std::vector<reference::optimizer> models;
    for (const grid& table : given.tables)
      models.emplace_back(table, settings{.kind = rule::rowwise_adagrad, .epsilon = 0.25});
    const auto d_wide = upload<f32_matrix>(given.wide(given.d_outs, NAN));

    for (const double rate : {0.125, 0.25}) {
      optimizer.set_learning_rate(rate);
      twin.set_learning_rate(be, rate);
      eb::backward_update(be, optimizer, placed.model, placed.joined.bags(), d_wide);
      eb::update(be, twin, unfused.model, eb::backward(be, unfused.model, unfused.parts, unfused.d_outs));
      for (std::int64_t t = 0; t < count(models); ++t) {
        at(models, t).with.learning_rate = given.schema.table(t).learning_rate.value_or(rate);
        at(models, t).update(at(given.tables, t), given.gradient(t));
      }
      REQUIRE(all_near(be, placed.model, given.tables));
      for (std::int64_t t = 0; t < count(models); ++t) at(given.tables, t) = download(be, placed.model.table(t));
      REQUIRE(all_near(be, unfused.model, given.tables, 0));
    }
  });
}

TEST_CASE("a random collection takes the reference's step, or names the bad feature and changes nothing", "[fuzz]") {
  back_end be;
  for_each_seed(50, [&](std::uint64_t seed) {
    random draw(seed);
    scene given(draw, draw.below(5));
    const std::int64_t f = draw.below(count(given.parts));
    batch& part = at(given.parts, f);
    const std::int64_t bad =
        !part.ids.empty() && !part.skip_bad_ids && draw.one_in(3) ? draw.below(count(part.ids)) : -1;
    if (bad >= 0) at(part.ids, bad) = draw.one_of<std::int64_t>({-1, given.table_of(f).rows + 1, INT64_MIN, INT64_MAX});

    stage placed(be, given);
    eb::optimizer::rowwise_adagrad optimizer(placed.model, {.learning_rate = 0.5, .epsilon = 0.25});
    auto outs = upload_each(given.d_outs, /*poisoned=*/true);
    const eb::status lookup = outcome_of(be, [&] { eb::lookup(be, placed.model, placed.parts, outs); });
    const auto d_wide = upload<f32_matrix>(given.wide(given.d_outs, NAN));
    const eb::status update =
        outcome_of(be, [&] { eb::backward_update(be, optimizer, placed.model, placed.joined.bags(), d_wide); });
    std::vector<grid> wanted = given.tables;
    if (bad >= 0) {
      REQUIRE(refused(lookup, errc::bad_id, {given.schema.feature(f).name}, bad));
      REQUIRE(refused(update, errc::bad_id, {given.schema.feature(f).name}));
    } else {
      REQUIRE((lookup.ok() && update.ok()));
      REQUIRE(all_near(be, outs, given.outputs()));
      for (std::int64_t t = 0; t < count(wanted); ++t) {
        reference::optimizer(at(wanted, t), {.kind = rule::rowwise_adagrad, .learning_rate = 0.5, .epsilon = 0.25})
            .update(at(wanted, t), given.gradient(t));
      }
    }
    REQUIRE(all_near(be, placed.model, wanted, bad >= 0 ? 0 : 1e-4));
  });
}

TEST_CASE_METHOD(threaded_back_end, "threads sort large and small tables, in any order of features", "[threads]") {
  random draw(6);
  const f32_collection model({{"few", 7, 2}, {"many", 70'000, 2}, {"some", 3000, 2}, {"last", 50, 2}},
                             {{"a", "last"}, {"b", "many"}, {"c", "few"}, {"d", "some"}});
  std::vector<placed_batch> placed;
  std::vector<eb::bags<space>> parts;
  std::vector<grid> d_outs;
  std::vector<slices> wanted(4);
  for (std::int64_t f = 0; f < 4; ++f) {
    const std::int64_t t = model.schema().table_of(f);
    const grid table(model.table(t).rows(), 2);
    batch part = fixed_batch(draw.ids(f == 1 ? 40'000 : 2000, table.rows), 4);
    part.padding_id = 3;
    d_outs.push_back(draw.values(part.size(), 2));
    parts.push_back(placed.emplace_back(part).bags());
    at(wanted, t) = reference::backward(pool::sum, table, part, d_outs.back());
  }
  const slices_list got = eb::backward(be, model, parts, upload_each(d_outs));
  for (std::int64_t t = 0; t < 4; ++t) {
    CHECK(download(be, at(got, t).ids()) == at(wanted, t).ids);
    CHECK(near(download(be, at(got, t).values()), at(wanted, t).values));
  }
}

TEST_CASE("features that have their own matrices may have their own batch sizes") {
  back_end be;
  random draw(4);
  for (int number = 0; number < 40; ++number) {
    const scene given(draw, -1);
    const stage placed(be, given);
    auto outs = upload_each(given.outputs(), /*poisoned=*/true);
    eb::lookup(be, placed.model, placed.parts, outs);
    REQUIRE(all_near(be, outs, given.outputs()));
    check_gradients(be, eb::backward(be, placed.model, placed.parts, placed.d_outs), given);
  }
}

TEST_CASE("a view of FBGEMM's arrays agrees with its table-batched operator") {
  const golden file("fbgemm");
  back_end be;
  auto flat = upload(file.floats("flat"));
  const auto view_of = [&](array<float>& weights, int pooling_code) {
    return eb::collection_from_fbgemm(weights, file.integers("weights_offsets"), file.integers("D_offsets"),
                                      file.integers("hash_size_cumsum"), pooling_code);
  };
  const auto batch_at = [&](int step, bool weighted) {
    batch bags{.ids = file.integers("step_ids", step), .offsets = file.integers("offsets")};
    if (weighted) bags.weights = file.floats("weights");
    return placed_batch(bags);
  };
  const auto d_out_at = [&](std::int64_t step) { return upload<f32_matrix>(file["step_d_out"].part(3 * step, 3)); };

  for (const std::string entry : {"sum", "mean", "weighted_sum"}) {
    INFO(entry);
    const auto model = view_of(flat, entry == "mean" ? 1 : 0);
    const placed_batch placed = batch_at(0, entry == "weighted_sum");
    f32_matrix out(3, model.schema().total_width());
    eb::lookup(be, model, placed.bags(), out);
    CHECK(near(download(be, out), file[entry + ".out"], 1e-6));
    array<float> d_flat(flat.size());
    const f32_matrix d_out = d_out_at(0);
    eb::backward(be, model, placed.bags(), d_out, view_of(d_flat, 0));
    CHECK(near(as_row(download(be, d_flat)), file[entry + ".d_flat"], 1e-6));
    if (entry != "weighted_sum") continue;
    array<float> d_weights(placed.ids.size());
    eb::weight_gradient(be, model, placed.bags(), d_out, d_weights,
                        {vector_of<bool>(file.integers("feature_requires_grad"))});
    CHECK(near(as_row(download(be, d_weights)), file[entry + ".d_weights"], 1e-6));
  }

  const auto check_training = [&](const char* entry, const auto& rule) {
    auto trained = upload(file.floats("flat"));
    auto model = view_of(trained, 0);
    eb::optimizer::basic optimizer(model, rule);
    for (int step = 0; step < golden::steps; ++step) {
      optimizer.set_learning_rate(golden::rate_at(step));
      const placed_batch placed = batch_at(step, /*weighted=*/true);
      const f32_matrix d_out = d_out_at(step);
      eb::backward_update(be, optimizer, model, placed.bags(), d_out);
      finish(be);
    }
    CHECK(near(as_row(download(be, trained)), file[entry], 1e-6));
  };
  check_training("sgd", eb::optimizer::sgd_rule{});
  check_training("rowwise_adagrad", eb::optimizer::rowwise_adagrad_rule{});
}

TEST_CASE_METHOD(small_model, "a collection's errors name the feature, and a refused update changes no table") {
  eb::optimizer::rowwise_adagrad optimizer(model, {.learning_rate = 1});
  auto wide = upload<f32_matrix>(grid(2, 6, 1));
  const auto check = [&](const batch& bags, errc code, std::initializer_list<std::string_view> words,
                         std::int64_t position = -1) {
    const placed_batch placed(bags);
    const auto d_out = upload<f32_matrix>(grid(2, 6, 1));
    CHECK(refused(outcome_of(be, [&] { eb::lookup(be, model, placed.bags(), wide); }), code, words, position));
    CHECK(refused(outcome_of(be, [&] { eb::backward_update(be, optimizer, model, placed.bags(), d_out); }), code, words,
                  position));
    CHECK(all_near(be, model, start, 0));
    CHECK((optimizer.step() == 0 && equal(download(be, optimizer.state(0)), grid(4, 1))));
  };
  check(fixed_batch({0, 4, 0, 1, 2, 3}, 1), errc::bad_id, {"feature \"user\"", "ids[1] is 4"}, 1);
  check(fixed_batch({0, 1, 0, 1, 2, -1}, 1), errc::bad_id, {"feature \"best\"", "ids[5] is -1"}, 5);
  check({.ids = {0, 1, 2, 3, 3}, .offsets = {0, 1, 2, 2, 5, 5, 5}}, errc::bad_offsets,
        {"\"history\"", "is 3", "max_length of 2"}, 1);
  check({.ids = {0, 1, 2, 3}, .offsets = {0, 1, 2, 3, 4, 3, 4}}, errc::bad_offsets, {"\"best\"", "offsets[5] is 3"}, 5);
  check(fixed_batch({0, 1, 2, 3}, 1), errc::bad_shape, {"4 bags", "3 features"});
  check(fixed_batch({0, 1, 2}, 1), errc::bad_shape, {"out is 2 by 6"});
  check({.ids = {0}, .offsets = {0, 1, 1, 1, 1, 1, 1}, .weights = {{1}}}, errc::bad_argument, {"\"best\"", "weights"});

  const placed_batch good(fixed_batch({0, 1, 2, 3, 0, 1}, 1));
  const auto overflowed = upload<f32_matrix>({{1, 1, 1, 1, 1, 1}, {1, 1, 1, HUGE_VAL, 1, 1}});
  const auto careful_update = [&] {
    eb::backward_update(be, optimizer, model, good.bags(), overflowed, {.refuse_non_finite = true});
  };
  CHECK(refused(outcome_of(be, careful_update), errc::bad_value, {"feature \"history\"", "row 3"}));
  CHECK(all_near(be, model, start, 0));

  for (const int length : {-1, 5}) {
    const auto lengths = upload({1, 1, length, 1, 1, 1});
    const eb::jagged_lengths bags(good.ids, lengths);
    CHECK(refused(outcome_of(be, [&] { eb::lookup(be, model, bags, wide); }), errc::bad_offsets, {"lengths[2]"}, 2));
  }
  f32_collection other({{"users", 4, 2}, {"items", 5, 2}}, model.schema().features());
  CHECK(refused(outcome_of(be, [&] { eb::backward_update(be, optimizer, other, good.bags(), wide); }), errc::bad_shape,
                {"5 by 2"}));
}

TEST_CASE("one sample of like features gives what a batch would, and the same errors") {
  back_end be;
  const eb::pooling::mean mean;
  f32_collection model({{"users", 8, 2}, {"items", 8, 2}},
                       {{"liked", "items", mean}, {"user", "users", mean}, {"seen", "items", mean}});
  fill(be, model, {numbered_rows(8, 2), numbered_rows(8, 2, 8)});
  auto out = upload<f32_matrix>(grid(1, 6, NAN));
  const auto look_up = [&](const batch& bags) {
    const placed_batch placed(bags);
    return outcome_of(be, [&] { eb::lookup(be, model, placed.bags(), out); });
  };
  const auto gives = [&](const batch& bags, const grid& wanted) {
    return look_up(bags).ok() && near(download(be, out), wanted);
  };
  CHECK(gives({.ids = {0, 7, 3}, .offsets = {0, 2, 3, 3}, .weights = {{3, 1, 2}}}, {{9.75, 9.75, 3, 3, 0, 0}}));
  CHECK(gives({.ids = {5, 1, 2, 4, 6}, .offsets = {1, 2, 3, 4}}, {{9, 9, 2, 2, 12, 12}}));
  CHECK(gives({.ids = {1, 2, 3}, .offsets = {0, 1, 2, 3}, .padding_id = 9}, {{9, 9, 2, 2, 11, 11}}));
  CHECK(gives({.ids = {1, 2, 3}, .offsets = {0, 1, 2, 3}, .padding_id = 2}, {{9, 9, 0, 0, 11, 11}}));
  CHECK(refused(look_up(fixed_batch({0, 8, 0}, 1)), errc::bad_id, {"feature \"user\"", "ids[1] is 8"}, 1));
  CHECK(refused(look_up(fixed_batch({0, 0, -1}, 1)), errc::bad_id, {"feature \"seen\"", "ids[2] is -1"}, 2));
  CHECK(refused(look_up({.ids = {0, 0, 0}, .offsets = {0, 2, 1, 3}}), errc::bad_offsets, {"offsets[2] is 1"}, 2));

  const eb::array_view<const std::int32_t, space> in_out(reinterpret_cast<const std::int32_t*>(out.data()), 3);
  REQUIRE(gives({.ids = {}, .offsets = {0, 0, 0, 0}}, grid(1, 6)));
  CHECK(refused(outcome_of(be, [&] { eb::lookup(be, model, eb::fixed_bags(in_out, 1), out); }), errc::bad_argument,
                {"ids", "overlap"}));
}

TEST_CASE("one sample of unlike features gives the bits of each table's own lookup", "[kernels]") {
  random draw(5);
  std::vector<eb::table_spec> tables;
  std::vector<eb::feature_spec> features;
  for (std::int64_t dim = 1; dim < 150; dim += 1 + draw.below(9)) {
    const pool rule = draw.one_of({pool::sum, pool::sum, pool::mean, pool::sqrtn, pool::min});
    tables.push_back({text(dim), dim % 4 == 0 ? 1500 : 9, dim, eb::uniform{.seed = 1}});
    features.push_back({text(dim), text(dim), eb::pooling::any::named(name(rule))});
  }
  back_end be;
  f32_collection values(tables, features);
  eb::collection<eb::layout::q4, space> codes(tables, features);
  eb::initialize(be, values);
  eb::convert(be, values, codes);
  const auto check = [&](const auto& model) {
    batch sample{.offsets = {0}, .padding_id = draw.one_of({-1, 3})};
    while (sample.size() < count(features))
      sample.offsets.push_back(sample.offsets.back() + draw.one_of({0, 1, 3, 60}));
    sample.ids = draw.ids(sample.offsets.back(), 9);
    placed_batch placed(sample);
    auto out = upload<f32_matrix>(grid(1, model.schema().total_width(), NAN));
    eb::lookup(be, model, placed.bags(), out);
    placed.options.has_spare_room = true;
    auto wanted = upload<f32_matrix>(grid(1, out.cols(), NAN));
    for (std::int64_t f = 0; f < count(features); ++f) {
      const eb::array_view<const std::int32_t, space> offsets(placed.offsets.data() + f, 2);
      const eb::matrix_view<float, space> part(wanted.data() + model.schema().first_column(f), 1, at(tables, f).dim);
      eb::lookup(be, model.table(f), eb::bags<space>(placed.ids, offsets, placed.options), part,
                 at(features, f).pooling);
    }
    REQUIRE(equal(download(be, out), download(be, wanted)));
  };
  for (int round = 0; round < 8; ++round) {
    check(values);
    check(codes);
  }
}

TEST_CASE_METHOD(small_model, "one sample is refused as a batch would be") {
  f32_matrix out(1, 6);
  const auto outcome = [&](const batch& bags, eb::matrix_view<float, space> to) {
    const placed_batch placed(bags);
    return outcome_of(be, [&] { eb::lookup(be, model, placed.bags(), to); });
  };
  batch sound = fixed_batch({0, 1, 2}, 1);
  CHECK(outcome(sound, out).ok());
  CHECK(refused(outcome({.ids = {0, 1, 2, 3}, .offsets = {0, 1, 4, 4}}, out), errc::bad_offsets, {"max_length"}, 0));
  CHECK(refused(outcome({.ids = {0, 1, 2}, .offsets = {-1, 1, 2, 3}}, out), errc::bad_offsets, {"is -1"}, 0));
  CHECK(refused(outcome({.ids = {0, 1, 2}, .offsets = {0, 1, 2, 4}}, out), errc::bad_offsets, {"is 4"}, 3));
  CHECK(refused(outcome(sound, {model.table("items").data(), 1, 6}), errc::bad_argument, {"overlap"}));
  sound.weights = {1, 1, 1};
  CHECK(refused(outcome(sound, out), errc::bad_argument, {"weights"}));
}

TEST_CASE("an unpooled feature's matrix must fit its ids, and in a wide one it needs a max_length") {
  back_end be;
  const f32_collection model({{"items", 4, 2}}, {{"all", "items"}, {"each", "items", eb::pooling::none{}}});
  const placed_batch placed({.ids = {0, 1, 2, 3}, .offsets = {0, 1, 4}});
  f32_matrix wide(1, 4);
  CHECK(refused(outcome_of(be, [&] { eb::lookup(be, model, placed.bags(), wide); }), errc::bad_argument,
                {"\"each\"", "max_length"}));
  for (const std::int64_t rows : {0, 2, 4}) {
    auto outs = upload_each({grid(1, 2), grid(rows, 2)});
    const auto words = {std::string_view("\"each\""), std::string_view("3 ids")};
    CHECK(refused(outcome_of(be, [&] { eb::lookup(be, model, placed.bags(), outs); }), errc::bad_shape, words));
    CHECK(refused(outcome_of(be, [&] { (void)eb::backward(be, model, placed.by_lengths(), outs); }), errc::bad_shape,
                  words));
  }
}

TEST_CASE_METHOD(small_model, "a view serves separate tables in layouts chosen at run time") {
  using any_layout = eb::layout::one_of<eb::layout::f32, eb::layout::q4>;
  const auto packed = upload<std::uint8_t>({0x10, 0, 0x40, 0, 0x3c, 0x32, 0, 0x40, 0, 0x3c});  // 2 q + 1
  const eb::table_view<const eb::layout::q4, space> small(packed.data(), 2, 2);
  const eb::collection_view<const any_layout, space> served(
      {{{"big", 4, 2}, {"small", 2, 2}}, {{"a", "small"}, {"b", "big", eb::pooling::max{}}}},
      {model.table("items"), small});
  const placed_batch placed(fixed_batch({0, 1, 2, 0}, 2));
  eb::matrix<eb::bfloat16, space> out(1, 4);
  eb::lookup(be, served, placed.bags(), out);
  CHECK(equal(download(be, out), {{1 + 5, 3 + 7, 6, 6}}));
}

TEST_CASE("each table has its own initializer, and renorm spares the frozen ones") {
  back_end be;
  f32_collection model({{"a", 2, 4, eb::uniform{3, 3}}, {"b", 1, 4, eb::normal{5, 0}, true}, {"c", 2, 1}},
                       {{"first", "a"}, {"second", "a"}, {"third", "b"}});
  eb::initialize(be, model);
  const placed_batch placed(fixed_batch({1, 1, 0}, 1));
  eb::renorm(be, model, placed.bags(), {.max_norm = 2});
  CHECK(all_near(be, eb::copy_to(be, model), {{{3, 3, 3, 3}, {1, 1, 1, 1}}, grid(1, 4, 5), grid(2, 1)}));
}

TEST_CASE("tables with no seed start differently, and each depends on its name alone") {
  back_end be;
  const auto first_rows = [&](const std::vector<eb::table_spec>& tables) {
    eb::mixed_collection<eb::layout::f32, space> model(tables, {{"a", tables[0].name}, {"b", tables[1].name}});
    eb::initialize(be, model);
    const auto ids = upload<std::int64_t>({1, 1});
    f32_matrix out(1, 2);
    eb::lookup_or_insert(be, model, eb::fixed_bags(ids, 1), out);
    const grid found = download(be, out);
    return std::pair(found(0, 0), found(0, 1));
  };
  const bool is_dynamic = GENERATE(false, true);
  const auto table = [&](const char* name, const eb::initializer& values) {
    eb::table_spec spec = {name, 5, 1, values};
    if (is_dynamic) spec.dynamic = eb::dynamic_options{};
    return spec;
  };
  const auto normal = first_rows({table("users", eb::normal{}), table("items", eb::normal{})});
  CHECK(normal.first != normal.second);
  CHECK(first_rows({table("items", eb::normal{}), table("users", eb::normal{})}).second == normal.first);
  const auto uniform = first_rows({table("users", eb::uniform{}), table("items", eb::uniform{})});
  CHECK(uniform.first != uniform.second);
  const auto seeded = first_rows({table("users", eb::normal{.seed = 0}), table("items", eb::normal{.seed = 0})});
  CHECK(seeded.first == seeded.second);
}

}  // namespace test
