// What calls ask of CUDA: the manual's table of what waits, and the launches.
#include <embedbag/cuda.hpp>
#include <embedbag/io.hpp>

#include <cstdint>
#include <fstream>
#include <functional>
#include <map>
#include <regex>
#include <string>
#include <vector>

#include "cuda/streams.hpp"
#include "cuda/trainer.hpp"
#include "device_checker/checker.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

using named_calls = std::map<std::string, std::function<void()>>;

/// Of its third run, since the first two may allocate.
checker::call_counts counts_of(const std::function<void()>& call) {
  call();
  call();
  checker::counts() = {};
  call();
  return checker::counts();
}

std::string what_it_waits_for(const checker::call_counts& counted) {
  if (counted.device_waits > 0) return "the whole device";
  return counted.stream_waits > 0 ? "its stream" : "nothing";
}

/// Each call in the table, with the first cell of its row.
std::map<std::string, std::string> manuals_table() {
  std::ifstream manual(EMBEDBAG_TEST_DIR "/../docs/cuda.md");
  const std::regex row(R"(\| (nothing|its stream|the whole device) \|.*)");
  const std::regex name("`(\\w+)");
  std::map<std::string, std::string> table;
  std::smatch cells;
  for (std::string line; std::getline(manual, line);) {
    if (!std::regex_match(line, cells, row)) continue;
    for (std::sregex_iterator call(line.begin(), line.end(), name), end; call != end; ++call)
      table[call->str(1)] = cells[1];
  }
  return table;
}

eb::schema two_tables(bool one_is_dynamic) {
  eb::table_spec second = {"second", 50, 4, eb::normal{}};
  if (one_is_dynamic) second.dynamic = eb::dynamic_options{};
  return {{{"first", 50, 4, eb::normal{}}, second}, {{"first", "first"}, {"second", "second"}}};
}

TEST_CASE("calls wait for what the manual says") {
  const owned_stream stream;
  back_end gpu({.stream = stream.handle});
  eb::backend::host cpu;
  const scratch_folder folder;
  eb::mixed_collection<eb::layout::f32, space> model(two_tables(GENERATE(false, true)));
  eb::optimizer::adam<space> adam(model, {});
  eb::dynamic_table<eb::layout::f32, space> keyed(50, 8);
  f32_table table(50, 8);
  eb::table<eb::layout::f16, space> halves(50, 8);
  const array<std::int64_t> ids = upload<std::int64_t>({1, 2, 2, 7});
  const array<std::int64_t> keys = upload<std::int64_t>({1, 7});
  const eb::bags batch = eb::fixed_bags(ids, 1);
  const eb::bags pairs = eb::fixed_bags(ids, 2);
  f32_matrix out(2, 8);
  array<float> d_weights(4);
  array<std::uint8_t> found(2);
  eb::sorted_batch<space> sorted;
  eb::initialize(gpu, model);
  eb::lookup_or_insert(gpu, model, batch, out);
  auto slices = eb::backward(gpu, model, batch, out);
  const eb::indexed_slices<float, space>& first_slices = slices[0];
  if (GENERATE(false, true)) (void)eb::publish_snapshot<eb::layout::f32>(gpu, model);

  const named_calls calls = {
      {"lookup", [&] { eb::lookup(gpu, model, batch, out); }},
      {"lookup_dot", [&] { eb::lookup_dot(gpu, model, batch, out, d_weights); }},
      {"backward", [&] { eb::backward(gpu, model, batch, out, slices); }},
      {"update", [&] { eb::update(gpu, adam, model, slices); }},
      {"backward_update", [&] { eb::backward_update(gpu, adam, model, batch, out, {.refuse_non_finite = true}); }},
      {"sort_batch", [&] { eb::sort_batch(gpu, model, batch, sorted); }},
      {"weight_gradient", [&] { eb::weight_gradient(gpu, model, batch, out, d_weights); }},
      {"renorm", [&] { eb::renorm(gpu, model, batch, {.max_norm = 1}); }},
      {"convert", [&] { eb::convert(gpu, table, halves); }},
      {"initialize", [&] { eb::initialize(gpu, table, eb::normal{}); }},
      {"set_learning_rate", [&] { adam.set_learning_rate(gpu, 0.5); }},
      {"synchronize", [&] { gpu.synchronize(); }},
      {"skipped_bad_ids", [&] { (void)gpu.skipped_bad_ids(); }},
      {"norm", [&] { (void)eb::norm(gpu, first_slices); }},
      {"lookup_or_insert", [&] { eb::lookup_or_insert<eb::pooling::sum>(gpu, keyed, pairs, out); }},
      {"assign_rows", [&] { eb::assign_rows(gpu, keyed, keys, out); }},
      {"erase_keys", [&] { eb::erase_keys(gpu, keyed, keys); }},
      {"find_rows", [&] { eb::find_rows(gpu, keyed, keys, out, found); }},
      {"copy_to", [&] { (void)eb::copy_to(cpu, out); }},
      {"save_checkpoint", [&] { eb::save_checkpoint(gpu, folder / "saved", model, adam); }},
      {"publish_snapshot", [&] { (void)eb::publish_snapshot<eb::layout::f32>(gpu, model); }},
      {"step", [&] { (void)adam.step(); }},
  };
  const auto table_of_waits = manuals_table();
  CHECK(table_of_waits.size() == calls.size());
  for (const auto& [name, waits_for] : table_of_waits) {
    CAPTURE(name);
    const checker::call_counts counted = counts_of(calls.at(name));
    CHECK(what_it_waits_for(counted) == waits_for);
    CHECK((counted.allocations == 0 || waits_for == "the whole device"));
  }
  gpu.synchronize();
}

TEST_CASE("a lookup is one launch, with small arguments for a few features") {
  back_end gpu;
  const auto lookup_of = [&](std::int64_t features) {
    small_trainer<back_end> training(gpu, features);
    return counts_of(
        [&] { eb::lookup(gpu, training.model, eb::bags<space>(training.ids, training.offsets), training.out); });
  };
  CHECK(lookup_of(2).launches == 1);
  CHECK(lookup_of(2).argument_bytes < 4096);
  CHECK(lookup_of(80).launches == 1);
}

TEST_CASE("a large lookup has a second launch for the features that take wide packs") {
  back_end gpu;
  const eb::collection<eb::layout::q4, space> model({{"wide", 1, 512}, {"narrow", 1, 8}},
                                                    {{"wide", "wide"}, {"narrow", "narrow"}});
  const auto launches_for = [&](std::int64_t samples, std::int64_t length) {
    const array<std::int64_t> ids(2 * samples * length);
    f32_matrix out(samples, model.schema().total_width());
    checker::counts() = {};
    eb::lookup(gpu, model, eb::fixed_bags(ids, length), out);
    gpu.synchronize();
    return checker::counts().launches;
  };
  launches_for(1, 1);
  CHECK(launches_for(1025, 4) == launches_for(1024, 4) + 1);
  CHECK(launches_for(1025, 3) == launches_for(1024, 4));
}

TEST_CASE("a table's step is seven launches, and a collection's ten") {
  back_end gpu;
  f32_table table(1'000'000, 4);
  eb::optimizer::sgd sgd(table, {});
  std::vector<std::int64_t> starts(2049);
  for (std::size_t bag = 0; bag < starts.size(); ++bag) starts[bag] = 20 * static_cast<std::int64_t>(bag);
  const array<std::int64_t> offsets = upload(starts);
  const array<std::int64_t> ids(starts.back());
  const f32_matrix d_out(2048, 4);
  const auto step = [&] { eb::backward_update<eb::pooling::mean>(gpu, sgd, table, eb::bags(ids, offsets), d_out); };
  CHECK(counts_of(step).launches == 7);
  CHECK(sgd.step() == 3);
  small_trainer<back_end> training(gpu, 26);
  CHECK(counts_of([&] { training.step(); }).launches == 1 + 10 + 2);  // with the lookup, and max pooling's winners
}

}  // namespace
}  // namespace test
