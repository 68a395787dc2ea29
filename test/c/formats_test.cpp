// The C interface serves the tables that other programs publish, and scores by cosine, as C++ does.
#include "calls.hpp"

namespace test::c {
namespace {

const char* const gguf = EMBEDBAG_TEST_DIR "/golden/blocks.gguf";
const id_list ids = {1, 0, 1, 1};

void check_close(const floats& found, const floats& wanted) {
  CHECK_THAT(found, Catch::Matchers::Approx(wanted).epsilon(1e-4F).margin(1e-4F));
}

/// Compares each kind of request with C++'s on the table's values.
void check_serves(const caller& call, const model& served, const char* name, const eb::table<f32>& values) {
  const std::int64_t dim = values.dim();
  const embedbag_batch batch = fixed(ids, 2);
  const auto bags = eb::fixed_bags(ids, 2);
  const floats sums = expected(values, bags, 2, dim, eb::pooling::sum{});
  check_close(call.lookup(served, name, batch, 2), sums);
  check_close(call.lookup(served, name, fixed(ids, 4), 1, EMBEDBAG_MAX),
              expected(values, eb::fixed_bags(ids, 4), 1, dim, eb::pooling::max{}));

  eb::backend::host cpu;
  const std::int64_t table = call.get(embedbag_find_table, served, name);
  const eb::matrix_view<const float> queries(sums.data(), 2, dim);
  for (const bool cosine : {false, true}) {
    floats found = room(4);
    floats wanted = room(4);
    embedbag_dot_options scoring = {};
    scoring.cosine = cosine;
    call.ok(
        embedbag_lookup_dot_table(call, served.get(), table, &batch, sums.data(), 2 * dim, &scoring, found.data(), 4));
    eb::lookup_dot(cpu, values, bags, queries, wanted, {.cosine = cosine});
    check_close(found, wanted);

    id_list best(4);
    id_list wanted_best(4);
    embedbag_top_k_options ranking = {};
    ranking.cosine = cosine;
    call.ok(
        embedbag_top_k(call, served.get(), table, sums.data(), 2 * dim, 2, &ranking, best.data(), 4, found.data(), 4));
    eb::top_k(cpu, queries, values, wanted_best, eb::matrix_view<float>(wanted.data(), 2, 2), {.cosine = cosine});
    CHECK(best == wanted_best);
    check_close(found, wanted);
  }
}

TEST_CASE("GGUF's tables are served in place, or converted") {
  const std::string name = GENERATE("Q8_0", "Q4_0", "IQ4_NL", "Q4_K", "Q6_K");
  const eb::table<f32> values = eb::tensor_file(gguf).load<f32>(name + ".values");
  const caller call;
  embedbag_open_options options = {};
  options.random_access = GENERATE(0, 1);
  options.convert_to = GENERATE(static_cast<const char*>(nullptr), "f32");
  const model served = call.open(gguf, options);
  CHECK(call.table(served, name.c_str()).layout == (options.convert_to != nullptr ? "f32" : name));
  check_serves(call, served, name.c_str(), values);

  std::int64_t table = 0;
  CHECK(call.refused(embedbag_find_table(call, served.get(), "Q5_K", &table), EMBEDBAG_BAD_ARGUMENT, "type Q5_K"));
  options.convert_to = name.c_str();
  CHECK(call.cannot_open(gguf, options, EMBEDBAG_BAD_ARGUMENT, "only read"));
}

TEST_CASE("scaled parts are one table, and their scales are never ignored") {
  const scratch_folder folder;
  const std::vector<std::int8_t> first = {1, -2, 3};
  const std::vector<std::int8_t> second = {4, 5, -6};
  const floats half = {0.5F};
  const floats twice = {2};
  const floats unequal = {1, 2};
  eb::save(folder / "file", {{"shard_0.weight", first, {1, 3}},
                             {"shard_0.weight_scale", half, {1}},
                             {"shard_1.weight", second, {1, 3}},
                             {"shard_1.weight_scale", twice, {1}},
                             {"unclear", first, {1, 3}},
                             {"unclear_scale", unequal, {1, 2}}});
  const caller call;
  const model all = call.open(folder / "file");
  CHECK(call.describe(all).table_count == 2);
  std::int64_t table = 0;
  embedbag_tensor_info tensor = {};
  const char* const stack = "shard_*.weight";
  CHECK(call.refused(embedbag_find_table(call, all.get(), "unclear", &table), EMBEDBAG_BAD_ARGUMENT, "unclear_scale"));
  CHECK(call.refused(embedbag_find_table(call, all.get(), stack, &table), EMBEDBAG_BAD_ARGUMENT, "`tables`"));
  CHECK(call.refused(embedbag_find_tensor(call, all.get(), "unclear", &tensor), EMBEDBAG_BAD_ARGUMENT, "scales"));

  embedbag_open_options plain = {};
  plain.skip_scales = 1;
  CHECK(call.lookup(call.open(folder / "file", plain), "unclear", fixed(id_list{0}, 1), 1) == floats{1, -2, 3});

  embedbag_open_options options = {};
  options.tables = &stack;
  options.table_count = 1;
  options.random_access = GENERATE(0, 1);
  const model served = call.open(folder / "file", options);
  CHECK(call.table(served, stack).layout == std::string("scaled_int8"));
  CHECK(call.lookup(served, stack, fixed(ids, 2), 2) == floats{8.5F, 9, -10.5F, 16, 20, -24});
  check_serves(call, served, stack, eb::tensor_file(folder / "file").load<f32>(stack));

  const char* const none = nullptr;
  options.tables = &none;
  CHECK(call.cannot_open(folder / "file", options, EMBEDBAG_BAD_ARGUMENT, "null"));
}

TEST_CASE("a live model scores by cosine") {
  const caller call;
  const model served = call.open(EMBEDBAG_TEST_DIR "/fixtures/snapshot_version_1.safetensors");
  const id_list sample(static_cast<std::size_t>(call.describe(served).feature_count), 1);
  const embedbag_batch batch = fixed(sample, 1);
  const floats rows = call.lookup(served, batch, 1);
  floats scores = room(std::ssize(sample));
  embedbag_dot_options options = {};
  options.cosine = 1;
  call.ok(embedbag_lookup_dot(call, served.get(), &batch, rows.data(), std::ssize(rows), &options, scores.data(),
                              std::ssize(scores)));
  check_close({scores[0]}, {1});
}

}  // namespace
}  // namespace test::c
