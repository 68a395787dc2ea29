// A feature's own padding id. collection_test.cpp compares random static collections that have some with the reference.
#include <embedbag/io.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/published.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

using eb::errc;
using eb::layout::f32;
using numbers = std::vector<std::int64_t>;
using mixed = eb::mixed_collection<f32, space>;
using paddings = std::array<std::optional<std::int64_t>, 3>;

constexpr paddings unlike = {1, INT64_MIN, std::nullopt};
constexpr paddings alike = {1, 1, 1};

eb::schema padded_schema(const paddings& ids) {
  const eb::dynamic_options counts_misses = {.on_miss = eb::missing_key::default_row};
  return {{{"items", 4, 1}, {"ads", 9, 1, {}, false, {}, counts_misses}},
          {{"history", "items", eb::pooling::mean{}, {}, ids[0]},
           {"ad", "ads", eb::pooling::mean{}, {}, ids[1]},
           {"seen", "items", eb::pooling::mean{}, {}, ids[2]}}};
}

/// Item r is r, and the only key, 2, is 2. Each sample's bags are {1, 3}, {the ads' padding id, 2} and {1, 3}.
struct example {
  back_end be;
  paddings padding;
  std::int64_t samples;
  mixed model{padded_schema(padding)};
  numbers ids = {};
  array<std::int64_t> placed = {};
  f32_matrix out{samples, 3};

  example(const paddings& chosen, std::int64_t sample_count) : padding(chosen), samples(sample_count) {
    for (const numbers& bag : {numbers{1, 3}, numbers{padding[1].value_or(2), 2}, numbers{1, 3}}) {
      for (std::int64_t sample = 0; sample < samples; ++sample) ids.insert(ids.end(), bag.begin(), bag.end());
    }
    placed = upload(ids);
    const auto items = upload(numbers{0, 1, 2, 3});
    const auto key = upload(numbers{2});
    const auto item_rows = upload<f32_matrix>(numbered_rows(4, 1));
    const auto key_row = upload<f32_matrix>(grid(1, 1, 2));
    eb::assign_rows(be, model.static_table("items"), items, item_rows);
    eb::assign_rows(be, model.dynamic_table("ads"), key, key_row);
    finish(be);
  }

  eb::bags<space> jagged(std::optional<std::int64_t> id = {}) const {
    return eb::fixed_bags(placed, 2, {.padding_id = id});
  }

  std::vector<eb::bags<space>> parts(const paddings& given = {}) const {
    std::vector<eb::bags<space>> all;
    for (const std::optional<std::int64_t> id : given) {
      const eb::array_view<const std::int64_t, space> own(placed.data() + count(all) * 2 * samples, 2 * samples);
      all.push_back(eb::fixed_bags(own, 2, {.padding_id = id}));
    }
    return all;
  }

  /// Whether each sample has the means of its bags without their padding.
  verdict has_means(const grid& found) const {
    const grid wanted = {{3, 2, padding[2] ? 3.0 : 2.0}};
    for (std::int64_t sample = 0; sample < samples; ++sample) {
      if (verdict same = equal(found.part(sample, 1), wanted); !same) return same;
    }
    return {};
  }

  verdict looks_up(const mixed& from, const auto& batch) {
    eb::lookup(be, from, batch, out);
    return has_means(download(be, out));
  }
};

}  // namespace

TEST_CASE("a lookup skips each feature's padding id, which the batch may repeat") {
  const paddings chosen = GENERATE(as<paddings>{}, alike, unlike);
  example on(chosen, GENERATE(1, 40));
  CHECK(on.looks_up(on.model, on.jagged()));
  CHECK(on.looks_up(on.model, on.parts()));
  CHECK(on.looks_up(on.model, on.parts(on.padding)));
  if (on.padding == alike) CHECK(on.looks_up(on.model, on.jagged(1)));
  CHECK(on.model.dynamic_table("ads").counters().misses == 0);
}

TEST_CASE("a batch with another padding id than its feature's is refused") {
  const paddings chosen = GENERATE(as<paddings>{}, alike, unlike);
  example on(chosen, GENERATE(1, 40));
  CHECK(refused(eb::try_lookup(on.be, on.model, on.jagged(3), on.out), errc::bad_argument,
                {"\"history\"", "padding_id is 1", "the batch's is 3"}));
  if (chosen == unlike)
    CHECK(refused(eb::try_lookup(on.be, on.model, on.jagged(1), on.out), errc::bad_argument, {"\"ad\""}));
  CHECK(refused(eb::try_lookup(on.be, on.model, on.parts({1, 0, 1}), on.out), errc::bad_argument, {"\"ad\"", "is 0"}));

  const eb::collection<f32, space> fixed({{"items", 4, 3}}, {{"history", "items", {}, {}, 1}});
  const auto batch = eb::fixed_bags(on.placed, 6, {.padding_id = 3});
  CHECK(refused(eb::try_lookup(on.be, fixed, batch, on.out), errc::bad_argument, {"padding_id is 1"}));
}

TEST_CASE("a feature's padding id is not inserted, scored, trained or renormed") {
  example on(GENERATE(as<paddings>{}, alike, unlike), 1);
  const bool reads_one = !on.padding[2];
  eb::lookup_or_insert(on.be, on.model, on.jagged(), on.out);
  CHECK(on.has_means(download(on.be, on.out)));
  CHECK(on.model.dynamic_table("ads").size() == 1);

  const auto twos = upload<f32_matrix>(grid(1, 3, 2));
  array<float> scores(6);
  eb::lookup_dot(on.be, on.model, on.jagged(), twos, scores);
  CHECK(equal(as_row(download(on.be, scores)), {{0, 6, 0, 4, reads_one ? 2.0 : 0.0, 6}}));

  eb::optimizer::sgd sgd(on.model, {.learning_rate = 1});
  eb::routed_batch<space> routed;
  SECTION("fused") { eb::backward_update(on.be, sgd, on.model, on.jagged(), twos); }
  SECTION("from slices") { eb::update(on.be, sgd, on.model, eb::backward(on.be, on.model, on.parts(), twos)); }
  SECTION("routed ahead") {
    eb::route_batch(on.be, on.model, on.jagged(), routed);
    eb::backward_update(on.be, sgd, on.model, routed, twos);
  }
  const auto items = [&] { return as_row(download(on.be, on.model.static_table("items")).values); };
  CHECK(equal(items(), reads_one ? grid{{0, 0, 2, 0}} : grid{{0, 1, 2, -1}}));
  CHECK(equal(download(on.be, eb::export_entries(on.be, on.model.dynamic_table("ads")).rows), grid(1, 1, 0)));
  eb::renorm(on.be, on.model, on.jagged(), {.max_norm = 0});
  CHECK(equal(items(), {{0, reads_one ? 0.0 : 1.0, 2, 0}}));
}

TEST_CASE("a checkpoint keeps the features' padding ids") {
  const scratch_folder folder;
  example on(unlike, 1);
  eb::save_checkpoint(on.be, folder / "saved", on.model);
  const eb::tensor_file file(GENERATE(false, true) ? EMBEDBAG_TEST_DIR "/fixtures/padding_version_1.safetensors"
                                                   : folder / "saved");
  CHECK(eb::read_schema(file) == on.model.schema());
  mixed resumed(eb::read_schema(file));
  eb::load_checkpoint(on.be, file, resumed);
  CHECK(on.looks_up(resumed, on.jagged()));
}

TEST_CASE("a replica skips its trainer's padding ids, and takes no snapshot that has others") {
  const paddings chosen = GENERATE(as<paddings>{}, alike, unlike);
  example on(chosen, GENERATE(1, 40));
  eb::backend::host cpu;
  const file_bytes snapshot = eb::publish_snapshot<f32>(on.be, on.model);
  eb::replica<f32> served(cpu, eb::tensor_file(snapshot));
  eb::matrix<float> out(on.samples, 3);
  eb::lookup(cpu, served, eb::fixed_bags(on.ids, 2), out);
  grid found(on.samples, 3);
  found.values.assign(out.data(), out.data() + found.values.size());
  CHECK(on.has_means(found));

  example unpadded({}, 1);
  const file_bytes other = eb::publish_snapshot<f32>(unpadded.be, unpadded.model);
  CHECK(refused(outcome_of([&] { eb::load_snapshot(cpu, eb::tensor_file(other), served); }), errc::bad_argument,
                {"another schema", "\"history\""}));
}

}  // namespace test
