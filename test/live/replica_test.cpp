// A replica beside its writer, and the files that it refuses.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <numeric>
#include <thread>
#include <utility>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/published.hpp"
#include "support/random.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

using eb::errc;
using eb::layout::f16;
using eb::layout::f32;
using keys = std::vector<std::int64_t>;
using replica = eb::replica<f32>;

struct source {
  back_end cpu;
  eb::mixed_collection<f32> model{
      {{"hours", 50, 2}, {"ads", 5000, 3, {}, false, {}, {{.on_miss = eb::missing_key::default_row}}}},
      {{"hour", "hours"}, {"ad", "ads", eb::pooling::mean{}}}};

  void write_hours(const keys& ids, double value) {
    eb::assign_rows(cpu, model.static_table(0), ids, filled(ids, 2, value));
  }
  void write_ads(const keys& ids, double value) {
    eb::assign_rows(cpu, model.dynamic_table(1), ids, filled(ids, 3, value));
  }
  void write_default(float value) { std::ranges::fill(model.dynamic_table(1).default_row().row(0), value); }
  void erase(const keys& ids) { eb::erase_keys(cpu, model.dynamic_table(1), ids); }
  file_bytes snapshot() { return eb::publish_snapshot<f32>(cpu, model); }
  file_bytes delta() { return eb::publish_delta<f32>(cpu, model); }

  replica serve() {
    const file_bytes whole = snapshot();
    return {cpu, eb::tensor_file(whole)};
  }

  static f32_matrix filled(const keys& ids, std::int64_t dim, double value) {
    return upload<f32_matrix>(grid(count(ids), dim, value));
  }
};

eb::status try_apply(const file_bytes& delta, replica& served, const eb::load_options& options = {}) {
  back_end cpu;
  return test::outcome_of([&] { eb::apply_delta(cpu, eb::tensor_file(delta), served, options); });
}

keys run_of(std::int64_t first, std::int64_t size) {
  keys ids(static_cast<std::size_t>(size));
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

/// What every kind of call gives on a model and its two tables, as one row.
template <class Model, class Hours, class Ads>
grid every_call(const Model& model, const Hours& hours, const Ads& ads) {
  back_end cpu;
  std::vector<double> all = served_rows(model, -1, 60).values;
  const auto add = [&](const auto& values) { all.insert(all.end(), values.begin(), values.end()); };
  const keys sample = {3, 4, -1, 1, 2, 9};
  f32_matrix out(1, 5);
  eb::lookup(cpu, model, eb::fixed_bags(sample, 3, {.padding_id = -1}), out);
  add(out.row(0));
  const keys bad = {50, 1};
  add(std::string(eb::try_lookup(cpu, model, eb::fixed_bags(bad, 1), out).message()));

  f32_matrix narrow(1, 2);
  eb::lookup<eb::pooling::max>(cpu, hours, eb::fixed_bags(sample, 6, {.on_bad_id = eb::bad_id::skip}), narrow);
  add(narrow.row(0));
  add(std::string(eb::try_lookup<eb::pooling::sum>(cpu, hours, eb::fixed_bags(bad, 2), narrow).message()));
  f32_matrix rows(6, 3);
  std::vector<std::uint8_t> found(6);
  eb::find_rows(cpu, ads, sample, rows, found);
  add(found);
  add(download(cpu, rows).values);

  const auto add_best = [&](const auto& table, std::int64_t dim, const eb::top_k_options& options) {
    keys best(60);
    f32_matrix scores(1, 60);
    eb::top_k(cpu, upload<f32_matrix>(grid(1, dim, 1)), table, best, scores, options);
    add(best);
  };
  const keys candidates = {1, 2, 3, 9};
  for (const eb::top_k_options& options : {eb::top_k_options{}, eb::top_k_options{.candidates = candidates}}) {
    add_best(hours, 2, options);
    add_best(ads, 3, options);
  }
  return as_row(all);
}

TEST_CASE("every call reads a delta whole, before its rows are in place and after", "[threads]") {
  source own;
  own.write_hours(run_of(0, 50), 1);
  own.write_ads(run_of(1, 40), 2);
  replica served = own.serve();
  const auto from_trainer = [&] {
    return every_call(own.model, own.model.static_table(0), own.model.dynamic_table(1));
  };
  const auto from = [](const auto& model) { return every_call(model, model.table("hours"), model.table("ads")); };
  const grid before = from_trainer();

  own.write_hours({3, 20, 49}, 5);
  own.erase({2, 17});
  own.write_ads({1, 30, 55, 56, 57}, 6);
  own.write_default(-3);
  const file_bytes delta = own.delta();
  const grid after = from_trainer();

  std::atomic<bool> applied = false;
  std::thread writer;
  {
    const auto pinned = served.pin();  // which holds the writer back
    writer = std::thread([&] { applied = try_apply(delta, served).ok(); });
    while (served.version() == 0) std::this_thread::yield();
    CHECK(equal(from(served), after));
    CHECK(equal(from(pinned), before));
    CHECK(pinned.version() == 0);
    CHECK(!applied);
  }
  writer.join();
  CHECK(applied);
  CHECK(equal(from(served), after));
}

TEST_CASE("readers see one version while keys come and go, the index grows and snapshots load", "[threads]") {
  // Version v has the keys from 7 v to 20 v + 10, and those at both ends, hour 1 and the default row hold v.
  source own;
  own.write_ads(run_of(0, 11), 0);
  replica served = own.serve();
  std::atomic<bool> done = false;
  std::atomic<int> mixed_reads = 0;
  std::atomic<int> rounds = 0;
  const auto read = [&](std::int64_t samples) {
    back_end cpu;
    f32_matrix out(samples, 5);
    f32_matrix scores(1, 1);
    const auto query = upload<f32_matrix>({{1, 0, 0}});
    for (keys best(1); !done; ++rounds) {
      const auto pinned = served.pin();
      const std::int64_t version = pinned.version();
      keys ids(static_cast<std::size_t>(3 * samples), 1);
      for (std::int64_t i = 0; i < samples; ++i) ids.insert(ids.end(), {7 * version, 20 * version + 10, -1});
      eb::lookup(cpu, pinned, eb::fixed_bags(ids, 3), out);
      eb::top_k(cpu, query, pinned.table("ads"), best, scores);
      const auto value = static_cast<float>(version);
      if (out(samples - 1, 0) != 3 * value || out(samples - 1, 4) != value || best[0] != 7 * version) ++mixed_reads;
    }
  };
  std::thread one(read, 1);
  std::thread many(read, 4);
  for (std::int64_t version = 1; version <= 120; ++version) {
    const auto value = static_cast<float>(version);
    own.erase(run_of(7 * version - 7, 7));
    own.write_ads(run_of(20 * version - 9, 20), value);
    own.write_ads({7 * version}, value);
    own.write_hours({1}, value);
    own.write_default(value);
    CHECK(try_apply(own.delta(), served).ok());
    if (version % 50 == 0) {
      const file_bytes snapshot = own.snapshot();
      eb::load_snapshot(own.cpu, eb::tensor_file(snapshot), served);
    }
    for (const int seen = rounds; rounds == seen;) std::this_thread::yield();
  }
  done = true;
  one.join();
  many.join();
  CHECK(mixed_reads == 0);
  CHECK(equal(served_rows(served, 0, 2500), served_rows(own.model, 0, 2500)));
}

TEST_CASE("a delta with any byte damaged, or cut short, is refused unless it still means the same") {
  source own;
  own.write_ads({1, 2}, 1);
  const file_bytes snapshot = own.snapshot();
  const grid before = served_rows(own.model, 0, 5);
  own.write_hours({4}, 2);
  own.write_ads({3}, 3);
  own.erase({1});
  const file_bytes delta = own.delta();
  const grid after = served_rows(own.model, 0, 5);

  std::size_t taken = 0;
  for (std::size_t place = 0; place < delta.size(); ++place) {
    INFO("byte " << place);
    replica served(own.cpu, eb::tensor_file(snapshot));
    CHECK(!try_apply({delta.data(), delta.data() + place}, served).ok());
    file_bytes damaged = delta;
    damaged[place] ^= std::byte{1};
    const bool took = try_apply(damaged, served).ok();
    taken += took ? 1 : 0;
    REQUIRE(served.version() == (took ? 1 : 0));
    REQUIRE(equal(served_rows(served, 0, 5), took ? after : before));
  }
  CHECK(taken <= std::string_view("embedbag.checksum").size());  // without that key, a file has no checksums
}

/// A delta with one list of ids replaced, and no checksums.
file_bytes with_ids(const file_bytes& delta, const std::string& name, const keys& ids) {
  file_bytes edited = delta;
  const eb::tensor_file file(delta);
  std::memcpy(edited.data() + (file.find(name)->bytes.data() - delta.data()), ids.data(), ids.size() * 8);
  const std::string_view header(reinterpret_cast<const char*>(delta.data()), delta.size());
  edited[header.find("embedbag.checksum\"")] = std::byte{'x'};
  return edited;
}

TEST_CASE("a delta that is not the next, or makes no sense, is refused and serving goes on") {
  source own;
  source other;
  own.write_ads({1}, 1);
  replica served = own.serve();
  const grid before = served_rows(served, 0, 9);
  own.write_hours({4, 5}, 2);
  own.write_ads({2, 3}, 3);
  own.erase({1});
  const file_bytes first = own.delta();
  const file_bytes second = own.delta();
  const file_bytes foreign_snapshot = other.snapshot();

  CHECK(refused(try_apply(second, served), errc::bad_argument, {"delta 2", "version 0", "load a snapshot"}));
  CHECK(refused(try_apply(other.delta(), served), errc::bad_argument, {"another model", "load a snapshot"}));
  CHECK(refused(try_apply(foreign_snapshot, served), errc::bad_argument, {"load_snapshot"}));
  CHECK(
      refused(try_apply(with_ids(first, "embedbag.keys.hours", {4, 50}), served), errc::bad_file, {"\"hours\"", "50"}));
  CHECK(refused(try_apply(with_ids(first, "embedbag.keys.ads", {2, 2}), served), errc::bad_file, {"\"ads\"", "twice"}));
  CHECK(refused(try_apply(with_ids(first, "embedbag.removed.ads", {3}), served), errc::bad_file, {"twice"}));
  CHECK(equal(served_rows(served, 0, 9), before));

  CHECK(try_apply(first, served).ok());
  CHECK(refused(try_apply(first, served), errc::bad_argument, {"delta 1", "version 1"}));
  CHECK(try_apply(second, served).ok());
  own.write_hours({4}, 0.5);
  static_cast<void>(eb::publish_snapshot<f16>(own.cpu, own.model));
  const file_bytes halves = eb::publish_delta<f16>(own.cpu, own.model);
  CHECK(refused(try_apply(halves, served), errc::bad_argument, {"f16"}));
  CHECK(try_apply(halves, served, {.convert = true}).ok());
  CHECK(equal(served_rows(served, 0, 9), served_rows(own.model, 0, 9)));

  eb::load_snapshot(own.cpu, eb::tensor_file(foreign_snapshot), served);
  CHECK(eb::read_publication(eb::tensor_file(foreign_snapshot)) ==
        eb::publication{true, served.sequence(), served.version()});
  eb::collection<f32> unlike({{"hours", 50, 2}}, {{"hour", "hours"}});
  const file_bytes unlike_snapshot = eb::publish_snapshot<f32>(own.cpu, unlike);
  CHECK(refused(test::outcome_of([&] { eb::load_snapshot(own.cpu, eb::tensor_file(unlike_snapshot), served); }),
                errc::bad_argument, {"another schema", "table \"ads\""}));
}

TEST_CASE("a trainer may restart with other settings for training, but not for serving") {
  source first;
  replica served = first.serve();
  const auto restarted = [&](eb::missing_key on_miss) {
    source next;
    const eb::dynamic_options options = {
        .on_full = eb::when_full::evict_least_recent, .on_miss = on_miss, .admit_after = 2};
    next.model = eb::mixed_collection<f32>(
        {{"hours", 50, 2, {}, true}, {"ads", 9000, 3, eb::normal{.seed = 9}, false, {}, options}},
        first.model.schema().features());
    next.write_ads(run_of(0, 6000), 7);
    const file_bytes snapshot = next.snapshot();
    return test::outcome_of([&] { eb::load_snapshot(first.cpu, eb::tensor_file(snapshot), served); });
  };
  CHECK(refused(restarted(eb::missing_key::skip), errc::bad_argument, {"another schema", "table \"ads\""}));
  CHECK(restarted(eb::missing_key::default_row).ok());
  const keys ad{4};
  eb::matrix<float> out(1, 3);
  eb::lookup<eb::pooling::sum>(first.cpu, served.table("ads"), eb::fixed_bags(ad, 1), out);
  CHECK(out(0, 2) == 7);
}

TEST_CASE("a thread that holds a pin cannot write that replica, and is told so", "[threads]") {
  source own;
  replica served = own.serve();
  replica other = own.serve();
  const file_bytes snapshot = own.snapshot();
  own.write_hours({1}, 2);
  const file_bytes delta = own.delta();
  std::thread writer;
  {
    const auto pinned = served.pin();
    CHECK(refused(try_apply(delta, served), errc::bad_argument, {"apply_delta", "pin"}));
    CHECK(try_apply(delta, other).ok());
    // Even while another writer has the replica, and waits for this pin.
    writer = std::thread([&] { static_cast<void>(try_apply(delta, served)); });
    while (served.version() == 0) std::this_thread::yield();
    CHECK(refused(test::outcome_of([&] { eb::load_snapshot(own.cpu, eb::tensor_file(snapshot), served); }),
                  errc::bad_argument, {"load_snapshot", "pin"}));
  }
  writer.join();
  eb::load_snapshot(own.cpu, eb::tensor_file(snapshot), served);
  CHECK(served.version() == 0);
}

TEST_CASE("published files and checkpoints say what they are to each other's readers") {
  const scratch_folder folder;
  source own;
  own.write_ads({1}, 1);
  eb::save_checkpoint(own.cpu, folder / "checkpoint", own.model);
  eb::publish_snapshot<f32>(own.cpu, folder / "snapshot", own.model);
  own.write_hours(run_of(0, 50), 1);
  eb::publish_delta<f32>(own.cpu, folder / "delta", own.model);
  const eb::tensor_file checkpoint(folder / "checkpoint");
  const eb::tensor_file snapshot(folder / "snapshot");
  const eb::tensor_file delta(folder / "delta");
  const auto says = [](const char* words, const std::function<void()>& call) {
    const eb::status outcome = test::outcome_of(call);
    return refused(outcome, outcome.code(), {words});
  };

  CHECK(says("load_checkpoint reads it", [&] { replica(own.cpu, checkpoint); }));
  CHECK(says("starts from a snapshot", [&] { replica(own.cpu, delta); }));
  CHECK(says("a replica reads it", [&] { snapshot.view<f32>("ads"); }));
  CHECK(says("a replica reads it", [&] { eb::load_checkpoint(own.cpu, snapshot, own.model); }));
  CHECK(says("into a replica", [&] { delta.view<f32>("hours"); }));
  CHECK(says("into a replica", [&] { delta.load<f32>("hours"); }));
  CHECK(says("into a replica", [&] { eb::apply_delta(own.cpu, delta, own.model); }));
  CHECK(says("into a replica", [&] { eb::read_schema(delta); }));
  CHECK(snapshot.view<f32>("hours").rows() == 50);
  CHECK(eb::read_schema(snapshot) == own.model.schema());
}

TEST_CASE("a replica moves, and one that was moved from says so") {
  source own;
  own.write_hours({1}, 4);
  replica first = own.serve();
  const auto hours = first.table("hours");
  replica second = std::move(first);
  second = std::move(*&second);
  CHECK(served_rows(second, 1, 1)(0, 0) == 4);
  CHECK(hours.dim() == 2);
  // NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  CHECK(refused(try_apply(own.delta(), first), errc::bad_argument, {"moved"}));
  const keys sample = {1, 1};
  f32_matrix out(1, 5);
  CHECK(refused(eb::try_lookup(own.cpu, first, eb::fixed_bags(sample, 1), out), errc::bad_argument, {"moved"}));
  // NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  std::vector<std::uint8_t> found(2);
  CHECK(refused(test::outcome_of([&] { eb::find_rows(own.cpu, hours, sample, out, found); }), errc::bad_argument,
                {"static"}));
}

TEST_CASE("version 1 of the published format is read") {
  const std::filesystem::path fixtures = EMBEDBAG_TEST_DIR "/fixtures";
  back_end cpu;
  eb::replica<eb::layout::q8> served(cpu, eb::tensor_file(fixtures / "snapshot_version_1.safetensors"));
  CHECK(equal(served_rows(served, 1, 3), {{1, 1, 2, 2, 2}, {0, 0, 2, 2, 2}, {0, 0, -1, -1, -1}}));
  eb::apply_delta(cpu, eb::tensor_file(fixtures / "published_delta_version_1.safetensors"), served);
  CHECK(served.version() == 1);
  CHECK(equal(served_rows(served, 1, 3), {{1, 1, -1, -1, -1}, {3, 3, 2, 2, 2}, {0, 0, 4, 4, 4}}));
}

}  // namespace
}  // namespace test
