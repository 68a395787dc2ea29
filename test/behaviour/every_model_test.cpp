// Every call on every kind of model. Each kind holds the same six rows, and has one feature that reads them.
#include <embedbag/io.hpp>
#ifndef EMBEDBAG_TEST_CUDA
#include <embedbag/sharding.hpp>
#endif

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

using namespace test;  // NOLINT(google-build-using-namespace)

namespace {

using f32 = eb::layout::f32;
using numbers = std::vector<std::int64_t>;

constexpr std::int64_t row_count = 6;

struct lone {
  static constexpr bool is_lone = true;
  static constexpr bool is_sharded = false;
  static eb::pooling::any mean() { return eb::pooling::mean{}; }
  static auto& rows_of(auto& model) { return model; }
  static auto& slices_of(auto& grad) { return grad; }
};

struct table_kind : lone {
  static constexpr bool has_keys = false;
  template <class Layout>
  static auto make(back_end& /*be*/, eb::pooling::any /*rule*/) {
    return eb::table<Layout, space>(row_count, 2);
  }
};

struct dynamic_kind : lone {
  static constexpr bool has_keys = true;
  template <class Layout>
  static auto make(back_end& /*be*/, eb::pooling::any /*rule*/) {
    return eb::dynamic_table<Layout, space>(100, 2);
  }
};

struct with_schema {
  static constexpr bool is_lone = false;
  static constexpr bool is_sharded = false;
  static eb::pooling::of_features<> mean() { return {}; }
  static auto& slices_of(auto& grads) { return grads[1]; }

  static eb::schema schema(eb::pooling::any rule, bool dynamic) {
    eb::table_spec items = {.name = "items", .rows = dynamic ? 100 : row_count, .dim = 2};
    if (dynamic) items.dynamic = eb::dynamic_options{};
    return {{{.name = "unused", .rows = 3, .dim = 5}, items}, {{"history", "items", rule}}};
  }
};

struct collection_kind : with_schema {
  static constexpr bool has_keys = false;
  static auto rows_of(auto& model) { return model.table("items"); }
  template <class Layout>
  static auto make(back_end& /*be*/, eb::pooling::any rule) {
    return eb::collection<Layout, space>(schema(rule, has_keys));
  }
};

struct mixed_kind : with_schema {
  static constexpr bool has_keys = true;
  static auto& rows_of(auto& model) { return model.dynamic_table("items"); }
  template <class Layout>
  static auto make(back_end& /*be*/, eb::pooling::any rule) {
    return eb::mixed_collection<Layout, space>(schema(rule, has_keys));
  }
};

#ifdef EMBEDBAG_TEST_CUDA
#define EVERY_KIND table_kind, dynamic_kind, collection_kind, mixed_kind
#else
#define EVERY_KIND table_kind, dynamic_kind, collection_kind, mixed_kind, sharded_kind

/// The tests in mpi/ have more ranks, and the device.
struct one_rank {
  static int rank() { return 0; }
  static int size() { return 1; }

  template <class T>
  static void all_gather(back_end& /*be*/, eb::array_view<const T> send, eb::array_view<T> receive) {
    std::copy(send.begin(), send.end(), receive.begin());
  }

  template <class T>
  static void all_to_all(back_end& be, eb::array_view<const T> send, std::span<const std::int64_t> /*sent*/,
                         eb::array_view<T> receive, std::span<const std::int64_t> /*received*/) {
    all_gather(be, send, receive);
  }
};

struct sharded_kind : with_schema {
  static constexpr bool is_sharded = true;
  static constexpr bool has_keys = false;
  static auto rows_of(auto& model) { return model.local().static_table("items"); }
  template <class Layout>
  static auto make(back_end& be, eb::pooling::any rule) {
    static one_rank alone;
    return eb::sharded_collection<Layout, one_rank>(be, alone, schema(rule, has_keys),
                                                    eb::plan_shards(schema(rule, has_keys), {.memory = {1 << 20}}));
  }
};
#endif

struct damped_mean {
  double damping = 0;

  static constexpr eb::combiner combines = eb::combiner::add;
  EMBEDBAG_INLINE double divisor(const eb::bag_totals& bag) const { return bag.weights + damping; }
  EMBEDBAG_INLINE static double divisor_slope(const eb::bag_totals& /*bag*/, double /*weight*/) { return 1; }
};

/// Row r is (r, r), and the bags are {1, 3}, {} and {3, 4, 5, 4}.
template <class Kind>
struct example {
  back_end be;
  decltype(Kind::template make<f32>(be, {})) model;
  const array<std::int64_t> all_ids = upload(numbers{0, 1, 2, 3, 4, 5});
  const array<std::int64_t> ids = upload(numbers{1, 3, 3, 4, 5, 4});
  const array<std::int64_t> offsets = upload(numbers{0, 2, 2, 6});
  const eb::bags<space> batch{ids, offsets};
  const f32_matrix d_out = upload<f32_matrix>({{2, 4}, {100, 100}, {4, 8}});
  const grid means = {{2, 2}, {0, 0}, {4, 4}};
  const grid gradient = {{0, 0}, {1, 2}, {0, 0}, {2, 4}, {2, 4}, {1, 2}};
  const grid stepped = {{0, 0}, {0, -1}, {2, 2}, {1, -1}, {2, 0}, {4, 3}};

  explicit example(eb::pooling::any rule = eb::pooling::mean{}) : model(Kind::template make<f32>(be, rule)) {
    eb::assign_rows(be, Kind::rows_of(model), all_ids, upload<f32_matrix>(numbered_rows(row_count, 2)));
    finish(be);
  }

  template <class Layout = f32>
  auto empty() {
    return Kind::template make<Layout>(be, eb::pooling::mean{});
  }

  grid pooled(const auto& from, const eb::bags<space>& bags) {
    f32_matrix out(bags.size(), 2);
    eb::lookup(be, from, bags, out, Kind::mean());
    return download(be, out);
  }

  grid rows() { return pooled(model, eb::fixed_bags(all_ids, 1)); }

  void load(const std::filesystem::path& path, auto& into, auto&&... rest) {
    if constexpr (Kind::is_sharded) {
      eb::load_checkpoint(be, path, into, rest...);
    } else {
      eb::load_checkpoint(be, eb::tensor_file(path), into, rest...);
    }
  }
};

}  // namespace

TEMPLATE_TEST_CASE("every model looks up, and try_lookup returns what lookup throws", "", EVERY_KIND) {
  example<TestType> on;
  static_assert(eb::model_like<decltype(on.model)>);
  CHECK(equal(on.pooled(on.model, on.batch), on.means));

  f32_matrix out(3, 2);
  CHECK(eb::try_lookup(on.be, on.model, on.batch, out, TestType::mean()).ok());
  CHECK(equal(download(on.be, out), on.means));
  f32_matrix narrow(3, 1);
  CHECK(refused(eb::try_lookup(on.be, on.model, on.batch, narrow, TestType::mean()), eb::errc::bad_shape, {"out"}));

  const auto falling = upload(numbers{0, 4, 2, 6});
  eb::status outcome = eb::try_lookup(on.be, on.model, eb::bags<space>(on.ids, falling), out, TestType::mean());
  if (outcome.ok()) outcome = outcome_of(on.be, [] {});  // a device reports it later
  CHECK(refused(outcome, eb::errc::bad_offsets, {"offsets[2]"}, 2));

  if constexpr (!eb::table_like<decltype(on.model)>) {
    f32_matrix inserted(3, 2);
    eb::lookup_or_insert(on.be, on.model, on.batch, inserted, TestType::mean());
    CHECK(equal(download(on.be, inserted), on.means));
  }
}

TEMPLATE_TEST_CASE("every model takes the same step, fused, from slices and sorted ahead", "", EVERY_KIND) {
  example<TestType> on;
  eb::optimizer::sgd sgd(on.model, {.learning_rate = 1});
  SECTION("fused") { eb::backward_update(on.be, sgd, on.model, on.batch, on.d_out, TestType::mean()); }
  SECTION("from slices") {
    auto grad = eb::backward(on.be, on.model, on.batch, on.d_out, TestType::mean());
    eb::backward(on.be, on.model, on.batch, on.d_out, grad, TestType::mean());
    CHECK(download(on.be, TestType::slices_of(grad).ids()) == numbers{1, 3, 4, 5});
    CHECK(equal(download(on.be, TestType::slices_of(grad).values()), {{1, 2}, {2, 4}, {2, 4}, {1, 2}}));
    eb::update(on.be, sgd, on.model, grad);
  }
  SECTION("sorted ahead") {
    eb::sorted_batch<space> sorted;
    eb::sort_batch(on.be, on.model, on.batch, sorted);
    eb::backward_update(on.be, sgd, on.model, on.batch, on.d_out, {.sorted = &sorted}, TestType::mean());
  }
  if constexpr (!TestType::is_lone) {
    SECTION("routed ahead, in place of the batch") {
      eb::routed_batch<space> routed;
      eb::route_batch(on.be, on.model, on.batch, routed);
      eb::backward_update(on.be, sgd, on.model, routed, on.d_out);
    }
  }
  CHECK(equal(on.rows(), on.stepped));
  CHECK(sgd.step() == 1);
}

TEMPLATE_TEST_CASE("every static model has a dense gradient", "", EVERY_KIND) {
  example<TestType> on;
  example<TestType> dense;
  const auto fill = [&] { eb::backward(on.be, on.model, on.batch, on.d_out, dense.model, TestType::mean()); };
  if constexpr (TestType::has_keys) {
    CHECK(refused(outcome_of(on.be, fill), eb::errc::bad_argument, {"no dense gradient"}));
  } else {
    REQUIRE(outcome_of(on.be, fill).ok());
    CHECK(equal(dense.rows(), on.gradient));
    const auto onto_itself = [&] { eb::backward(on.be, on.model, on.batch, on.d_out, on.model, TestType::mean()); };
    CHECK(refused(outcome_of(on.be, onto_itself), eb::errc::bad_argument, {"overlap"}));
  }
}

TEMPLATE_TEST_CASE("no model is written while its rows are read as a gradient", "", EVERY_KIND) {
  example<TestType> on;
  eb::optimizer::sgd sgd(on.model, {.learning_rate = 1});
  float* first_row = nullptr;
  if constexpr (TestType::has_keys) {
    first_row = TestType::rows_of(on.model).default_row().data();
  } else {
    first_row = TestType::rows_of(on.model).data();
  }
  const eb::matrix_view<float, space> inside(first_row, 3, 2);
  const auto step = [&] { eb::backward_update(on.be, sgd, on.model, on.batch, inside, TestType::mean()); };
  CHECK(refused(outcome_of(on.be, step), eb::errc::bad_argument, {"overlap"}));
  CHECK(refused(eb::try_lookup(on.be, on.model, on.batch, inside, TestType::mean()), eb::errc::bad_argument,
                {"overlap"}));
  CHECK(equal(on.rows(), numbered_rows(row_count, 2)));
}

TEMPLATE_TEST_CASE("every model has weight gradients and renorm", "", EVERY_KIND) {
  example<TestType> on;
  array<float> d_weights(6);
  if constexpr (TestType::is_lone) {
    eb::weight_gradient(on.be, on.model, on.batch, on.d_out, d_weights, TestType::mean());
  } else {
    eb::weight_gradient(on.be, on.model, on.batch, on.d_out, d_weights);
  }
  CHECK(near(as_row(download(on.be, d_weights)), {{-3, 3, -3, 0, 3, 0}}));

  eb::renorm(on.be, on.model, on.batch, {.max_norm = 5, .norm_type = 1});
  CHECK(near(on.rows(), {{0, 0}, {1, 1}, {2, 2}, {2.5, 2.5}, {2.5, 2.5}, {2.5, 2.5}}));
}

TEMPLATE_TEST_CASE("every model scores its rows, whatever its pooling and layout", "", EVERY_KIND) {
  example<TestType> on(GENERATE(eb::pooling::any(eb::pooling::mean{}), eb::pooling::any(eb::pooling::max{}),
                                eb::pooling::any(damped_mean{1})));
  array<float> scores(6);
  eb::lookup_dot(on.be, on.model, on.batch, on.d_out, scores);
  CHECK(equal(as_row(download(on.be, scores)), {{6, 18, 36, 48, 60, 48}}));

  auto small = on.template empty<eb::layout::q8>();
  eb::convert(on.be, on.model, small);
  eb::lookup_dot(on.be, small, eb::bags<space>(on.ids, on.offsets, {.padding_id = 4}), on.d_out, scores);
  CHECK(near(as_row(download(on.be, scores)), {{6, 18, 36, 0, 60, 0}}));

  const auto outcome = [&](const eb::bags<space>& batch, const f32_matrix& queries, array<float>& into) {
    return outcome_of(on.be, [&] { eb::lookup_dot(on.be, on.model, batch, queries, into); });
  };
  array<float> too_few(5);
  CHECK(refused(outcome(on.batch, on.d_out, too_few), eb::errc::bad_shape, {"scores has 5"}));
  CHECK(refused(outcome(on.batch, f32_matrix(2, 2), scores), eb::errc::bad_shape, {"queries"}));
  const array<float> weights(6);
  CHECK(refused(outcome({on.ids, on.offsets, {.weights = weights}}, on.d_out, scores), eb::errc::bad_argument,
                {"no weights"}));

  const auto strangers = upload(numbers{1, 3, 3, 4, 99, 4});
  const eb::status found = outcome({strangers, on.offsets}, on.d_out, scores);
  if constexpr (TestType::has_keys) {
    CHECK(equal(as_row(download(on.be, scores)), {{6, 18, 36, 48, 0, 48}}));
  } else {
    CHECK(refused(found, eb::errc::bad_id, {"99"}, 4));
  }
}

TEMPLATE_TEST_CASE("every model converts and copies", "", EVERY_KIND) {
  example<TestType> on;
  auto small = on.template empty<eb::layout::q8>();
  eb::convert(on.be, on.model, small);
  CHECK(near(on.pooled(small, on.batch), on.means));

  const auto copy = eb::copy_to(on.be, on.model);
  eb::renorm(on.be, on.model, on.batch, {.max_norm = 0});
  CHECK(equal(on.pooled(copy, on.batch), on.means));
  CHECK(refused(eb::try_convert(on.be, on.model, on.model), eb::errc::bad_argument, {"overlap"}));
}

TEMPLATE_TEST_CASE("every model resumes from a checkpoint, and converts one only if asked", "", EVERY_KIND) {
  const scratch_folder folder;
  example<TestType> on;
  eb::optimizer::sgd sgd(on.model, {.learning_rate = 1});
  eb::save_checkpoint(on.be, folder / "saved", on.model, sgd);

  auto resumed = on.empty();
  eb::optimizer::sgd resumed_sgd(resumed, {});
  on.load(folder / "saved", resumed, resumed_sgd);
  eb::backward_update(on.be, resumed_sgd, resumed, on.batch, on.d_out, TestType::mean());
  CHECK(equal(on.pooled(resumed, eb::fixed_bags(on.all_ids, 1)), on.stepped));

  auto halves = on.template empty<eb::layout::f16>();
  CHECK(refused(outcome_of(on.be, [&] { on.load(folder / "saved", halves); }), eb::errc::bad_argument, {"f32", "f16"}));
  on.load(folder / "saved", halves, eb::load_options{.convert = true});
  CHECK(equal(on.pooled(halves, on.batch), on.means));
}

TEMPLATE_TEST_CASE("every model takes a user's own pooling", "", EVERY_KIND) {
  const damped_mean damped = {.damping = 4};
  example<TestType> on(damped);
  const auto rule = [&] {
    if constexpr (TestType::is_lone) {
      return damped;
    } else {
      return eb::pooling::of_features<damped_mean>{};
    }
  }();
  f32_matrix out(3, 2);
  eb::lookup(on.be, on.model, on.batch, out, rule);
  CHECK(near(download(on.be, out), {{4.0 / 6, 4.0 / 6}, {0, 0}, {2, 2}}));

  auto grad = eb::backward(on.be, on.model, on.batch, on.d_out, rule);
  CHECK(near(download(on.be, TestType::slices_of(grad).values()),
             {{1.0 / 3, 2.0 / 3}, {5.0 / 6, 5.0 / 3}, {1, 2}, {0.5, 1}}));

  if constexpr (!TestType::is_lone) {
    array<float> d_weights(6);
    eb::weight_gradient<eb::pooling::of_features<damped_mean>>(on.be, on.model, on.batch, on.d_out, d_weights);
    CHECK(near(as_row(download(on.be, d_weights)), {{1.0 / 3, 7.0 / 3, 1.5, 3, 4.5, 3}}));

    // Only the host can do without the type.
    f32_matrix unlisted(3, 2);
    const eb::status outcome = eb::try_lookup(on.be, on.model, on.batch, unlisted);
    if constexpr (std::same_as<space, eb::memory::host>) {
      CHECK(equal(download(on.be, unlisted), download(on.be, out)));
    } else {
      CHECK(refused(outcome, eb::errc::bad_argument, {"history", "of_features"}));
    }
  }
}

TEST_CASE("a table's dense gradient may be a matrix") {
  example<table_kind> on;
  auto dense = upload<f32_matrix>(grid(row_count, 2, 7));
  eb::backward(on.be, on.model, on.batch, on.d_out, dense, table_kind::mean());
  CHECK(equal(download(on.be, dense), on.gradient));
}

TEST_CASE("a converted dynamic table has the keys, usage and default row of the first, and no others") {
  example<dynamic_kind> on;
  f32_matrix out(3, 2);
  eb::lookup_or_insert(on.be, on.model, on.batch, out, dynamic_kind::mean());
  eb::convert(on.be, upload<f32_table>({{7, 7}}), on.model.default_row());

  eb::dynamic_table<eb::layout::q8, space> small(row_count, 2, {}, {.on_miss = eb::missing_key::default_row});
  const auto stranger = upload(numbers{-9});
  eb::assign_rows(on.be, small, stranger, upload<f32_matrix>({{1, 1}}));
  eb::convert(on.be, on.model, small);
  const auto entries = eb::export_entries(on.be, small);
  CHECK(download(on.be, entries.keys) == numbers{0, 1, 2, 3, 4, 5});
  CHECK(download(on.be, entries.uses) == numbers{1, 2, 1, 2, 2, 2});
  CHECK(download(on.be, entries.last_used) == numbers{1, 2, 1, 2, 2, 2});
  CHECK(small.clock() == 2);
  CHECK(near(on.pooled(small, eb::fixed_bags(stranger, 1)), {{7, 7}}));

  eb::dynamic_table<eb::layout::q8, space> too_small(5, 2);
  CHECK(refused(eb::try_convert(on.be, on.model, too_small), eb::errc::too_large, {"6 keys", "5"}));
  f32_table fixed(row_count, 2);
  CHECK(refused(eb::try_convert(on.be, on.model, fixed), eb::errc::bad_shape, {"dynamic"}));
  eb::assign_rows(on.be, on.model, upload(numbers{4}), upload<f32_matrix>({{1, HUGE_VAL}}));
  CHECK(refused(outcome_of(on.be, [&] { eb::convert(on.be, on.model, small); }), eb::errc::bad_value, {"key 4"}));
}

TEMPLATE_TEST_CASE("a model that has been moved from is refused in words, by every call", "", EVERY_KIND) {
  example<TestType> on;
  const scratch_folder folder;
  auto other = on.empty();
  eb::optimizer::sgd sgd(on.model, {});
  eb::save_checkpoint(on.be, folder / "model", on.model);
  f32_matrix out(3, 2);
  const auto rule = TestType::mean();
  const std::function<void()> calls[] = {[&] { eb::lookup(on.be, on.model, on.batch, out, rule); },
                                         [&] { (void)eb::backward(on.be, on.model, on.batch, on.d_out, rule); },
                                         [&] { eb::backward_update(on.be, sgd, on.model, on.batch, on.d_out, rule); },
                                         [&] { eb::renorm(on.be, on.model, on.batch, {}); },
                                         [&] { eb::convert(on.be, on.model, other); },
                                         [&] { eb::convert(on.be, other, on.model); },
                                         [&] { (void)eb::copy_to(on.be, on.model); },
                                         [&] { eb::save_checkpoint(on.be, folder / "model", on.model); },
                                         [&] { on.load(folder / "model", on.model); }};
  auto taken = std::move(on.model);
  for (const auto& call : calls) CHECK(refused(outcome_of(on.be, call), eb::errc::bad_argument, {"moved from"}));
  on.model = std::move(taken);
  CHECK(equal(on.pooled(on.model, on.batch), on.means));

  // Moved into itself, it is either whole or empty.
  auto& itself = on.model;
  on.model = std::move(itself);
  const eb::status outcome = eb::try_lookup(on.be, on.model, on.batch, out, rule);
  CHECK((outcome.ok() ? equal(download(on.be, out), on.means)
                      : refused(outcome, eb::errc::bad_argument, {"moved from"})));
  for (const auto& call : calls) CHECK(outcome_of(on.be, call).ok() == outcome.ok());
}

TEST_CASE("the other owners are empty once they have been moved from") {
  example<table_kind> on;
  const auto rule = table_kind::mean();
  const auto emptied = [](auto& owner) { const auto taken = std::move(owner); };
  eb::sorted_batch<space> sorted;
  eb::sort_batch(on.be, on.model, on.batch, sorted);
  auto grad = eb::backward(on.be, on.model, on.batch, on.d_out, rule);
  eb::optimizer::sgd sgd(on.model, {});
  f32_matrix out(3, 2);
  finish(on.be);

  emptied(sorted);
  CHECK(refused(
      outcome_of(on.be, [&] { eb::backward(on.be, on.model, on.batch, on.d_out, grad, {.sorted = &sorted}, rule); }),
      eb::errc::bad_argument, {"empty"}));
  emptied(grad);
  CHECK((grad.size() == 0 && grad.view().ids.empty()));
  CHECK(refused(outcome_of(on.be, [&] { eb::update(on.be, sgd, on.model, grad); }), eb::errc::bad_shape));
  eb::backward(on.be, on.model, on.batch, on.d_out, grad, rule);
  emptied(sgd);
  CHECK(refused(outcome_of(on.be, [&] { eb::update(on.be, sgd, on.model, grad); }), eb::errc::bad_argument,
                {"moved from"}));
  emptied(out);
  CHECK(refused(eb::try_lookup(on.be, on.model, on.batch, out, rule), eb::errc::bad_shape, {"0 by 0"}));
  emptied(on.model);
  CHECK(on.model.rows() == 0);

  example<dynamic_kind> keyed;
  emptied(keyed.model);
  CHECK((keyed.model.size() == 0 && keyed.model.counters().misses == 0));
  CHECK(refused(outcome_of(on.be, [&] { keyed.model.reserve(on.be, 5); }), eb::errc::bad_argument, {"moved from"}));
  CHECK(refused(outcome_of(on.be, [&] { eb::erase_keys(on.be, keyed.model, on.ids); }), eb::errc::bad_argument,
                {"moved from"}));
  CHECK(refused(outcome_of(on.be, [&] { (void)eb::export_entries(on.be, keyed.model); }), eb::errc::bad_argument,
                {"moved from"}));
}
