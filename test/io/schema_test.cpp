// What a checkpoint says of its model, and loading it into another layout.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <cstdint>
#include <string>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

using namespace test;  // NOLINT(google-build-using-namespace)

namespace {

using model_type = eb::mixed_collection<eb::layout::f32>;
using numbers = std::vector<std::int64_t>;

eb::schema mixed_schema() {
  const eb::dynamic_options options = {eb::when_full::evict_least_frequent, eb::missing_key::default_row, 2, 16, 3};
  return {{{.name = "hours", .rows = 3, .dim = 2, .frozen = true},
           {.name = "ads", .rows = 1000, .dim = 2, .initializer = eb::uniform{-0.1, 0.3, 7}, .dynamic = options}},
          {{"hour", "hours"}, {"ad", "ads", eb::pooling::sqrtn{}, 9}}};
}

grid train_on(back_end& be, model_type& model, const numbers& sample) {
  f32_matrix out(1, 4);
  for (int sighting = 0; sighting < 2; ++sighting) eb::lookup_or_insert(be, model, eb::fixed_bags(sample, 1), out);
  return download(be, out);
}

struct no_slope {
  static constexpr eb::combiner combines = eb::combiner::add;
  static double divisor(const eb::bag_totals& bag) { return bag.count + 1; }
};

}  // namespace

TEST_CASE("a mixed collection is made again from its checkpoint alone, and starts new keys alike") {
  back_end be;
  const scratch_folder folder;
  model_type model(mixed_schema());
  const grid known = train_on(be, model, {0, -5});
  eb::save_checkpoint(be, folder / "saved", model);
  const grid later = train_on(be, model, {0, 77});

  const eb::tensor_file file(GENERATE(false, true) ? folder / "saved"
                                                   : EMBEDBAG_TEST_DIR "/fixtures/mixed_version_1.safetensors");
  CHECK(eb::read_schema(file) == mixed_schema());
  model_type resumed(eb::read_schema(file));
  eb::load_checkpoint(be, file, resumed);
  CHECK(resumed.dynamic_table("ads").size() == 1);
  CHECK(equal(train_on(be, resumed, {0, -5}), known));
  CHECK(equal(train_on(be, resumed, {0, 77}), later));
  CHECK(refused(outcome_of([&] { eb::view_collection<eb::layout::f32>(file); }), eb::errc::bad_argument,
                {"ads", "dynamic"}));
}

TEST_CASE("a dynamic table's options that no table can have are refused") {
  const scratch_folder folder;
  std::string bytes = contents_of(EMBEDBAG_TEST_DIR "/fixtures/mixed_version_1.safetensors");
  const std::string field = GENERATE("on_full", "on_miss", "initializer.normal");
  bytes.at(bytes.find(field + "\":\"") + field.size() + 3) = '7';
  const eb::tensor_file file(folder.write("damaged", bytes));
  CHECK(refused(outcome_of([&] { eb::read_schema(file); }), eb::errc::bad_file, {field, "cannot be 7"}));
}

TEST_CASE("a quantised copy follows a trainer's checkpoint and deltas") {
  back_end be;
  const scratch_folder folder;
  model_type model(mixed_schema());
  eb::save_checkpoint(be, folder / "full", model);
  const numbers sample{0, 77};
  const grid trained = train_on(be, model, sample);
  eb::save_delta(be, folder / "delta", model);

  eb::mixed_collection<eb::layout::q8> served(mixed_schema());
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), served, {.convert = true});
  eb::apply_delta(be, eb::tensor_file(folder / "delta"), served, {.convert = true});
  f32_matrix out(1, 4);
  eb::lookup(be, served, eb::fixed_bags(sample, 1), out);
  CHECK(near(download(be, out), trained));
}

TEST_CASE("a load that cannot convert one table changes none") {
  back_end be;
  const scratch_folder folder;
  const eb::schema schema({{"first", 1, 2}, {"second", 1, 2}}, {{"feature", "first"}});
  eb::collection<eb::layout::f32> model(schema);
  model.table("first").row(0)[0] = 3;
  model.table("second").row(0)[0] = HUGE_VALF;
  eb::save_checkpoint(be, folder / "saved", model);

  eb::collection<eb::layout::q8> small(schema);
  const auto load = [&] { eb::load_checkpoint(be, eb::tensor_file(folder / "saved"), small, {.convert = true}); };
  CHECK(refused(outcome_of(load), eb::errc::bad_value, {"saved"}));
  for (const std::uint8_t byte : small.table("first").row(0)) CHECK(byte == 0);
}

TEST_CASE("a user's pooling is not guessed at: a file does not hold it, and a weight gradient needs its slope") {
  back_end be;
  const scratch_folder folder;
  eb::collection<eb::layout::f32> model({{"items", 2, 2}}, {{"history", "items", no_slope{}}});
  eb::save_checkpoint(be, folder / "saved", model);
  const eb::tensor_file file(folder / "saved");
  CHECK(refused(outcome_of([&] { eb::read_schema(file); }), eb::errc::bad_argument, {"history", "your own"}));
  CHECK(eb::view_collection<eb::layout::f32>(file, model.schema().features()).schema() == model.schema());

  const numbers ids{1};
  std::vector<float> d_weights(1);
  const auto differentiate = [&] {
    eb::weight_gradient(be, model, eb::fixed_bags(ids, 1), f32_matrix(1, 2), d_weights);
  };
  CHECK(refused(outcome_of(differentiate), eb::errc::bad_argument, {"divisor_slope"}));
}
