// Each allocation of a call fails in turn: those of the library's allocators, and those of the standard containers.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <memory_resource>
#include <new>
#include <string>
#include <vector>

#include "host/heap.hpp"
#include "support/catch.hpp"
#include "support/counting_resource.hpp"
#include "support/dynamic.hpp"
#include "support/followed.hpp"
#include "support/published.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

// A static and a dynamic table, trained since their last checkpoint, which is the file `last`.
struct trained_model {
  const std::filesystem::path& last;
  eb::mixed_collection<eb::layout::f32> model{
      {{"hours", 24, 2, start_values},
       {"items", 40, 3, start_values, false, {}, {{eb::when_full::evict_least_recent}}}},
      {{"hour", "hours"}, {"item", "items"}}};
  keyed_adagrad adagrad{model, adagrad_settings};
  keys ids = keys(2 * 38);
  f32_matrix out{38, 5};
  back_end be;

  explicit trained_model(const std::filesystem::path& path) : last(path) {
    eb::load_checkpoint(be, eb::tensor_file(last), model, adagrad);
    draw_keys(100, 4);
    insert();
    update();
    draw_keys(1000, 38);
    be = back_end();  // so that its scratch has to grow
  }

  trained_model(const std::filesystem::path& path, std::int64_t first_stacked_row) : last(path) {
    eb::initialize(be, model);
    draw_keys(first_stacked_row, 6);
    insert();
    update();
    eb::save_checkpoint(be, last, model, adagrad);
  }

  void draw_keys(std::int64_t first, std::int64_t distinct) {
    for (std::int64_t i = 0; i < 38; ++i) {
      at(ids, i) = i % 24;
      at(ids, 38 + i) = first + i % distinct;
    }
  }

  void insert() { eb::lookup_or_insert(be, model, eb::fixed_bags(ids, 1), out); }
  void update() { eb::backward_update(be, adagrad, model, eb::fixed_bags(ids, 1), out); }

  verdict equals(const trained_model& other) const {
    back_end reader;
    const auto entries_of = [&](const trained_model& of) {
      return snapshot_of(reader, of.model.dynamic_table(1), of.adagrad, 1);
    };
    if (adagrad.step() != other.adagrad.step()) return {"another step"};
    if (model.dynamic_table(1).counters() != other.model.dynamic_table(1).counters()) return {"other counters"};
    if (!equal(download(reader, model.static_table(0)), download(reader, other.model.static_table(0))) ||
        !equal(download(reader, adagrad.state(0)), download(reader, other.adagrad.state(0)))) {
      return {"other static rows or state"};
    }
    return same(entries_of(*this), entries_of(other));
  }
};

using model_call = std::function<void(trained_model&)>;

// False if the call made too few allocations to meet the failing one.
bool fails_cleanly(std::int64_t failing, trained_model& tried, const model_call& call) {
  heap::failing = heap::allocations + failing;
  eb::errc code = eb::errc::ok;
  try {
    call(tried);
  } catch (const eb::error& error) {
    code = error.code();
  } catch (const std::bad_alloc&) {
    code = eb::errc::out_of_memory;
  }
  const bool met = heap::allocations > heap::failing.exchange(-1);
  REQUIRE(code == (met ? eb::errc::out_of_memory : eb::errc::ok));
  return met;
}

void fail_each_allocation(const model_call& prepare, const model_call& call) {
  const scratch_folder folder;
  const std::filesystem::path last = folder / "last.safetensors";
  const trained_model first(last, 0);
  const std::string saved = contents_of(last);
  trained_model before(last);
  prepare(before);

  std::int64_t failing = 0;
  for (;; ++failing) {
    INFO("allocation " << failing);
    auto tried = std::make_unique<trained_model>(last);
    prepare(*tried);
    if (!fails_cleanly(failing, *tried, call)) break;
    REQUIRE(tried->equals(before));
    REQUIRE((contents_of(last) == saved && folder.file_count() == 1));

    tried.reset();
    const std::int64_t live = heap::live_blocks;
    prepare(*(tried = std::make_unique<trained_model>(last)));
    // A save's count of allocations varies a little, so this one may succeed. It has then replaced the file.
    if (!fails_cleanly(failing, *tried, call)) break;
    tried.reset();
    REQUIRE(heap::live_blocks == live);
    REQUIRE(contents_of(last) == saved);
  }
  CHECK(failing > 5);
}

void as_it_is(trained_model& /*tried*/) {}

}  // namespace

TEST_CASE("an insert that runs out of memory changes nothing and leaks nothing") {
  fail_each_allocation(as_it_is, &trained_model::insert);
}

TEST_CASE("an update that runs out of memory, with state to grow, changes nothing and leaks nothing") {
  fail_each_allocation(&trained_model::insert, &trained_model::update);
}

TEST_CASE("a save or a load that runs out of memory changes neither the file nor the model") {
  fail_each_allocation(as_it_is, [](trained_model& m) { eb::save_checkpoint(m.be, m.last, m.model, m.adagrad); });
  const scratch_folder elsewhere;
  const auto start_another_chain = [&](trained_model& m) {
    eb::save_checkpoint(m.be, elsewhere / "full", m.model, m.adagrad);
    m.insert();
  };
  fail_each_allocation(start_another_chain, [](trained_model& m) { eb::save_delta(m.be, m.last, m.model, m.adagrad); });
  fail_each_allocation(
      as_it_is, [](trained_model& m) { eb::load_checkpoint(m.be, eb::tensor_file(m.last), m.model, m.adagrad); });
}

TEST_CASE("a conversion that runs out of memory changes no table") {
  const scratch_folder folder;
  const std::filesystem::path last = folder / "last.safetensors";
  trained_model source(last, 500);
  source.draw_keys(700, 30);
  source.insert();
  source.update();
  fail_each_allocation(as_it_is, [&](trained_model& m) { eb::convert(m.be, source.model, m.model); });
}

TEST_CASE("a try_ call returns what a failed allocation would throw") {
  const eb::collection<eb::layout::f32> model({{"items", 4, 2}}, {{"item", "items"}});
  const keys ones = {1, 1};
  f32_matrix out(2, 2);
  counting_resource gives_null = {.failing = 0};
  back_end first({.allocator = gives_null});
  CHECK(refused(eb::try_lookup(first, model, eb::jagged_lengths(ones, ones), out), eb::errc::out_of_memory));
  back_end second({.allocator = *std::pmr::null_memory_resource()});
  CHECK(refused(eb::try_lookup(second, model, eb::jagged_lengths(ones, ones), out), eb::errc::out_of_memory));
  CHECK_THROWS_AS(eb::lookup(second, model, eb::jagged_lengths(ones, ones), out), std::bad_alloc);

  const std::filesystem::path path = EMBEDBAG_TEST_DIR "/fixtures/checkpoint_version_1.safetensors";
  eb::tensor_file file;
  heap::failing = heap::allocations + 1;
  const eb::status outcome = file.try_open(path);
  heap::failing = -1;
  CHECK(refused(outcome, eb::errc::out_of_memory));
}

TEST_CASE("training, publishing or applying that runs out of memory leaves no gap between trainer and replica") {
  using eb::layout::f32;
  const scratch_folder folder;
  const std::filesystem::path last = folder / "last.safetensors";
  const trained_model first(last, 0);
  const int failing_step = GENERATE(0, 1, 2);
  std::int64_t failing = 0;
  for (bool met = true; met; ++failing) {
    INFO("step " << failing_step << ", allocation " << failing);
    trained_model tried(last);
    const file_bytes snapshot = eb::publish_snapshot<f32>(tried.be, tried.model);
    eb::replica<f32> served(tried.be, eb::tensor_file(snapshot));
    const grid before = served_rows(served, 0, 1040);
    file_bytes delta;
    const model_call steps[] = {&trained_model::insert,
                                [&](trained_model& m) { delta = eb::publish_delta<f32>(m.be, m.model); },
                                [&](trained_model& m) { eb::apply_delta(m.be, eb::tensor_file(delta), served); }};
    for (int step = 0; step < 3; ++step) {
      if (step == failing_step && !(met = fails_cleanly(failing, tried, steps[step]))) continue;
      REQUIRE(equal(served_rows(served, 0, 1040), before));
      steps[step](tried);
    }
    REQUIRE(equal(served_rows(served, 0, 1040), served_rows(tried.model, 0, 1040)));
  }
  CHECK(failing > 5);
}

TEST_CASE("a publisher or a follower that runs out of memory recovers at its next call") {
  const scratch_folder folder;
  folder_trainer<> own(folder.path(), {.deltas_per_snapshot = 2, .deltas_kept = 0});
  own.step();
  eb::follower<eb::layout::f32> served(own.cpu, folder.path());
  const bool in_follower = GENERATE(false, true);
  for (std::int64_t failing = 0, met = 1; met != 0; failing += 7) {
    INFO("allocation " << failing);
    in_follower ? static_cast<void>(own.step()) : own.train();
    heap::failing = heap::allocations + failing;
    static_cast<void>(eb::detail::outcome_of([&] {
      in_follower ? static_cast<void>(served.catch_up(own.cpu))
                  : static_cast<void>(own.publisher.publish(own.cpu, own.model));
    }));
    met = heap::allocations > heap::failing.exchange(-1) ? 1 : 0;
    REQUIRE(own.step().version > 0);
    own.step(2);
    REQUIRE(served.catch_up(own.cpu).is_current);
    REQUIRE(value_served(served) == own.value);
  }
  CHECK(equal(served_rows(served, 0, 4999), served_rows(own.model, 0, 4999)));
}

}  // namespace test
