// The files that a publisher writes, keeps and deletes.
#include <embedbag/io.hpp>

#include <array>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <utility>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/followed.hpp"

namespace test {
namespace {

using eb::errc;
using eb::layout::f32;
using trainer = folder_trainer<>;
namespace fs = std::filesystem;

std::int64_t value_in(const fs::path& folder) {
  back_end cpu;
  return value_served(eb::follower<f32>(cpu, folder));
}

TEST_CASE("a publisher keeps two snapshots, the deltas after the first, and the latest deltas") {
  const scratch_folder scratch;
  const fs::path folder = scratch / "a" / "b";
  trainer own(folder, {.deltas_per_snapshot = 3, .deltas_kept = 5});
  const eb::publication first = own.step();
  CHECK((first.is_snapshot && first.version == 0));
  CHECK(own.step(2) == eb::publication{false, first.sequence, 2});
  CHECK(own.step() == eb::publication{true, first.sequence, 3});
  CHECK(listing(folder) == names{"1s0", "1d1", "1d2", "1d3", "1s3"});
  own.step(3);
  CHECK(listing(folder) == names{"1d2", "1d3", "1s3", "1d4", "1d5", "1d6", "1s6"});
  own.step(2);
  CHECK(listing(folder) == names{"1s3", "1d4", "1d5", "1d6", "1s6", "1d7", "1d8"});
}

TEST_CASE("a new run deletes the last one's files late, and no file of another name") {
  const scratch_folder folder;
  trainer(folder.path(), {.deltas_per_snapshot = 2}).step(4);
  const std::string name = file_in(folder.path(), "1s0").filename().string();
  const names others = {"-",       "checkpoint.safetensors", "run-", "run-1-0-0.delta.safetensors", name + ".old",
                        "x" + name};
  for (const std::string& other : others) folder.write(other, "mine");
  const auto published = [&] { return folder.file_count() - std::ssize(others); };

  trainer next(folder.path(), {.deltas_per_snapshot = 2});
  next.step();
  CHECK(published() == 3);  // its snapshot, and the old run's last snapshot and delta
  next.step(2);
  CHECK(published() == 4);
  for (const std::string& other : others) {
    CHECK(contents_of(folder / other) == "mine");
    fs::remove(folder / other);
  }
  CHECK(listing(folder.path()) == names{"1s0", "1d1", "1d2", "1s2"});
}

TEST_CASE("a late follower has the tensors and metadata of an early one") {
  const scratch_folder folder;
  trainer own(folder.path(), {.deltas_per_snapshot = 2, .deltas_kept = 0});
  std::array bias = {1.0F, 2.0F};
  own.publisher.publish(own.cpu, own.model, {.tensors = {{"bias", bias, {2}}}, .metadata = {{"a", "1"}, {"b", "1"}}});
  bias[1] = 0;
  eb::follower<f32> early(own.cpu, folder.path());
  own.publisher.publish(own.cpu, own.model, {.metadata = {{"b", "2"}}});
  for (int step = 0; step < 5; ++step) {
    own.step();
    CHECK(!early.catch_up(own.cpu).loaded_snapshot);
  }
  const eb::tensor_file delta(file_in(folder.path(), "1d6"));
  CHECK((!delta.find("bias") && !delta.metadata().contains("b")));

  eb::follower<f32> late(own.cpu, folder.path());
  for (const eb::follower<f32>* served : {&early, &late}) {
    CHECK(value_served(*served) == 4);
    const auto pinned = served->pin();
    CHECK(pinned.tensor<float>("bias").values()[1] == 2);
    CHECK((pinned.metadata().at("a") == "1" && pinned.metadata().at("b") == "2"));
  }
}

TEST_CASE("no published tensor is taken for another's scales") {
  const scratch_folder folder;
  trainer own(folder.path());
  const std::array<std::int8_t, 2> codes = {1, 2};
  const std::array other = {3.0F};
  own.publisher.publish(own.cpu, own.model, {.tensors = {{"w", codes, {2, 1}}, {"w_scale", other, {}}}});
  const eb::tensor_file snapshot(file_in(folder.path(), "1s0"));
  CHECK(snapshot.find("w")->scale.empty());
}

TEST_CASE("the call after a failed one publishes its rows and tensors, unless they were refused") {
  const scratch_folder folder;
  folder_trainer<eb::layout::q8> own(folder.path());
  own.step();
  eb::follower<eb::layout::q8> served(own.cpu, folder.path());
  const std::array bias = {3};
  const auto publish = [&](const eb::publish_options& options) {
    return outcome_of([&] { own.publisher.publish(own.cpu, own.model, options); });
  };
  CHECK(refused(publish({.tensors = {{"embedbag.x", bias, {}}}}), errc::bad_argument, {"embedbag."}));
  CHECK(refused(publish({.tensors = {{"ads", bias, {}}}}), errc::bad_argument, {"table"}));
  CHECK(refused(publish({.tensors = {{"x", bias, {}}, {"x", bias, {}}}}), errc::bad_argument, {"two"}));
  CHECK(refused(publish({.metadata = {{"x", "\xff"}}}), errc::bad_argument, {"UTF-8"}));

  own.model.static_table(0).row(1)[0] = std::numeric_limits<float>::infinity();
  CHECK(refused(publish({.tensors = {{"bias", bias, {}}}}), errc::bad_value, {"row 1"}));
  CHECK(listing(folder.path()) == names{"1s0"});
  own.step();
  CHECK(served.catch_up(own.cpu).deltas_applied == 1);
  CHECK(value_served(served) == 1);
  const auto pinned = served.pin();
  CHECK((pinned.tensors().size() == 2 && pinned.tensor<int>("bias").values()[0] == 3));
}

TEST_CASE("a publisher makes up for lost files with a snapshot") {
  const scratch_folder scratch;
  const fs::path folder = scratch / "live";
  trainer own(folder);
  own.step(3);
  const std::string lost = GENERATE("1s0", "1d1", "1d2", "");
  fs::remove_all(lost.empty() ? folder : file_in(folder, lost));
  CHECK(own.step().is_snapshot);
  CHECK(!own.step().is_snapshot);
  CHECK(value_in(folder) == 4);
}

TEST_CASE("a model that is not as the publisher left it starts a new run and sequence") {
  const scratch_folder folder;
  trainer own(folder.path());
  own.step(2);
  eb::follower<f32> served(own.cpu, folder.path());
  static_cast<void>(eb::publish_snapshot<eb::layout::f16>(own.cpu, own.model));
  CHECK(!own.step().is_snapshot);

  own.train();
  SECTION("a delta by hand") { static_cast<void>(eb::publish_delta<eb::layout::f16>(own.cpu, own.model)); }
  SECTION("a copy") { own.model = eb::copy_to(own.cpu, own.model); }
  SECTION("another publisher") { own.publisher = eb::publisher<f32>(folder.path()); }
  SECTION("a delta that a failed call left") {
    std::string name = file_in(folder.path(), "1d2").filename().string();
    folder.write(name.replace(33, 1, "3"), "");
  }
  const eb::publication first = own.step();
  CHECK((first.is_snapshot && first.version == 0 && first.sequence != served.sequence()));
  static_cast<void>(eb::publish_snapshot<eb::layout::f16>(own.cpu, own.model));
  CHECK(!own.step().is_snapshot);
  CHECK(served.catch_up(own.cpu).new_run);
  CHECK(equal(served_rows(served, 0, 9), served_rows(own.model, 0, 9)));
}

TEST_CASE("a stale trainer is refused, and changes nothing") {
  const scratch_folder scratch;
  const fs::path folder = scratch / "live";
  trainer(folder).step();
  trainer stale(folder);
  stale.step(2);
  if (GENERATE(false, true)) fs::remove_all(folder);
  trainer next(folder, {}, 100);
  next.step();
  const names before = listing(folder);
  CHECK(refused(outcome_of([&] { stale.step(); }), errc::bad_argument, {"taken over"}));
  stale.model = eb::copy_to(stale.cpu, stale.model);
  CHECK(refused(outcome_of([&] { stale.step(); }), errc::bad_argument, {"taken over"}));
  CHECK(listing(folder) == before);
  next.step();
  CHECK(value_in(folder) == 101);
}

TEST_CASE("a publisher checks its arguments, and says if it was moved from") {
  const scratch_folder folder;
  CHECK(refused(outcome_of([] { trainer(""); }), errc::bad_argument, {"empty"}));
  CHECK(refused(outcome_of([] { trainer("a", {.deltas_per_snapshot = 0}); }), errc::bad_argument, {"at least 1"}));
  CHECK(refused(outcome_of([] { trainer("a", {.deltas_kept = -1}); }), errc::bad_argument, {"deltas_kept"}));
  CHECK(refused(outcome_of([&] { trainer(folder.write("file", "")).step(); }), errc::io, {"make the folder"}));

  trainer own(folder.path());
  own.step();
  eb::publisher<f32> moved = std::move(own.publisher);
  CHECK(refused(outcome_of([&] { own.step(); }), errc::bad_argument, {"moved"}));
  CHECK(moved.publish(own.cpu, own.model).version == 1);
}

}  // namespace
}  // namespace test
