// A follower of a folder in which things go wrong.
#include <embedbag/io.hpp>
#include <embedbag/trace.hpp>

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <future>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/followed.hpp"

namespace test {
namespace {

using eb::errc;
using eb::follow_errc;
using eb::layout::f32;
using follower = eb::follower<f32>;
using trainer = folder_trainer<>;
namespace fs = std::filesystem;

/// A follower at version 0, of a trainer that writes a snapshot at every fourth version.
struct scene {
  scratch_folder scratch;
  fs::path folder = scratch / "live";
  back_end cpu;
  trainer own{folder, {.deltas_per_snapshot = 4}};
  follower served = (own.step(), follower(cpu, folder));

  fs::path file(const std::string& name) const { return file_in(folder, name); }
  eb::follow_report poll() { return served.catch_up(cpu); }

  /// The next poll has this problem first, as news, and the one after has it too.
  void check_stuck(std::int64_t value, follow_errc code, const char* words) {
    const eb::follow_report report = poll();
    INFO(report.message);
    REQUIRE(!report.problems.empty());
    CHECK(report.problems[0].code == code);
    CHECK((report.is_news && !report.is_current && report.message.find(words) != std::string::npos));
    const eb::follow_report again = poll();
    CHECK((!again.is_news && again.problems == report.problems));
    CHECK(value_served(served) == value);
  }

  eb::follow_report check_current(std::int64_t value) {
    eb::follow_report report = poll();
    INFO(report.message);
    CHECK((report.is_news && report.is_current && report.version == served.version()));
    CHECK(value_served(served) == value);
    const eb::follow_report idle = poll();
    CHECK((!idle.is_news && idle.is_current && idle.problems.empty()));
    return report;
  }
};

TEST_CASE_METHOD(scene, "a follower that has every delta loads no snapshot") {
  const std::string run = file("1s0").filename().string().substr(4, 10);
  CHECK(served.first_report().message == "serving version 0 of run " + run + "; loaded a snapshot");
  own.step(9);
  const eb::follow_report report = check_current(9);
  CHECK(report.message == "serving version 9 of run " + run + "; applied 9 deltas");
  CHECK((report.deltas_applied == 9 && report.sequence == served.sequence() && !report.loaded_snapshot));
  CHECK(equal(served_rows(served, 0, 9), served_rows(own.model, 0, 9)));
}

TEST_CASE_METHOD(scene, "a follower passes a missing, short or damaged delta once it is repaired or covered") {
  own.step(3);
  const fs::path delta = file("1d2");
  const std::string whole = contents_of(delta);
  const int fault = GENERATE(0, 1, 2, 3, 4, 5);
  if (fault == 0) {
    fs::remove(delta);
    check_stuck(1, follow_errc::missing_delta, "2.delta.safetensors is missing");
  } else {
    const names contents = {"", whole.substr(0, whole.size() - 1), whole.substr(0, whole.size() - 1) + "x",
                            contents_of(file("1d3")),
                            std::string(whole).replace(whole.find("embedbag.checksum\""), 1, "E")};
    const std::array words = {"empty", "shorter", "checksum", "its name", "lost its checksum"};
    overwrite(delta, at(contents, fault - 1));
    check_stuck(1, follow_errc::damaged_file, at(words, fault - 1));
  }
  if (GENERATE(false, true)) {
    overwrite(delta, whole);
    fs::last_write_time(delta, fs::last_write_time(delta) + std::chrono::seconds(2));  // past the clock's resolution
    CHECK(check_current(3).deltas_applied == 2);
  } else {
    own.step(2);
    const eb::follow_report report = check_current(5);
    CHECK((report.loaded_snapshot && !report.new_run && report.deltas_applied == 1));
    CHECK((report.problems.size() == 1 && short_name(report.problems[0].path) == "1d2"));
  }
}

TEST_CASE_METHOD(scene, "a new follower starts from the older snapshot if the newer is damaged") {
  own.step(9);
  damage(file("1s8"));
  served = follower(cpu, folder);
  const eb::follow_report report = served.first_report();
  CHECK((report.is_current && report.deltas_applied == 5 && report.problems.size() == 1));
  CHECK(value_served(served) == 9);

  damage(file("1s4"));
  CHECK(refused(outcome_of([&] { follower(cpu, folder); }), errc::io, {"4.snapshot", "8.snapshot", "checksum"}));
}

TEST_CASE_METHOD(scene, "a follower takes a restarted trainer's snapshot when that is whole") {
  own.step(2);
  trainer next(folder, {}, 100);
  next.step(2);
  const fs::path snapshot = file("2s0");
  const std::string whole = contents_of(snapshot);
  fs::remove(snapshot);
  check_stuck(2, follow_errc::missing_snapshot, "no snapshot of run");
  for (const std::size_t size : {std::size_t{20}, whole.size() - 1}) {
    overwrite(snapshot, whole.substr(0, size));
    check_stuck(2, follow_errc::damaged_file, "shorter");
  }
  CHECK(value_served(follower(cpu, folder)) == 2);
  overwrite(snapshot, whole);
  CHECK(check_current(101).message.ends_with("; loaded the snapshot of a new run; applied 1 delta"));
}

TEST_CASE_METHOD(scene, "a bad file is seldom read again, but a repair that leaves no trace is found") {
  trainer(folder, {}, 100, 200'000).step();
  trainer(folder, {}, 200, 200'000).step();
  const fs::path snapshot = file("2s0");
  damage(snapshot);
  const fs::file_time_type written = fs::last_write_time(snapshot);
  served = follower(cpu, folder);

  eb::trace_recorder recorder;
  eb::backend::host traced({.recorder = recorder});
  for (int round = 0; round < 5; ++round) CHECK(served.catch_up(traced).problems.size() == 1);
  for (const eb::scope_total& scope : recorder.totals()) CHECK(scope.calls < 5);

  damage(snapshot);
  fs::last_write_time(snapshot, written);
  while (!poll().is_current) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  CHECK(value_served(served) == 200);
}

TEST_CASE_METHOD(scene, "a follower refuses another schema, and converts another layout") {
  trainer(folder, {}, 100, 25).step();
  check_stuck(0, follow_errc::other_schema, "table \"hours\"");

  folder_trainer<eb::layout::f16> halves(folder, {}, 200);
  halves.step();
  CHECK(check_current(200).converted);
  halves.step();
  CHECK(check_current(201).message.ends_with("converted the rows to f32"));
  CHECK(refused(outcome_of([&] { eb::follower<eb::layout::q8>(cpu, folder, {.convert = false}); }), errc::io, {"f16"}));
}

TEST_CASE_METHOD(scene, "a follower outlives its folder") {
  trainer(folder, {}, 100).step(2);
  check_current(101);
  fs::remove_all(folder);
  check_stuck(101, follow_errc::missing_folder, "cannot list");
  fs::create_directory(folder);
  check_stuck(101, follow_errc::missing_snapshot, "no files");
  trainer(folder, {}, 200).step();
  const eb::follow_report report = check_current(200);
  CHECK((report.new_run && report.problems.empty()));
}

TEST_CASE_METHOD(scene, "a follower does not go back to an older version or run") {
  own.step(2);
  check_current(2);
  const fs::path last = file("1d2");
  fs::remove(last);
  check_stuck(2, follow_errc::older_folder, "older than version 2");
  fs::copy(file("1s0"), folder / last.filename().string().replace(33, 7, "9.snapshot"));
  CHECK(poll().problems.back().code == follow_errc::damaged_file);
  CHECK(value_served(served) == 2);
  fs::remove(file("1s9"));

  trainer(folder, {}, 100).step();
  check_current(100);
  fs::remove(file("2s0"));
  check_stuck(100, follow_errc::older_folder, "older than version 0");
}

TEST_CASE_METHOD(scene, "a follower returns to an older run that goes on after the newer was removed") {
  own.step(2);
  trainer(folder, {}, 100).step();
  check_current(100);
  fs::remove(file("2s0"));
  check_stuck(100, follow_errc::older_folder, "publish again");
  own.step();
  CHECK(check_current(3).new_run);
}

TEST_CASE_METHOD(scene, "a follower is a replica, which may be written by hand or moved") {
  own.step(2);
  eb::apply_delta(cpu, eb::tensor_file(file("1d1")), served);
  CHECK(check_current(2).deltas_applied == 1);
  trainer other(scratch / "other", {}, 100);
  other.step();
  eb::load_snapshot(cpu, eb::tensor_file(file_in(scratch / "other", "1s0")), served);
  CHECK(check_current(2).new_run);
  {
    const auto pinned = served.pin();
    CHECK(refused(outcome_of([&] { poll(); }), errc::bad_argument, {"catch_up", "pin"}));
  }
  const eb::replica<f32> frozen = std::move(served);
  CHECK(value_served(frozen) == 2);
  CHECK(refused(outcome_of([&] { poll(); }), errc::bad_argument, {"moved"}));
}

TEST_CASE_METHOD(scene, "a follower reports a pin that another thread keeps, and goes on once it ends", "[threads]") {
  const bool restarts = GENERATE(false, true);
  if (restarts) own = trainer(folder, {}, 1);
  own.step(3);
  {
    const auto pinned = served.pin();
    const auto poll_elsewhere = [&] { return std::async(std::launch::async, [&] { return poll(); }).get(); };
    for (const bool is_first : {true, false}) {
      const eb::follow_report report = poll_elsewhere();
      REQUIRE(report.problems.size() == 1);
      CHECK((report.problems[0].code == follow_errc::held_by_pin && !report.is_current && report.is_news == is_first));
      CHECK(value_served(served) == 1);
    }
    const std::array hour = {1};
    eb::matrix<float> out(1, 2);
    eb::lookup<eb::pooling::sum>(cpu, pinned.table("hours"), eb::fixed_bags(hour, 1), out);
    CHECK((out(0, 0) == 0 && pinned.tensor<std::int64_t>("value").values()[0] == 0));
  }
  if (!restarts) eb::apply_delta(cpu, eb::tensor_file(file("1d2")), served);
  CHECK(check_current(3).problems.empty());
  CHECK(equal(served_rows(served, 0, 9), served_rows(own.model, 0, 9)));
}

TEST_CASE_METHOD(scene, "deleting a damaged delta makes the next call publish a snapshot") {
  own.step();
  damage(file("1d1"));
  check_stuck(0, follow_errc::damaged_file, "checksum");
  fs::remove(file("1d1"));
  own.step();
  CHECK(check_current(2).loaded_snapshot);
}

TEST_CASE("a follower waits for its trainer, if asked to", "[threads]") {
  using std::chrono::milliseconds;
  const scratch_folder scratch;
  const fs::path folder = scratch / "live";
  back_end cpu;
  CHECK(refused(outcome_of([&] { follower(cpu, folder); }), errc::io, {"cannot list", "`wait`"}));
  CHECK(
      refused(outcome_of([&] { follower(cpu, scratch.path(), {.wait = milliseconds(30)}); }), errc::io, {"no files"}));
  CHECK(refused(outcome_of([&] { follower(cpu, folder, {.wait = milliseconds(-1)}); }), errc::bad_argument, {"wait"}));
  std::thread late([&] {
    std::this_thread::sleep_for(milliseconds(50));
    trainer(folder, {}, 7).step();
  });
  CHECK(value_served(follower(cpu, folder, {.wait = milliseconds::max()})) == 7);
  late.join();
}

TEST_CASE_METHOD(scene, "tensors match the rows while two threads catch up and the trainer restarts", "[threads]") {
  std::atomic<bool> done = false;
  std::atomic<int> wrong = 0;
  std::atomic<std::int64_t> newest = 0;
  const auto read = [&] {
    for (std::int64_t last = 0; !done; std::this_thread::yield()) {
      const std::int64_t value = value_served(served);
      if (value < std::exchange(last, value) || value < 0) ++wrong;
      newest = value;
    }
  };
  const auto follow = [&] {
    for (back_end own_cpu; !done; std::this_thread::yield()) served.catch_up(own_cpu);
  };
  std::array threads = {std::thread(read), std::thread(read), std::thread(follow), std::thread(follow)};
  for (std::int64_t run = 1; run <= 4; ++run) {
    trainer next(folder, {.deltas_per_snapshot = 3, .deltas_kept = 0}, 100 * run);
    for (int round = 0; round < 4; ++round) {
      next.step(5);
      while (newest != next.value && wrong == 0) std::this_thread::yield();
    }
  }
  done = true;
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
}

TEST_CASE("a run that began in an empty folder is the newest in a copy that has earlier runs") {
  const scratch_folder scratch;
  fs::copy(EMBEDBAG_TEST_DIR "/fixtures/folder_version_1", scratch / "copy");
  back_end cpu;
  follower early(cpu, scratch / "copy");
  trainer(scratch / "live", {}, 200).step();
  fs::copy(scratch / "live", scratch / "copy");
  CHECK(early.catch_up(cpu).new_run);
  CHECK((value_served(early) == 200 && value_served(follower(cpu, scratch / "copy")) == 200));
}

TEST_CASE_METHOD(scene, "a new run comes after one whose trainer's clock was ahead") {
  fs::rename(file("1s0"), folder / file("1s0").filename().string().replace(4, 1, "9"));
  served = follower(cpu, folder);
  trainer(folder, {}, 100).step();
  CHECK(check_current(100).new_run);
}

TEST_CASE("version 1 of the folder's format is read") {
  back_end cpu;
  const eb::follower<eb::layout::q8> served(cpu, EMBEDBAG_TEST_DIR "/fixtures/folder_version_1");
  CHECK(served.first_report().message == "serving version 3 of run 2; loaded a snapshot; applied 1 delta");
  CHECK(value_served(served) == 103);
}

}  // namespace
}  // namespace test
