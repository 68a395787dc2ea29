// A dynamic table over a long life: growth, expiry, evicted entries, shrinking and chains of deltas.
#include <embedbag/engine/keys/index.hpp>
#include <embedbag/io.hpp>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/counting_resource.hpp"
#include "support/dynamic.hpp"
#include "support/random.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

using eb::errc;
using eb::when_full;

keys run_of(std::int64_t first, std::int64_t size) {
  keys ids(static_cast<std::size_t>(size));
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

void train(back_end& be, keyed_adagrad& adagrad, stacked_view& table, const keys& ids, const grid& gradient) {
  const auto uploaded = upload(ids);
  const auto d_out = upload<f32_matrix>(gradient);
  eb::backward_update<eb::pooling::mean>(be, adagrad, table, eb::fixed_bags(uploaded, 1), d_out);
  finish(be);
}

/// A trainer, the plain map that it must equal, and a replica that follows its deltas.
class long_life {
 public:
  long_life(std::int64_t capacity, const eb::dynamic_options& options, std::uint64_t seed)
      : table_(capacity, 2, {}, options),
        replica_(capacity, 2, {}, options),
        model_{capacity, 2, options},
        draw_(seed) {
    eb::save_checkpoint(be_, folder_ / "last", table_, adagrad_);
    eb::load_checkpoint(be_, eb::tensor_file(folder_ / "last"), replica_, replica_adagrad_);
  }

  std::int64_t evictions() const { return table_.counters().evictions; }

  void take_a_turn() {
    const std::int64_t choice = draw_.below(100);
    const keys ids = draw_keys();
    if (choice < 80) {
      insert_and_train(ids);
    } else if (choice < 88) {
      const auto before = count(model_.entries);
      for (const std::int64_t key : ids) model_.entries.erase(key);
      REQUIRE(erase(be_, table_, ids) == before - count(model_.entries));
    } else if (choice < 92) {
      const std::int64_t time = model_.clock - 40 - draw_.below(60);
      REQUIRE(eb::expire_keys(be_, table_, time) == model_.expire(time));
    } else if (choice < 93) {
      check_evicted();
      eb::shrink_to_fit(be_, table_, adagrad_);
    } else {
      check();
    }
  }

  void check() {
    check_evicted();
    const snapshot trained = snapshot_of(be_, table_, adagrad_);
    REQUIRE(same(trained, model_.all(), 1e-3));
    std::filesystem::remove(folder_ / "last");
    eb::save_delta(be_, folder_ / "last", table_, adagrad_);
    eb::apply_delta(be_, eb::tensor_file(folder_ / "last"), replica_, replica_adagrad_);
    REQUIRE(same(snapshot_of(be_, replica_, replica_adagrad_), trained));
  }

 private:
  /// Some are hot and repeat, and the rest drift, so that old keys go out of use.
  keys draw_keys() {
    keys ids = draw_.ids(draw_.one_of<std::int64_t>({1, 10, model_.capacity / 10}), 2 * model_.capacity);
    for (std::int64_t& id : ids) id = draw_.below(4) == 0 ? -(id % 20) : id + model_.clock * model_.capacity / 200;
    return ids;
  }

  void insert_and_train(const keys& ids) {
    model_.start_rows.clear();
    for (const std::int64_t key : ids) model_.start_rows[key] = {0, 0};
    model_.sightings.clear();
    REQUIRE(model_.insert(ids, /*assigning=*/false));
    means(be_, table_, ids);
    const grid gradient = draw_.values(count(ids), 2);
    model_.step(ids, 1, gradient);
    train(be_, adagrad_, table_, ids, gradient);
  }

  void check_evicted() {
    if (!model_.options.keep_evicted) return;
    REQUIRE(table_.evicted_count() == count(model_.evicted));
    REQUIRE(same(snapshot_of(be_, eb::take_evicted(be_, table_, adagrad_)), model_.take_evicted(), 1e-3));
  }

  back_end be_;
  const scratch_folder folder_;
  stacked_view table_;
  keyed_adagrad adagrad_{table_, adagrad_settings};
  stacked_view replica_;
  keyed_adagrad replica_adagrad_{replica_, adagrad_settings};
  table_model model_;
  random draw_;
};

std::int64_t resident_pages() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages;
}

}  // namespace

TEST_CASE("through inserts, evictions, erasures, expiry and deltas a table equals a plain map", "[dynamic]") {
  std::uint64_t seed = 0;
  for (const eb::dynamic_options& options :
       {eb::dynamic_options{.on_full = when_full::evict_least_recent, .keep_evicted = true},
        {.on_full = when_full::evict_least_frequent, .calls_in_flight = 3},
        {.on_full = when_full::evict_least_frequent, .count_repeats = true, .keep_evicted = true}}) {
    long_life life(600, options, ++seed);
    for (int turn = 0; turn < 250; ++turn) life.take_a_turn();
    life.check();
    CHECK(life.evictions() > 300);
  }
}

TEST_CASE("ten minutes of that at capacity keep memory flat", "[.soak]") {
  long_life recent(50'000, {.on_full = when_full::evict_least_recent, .keep_evicted = true}, 1);
  long_life frequent(50'000, {.on_full = when_full::evict_least_frequent, .count_repeats = true}, 2);
  std::vector<std::int64_t> peaks;
  for (auto end = std::chrono::steady_clock::now(); peaks.size() < 5;) {
    peaks.push_back(0);
    for (end += std::chrono::minutes(2); std::chrono::steady_clock::now() < end;) {
      recent.take_a_turn();
      frequent.take_a_turn();
      peaks.back() = std::max(peaks.back(), resident_pages());
    }
    WARN(peaks.back() << " pages at most, after " << recent.evictions() + frequent.evictions() << " evictions");
  }
  CHECK(peaks[4] < peaks[1] + peaks[1] / 10);
}

TEST_CASE("keys are found, inserted and erased while the index is half-way to a larger array", "[dynamic]") {
  back_end be;
  // The rows are many enough that the host moves their pages, and does not copy them.
  constexpr std::int64_t size = 70'000;
  stacked_view table(eb::max_dynamic_keys, 16, start_values);
  const auto all = upload(run_of(0, size));
  f32_matrix out(size, 16);
  eb::lookup_or_insert<eb::pooling::sum>(be, table, eb::fixed_bags(all, 1), out);
  const grid first_rows = means(be, table, run_of(0, 3));
  const std::int64_t settled = table.index_bytes();

  std::int64_t most = 0;
  for (std::int64_t call = 0; call < 6; ++call) {
    means(be, table, run_of(size + 600 * call, 600));
    REQUIRE(erase(be, table, run_of(1000 * (call + 1), 200)) == 200);
    most = std::max(most, table.index_bytes());
    if (call != 2) continue;
    stacked_view copy = eb::copy_to(be, table);
    REQUIRE(erase(be, copy, run_of(0, 2 * size)) == table.size());
  }
  CHECK((most > table.index_bytes() && table.index_bytes() > settled));
  CHECK(equal(means(be, table, run_of(0, 3)), first_rows));
  CHECK(erase(be, table, run_of(0, 2 * size)) == size + 6 * 400);
}

TEST_CASE("training through a cache a tenth the size gives the rows of one large table", "[dynamic]") {
  back_end be;
  stacked_view whole(1000, 3, start_values);
  keyed_adagrad whole_adagrad(whole, adagrad_settings);
  stacked_view cache(100, 3, start_values, {.on_full = when_full::evict_least_recent, .keep_evicted = true});
  keyed_adagrad cache_adagrad(cache, adagrad_settings);
  struct stored_entry {
    grid row;
    grid state;
  };
  std::map<std::int64_t, stored_entry> store;
  const auto write_back = [&] {
    const snapshot left = snapshot_of(be, eb::take_evicted(be, cache, cache_adagrad));
    for (std::int64_t i = 0; i < count(left.ids); ++i)
      store[at(left.ids, i)] = {left.rows.part(i, 1), left.state.part(i, 1)};
  };

  random draw(4);
  for (int step = 0; step < 100; ++step) {
    const keys ids = draw.ids(30, 1000);
    means(be, cache, ids);
    write_back();
    for (const std::int64_t key : ids) {
      const auto found = store.extract(key);
      if (!found) continue;
      eb::assign_entries(be, cache,
                         eb::dynamic_entries<eb::layout::f32, space>{
                             upload({key}), upload<f32_table>(found.mapped().row), upload({cache.clock()}),
                             upload(keys{1}), upload<f32_matrix>(found.mapped().state), cache.clock()},
                         cache_adagrad);
    }
    const grid rows = means(be, whole, ids);
    REQUIRE(equal(means(be, std::as_const(cache), ids), rows));
    train(be, whole_adagrad, whole, ids, rows);
    train(be, cache_adagrad, cache, ids, rows);
  }

  CHECK(eb::expire_keys(be, cache, cache.clock() + 1) == 100);
  write_back();
  const snapshot wanted = snapshot_of(be, whole, whole_adagrad);
  REQUIRE(store.size() == wanted.ids.size());
  for (std::int64_t i = 0; const auto& [key, entry] : store) {
    CHECK((key == at(wanted.ids, i) && equal(entry.row, wanted.rows.part(i, 1)) &&
           equal(entry.state, wanted.state.part(i, 1))));
    ++i;
  }
}

TEST_CASE("a key that one batch repeats outlasts one that two batches have, if repeats count", "[dynamic]") {
  back_end be;
  for (const bool repeats : {false, true}) {
    stacked_view table(2, 1, {}, {.on_full = when_full::evict_least_frequent, .count_repeats = repeats});
    means(be, table, keys(1000, 7));
    means(be, table, {8});
    means(be, table, {8});
    means(be, table, {9});
    CHECK(snapshot_of(be, table).ids == keys{repeats ? 7 : 8, 9});
    CHECK(snapshot_of(be, table).uses == keys{repeats ? 1000 : 2, 1});
  }
}

TEST_CASE("a key's count of uses stops at its limit, and never runs into the time of its last use", "[dynamic]") {
  using eb::detail::key_record;
  key_record record = {7, key_record::usage(4, key_record::most_uses - 15)};
  for (int repeat = 0; repeat < 10; ++repeat) record.use_again(5, 10);
  CHECK(record.uses() == key_record::most_uses - 5);
  for (int repeat = 0; repeat < 10; ++repeat) record.use_again(6, 10);
  CHECK(record.uses() == key_record::most_uses);
  CHECK(record.last_used() == 6);
}

TEST_CASE("evicted entries are not lost to a call that cannot keep them", "[dynamic]") {
  back_end be;
  const scratch_folder folder;
  stacked_view table(1, 1, eb::uniform{2, 2}, {.on_full = when_full::evict_least_recent, .keep_evicted = true});
  eb::save_checkpoint(be, folder / "empty", table);
  for (const std::int64_t key : {5, 4, 5, 6}) means(be, table, {key});
  const auto is_refused = [&](const auto& call) {
    return refused(outcome_of(be, call), errc::bad_argument, {"take_evicted"});
  };
  CHECK(is_refused([&] { eb::save_delta(be, folder / "delta", table); }));
  CHECK(is_refused([&] { eb::load_checkpoint(be, eb::tensor_file(folder / "empty"), table); }));
  CHECK(is_refused([&] { eb::shrink_to_fit(be, table); }));
  CHECK(is_refused([&] { eb::convert(be, stacked_view(1, 1), table); }));
  stacked_view copy = eb::copy_to(be, table);
  CHECK(same(snapshot_of(be, eb::take_evicted(be, copy)),
             {{4, 5, 5}, {2, 1, 3}, {1, 1, 1}, grid(3, 1, 2), grid(3, 0), 4}));
  CHECK(copy.evicted_count() == 0);

  stacked_view plain(1, 1);
  CHECK(refused(outcome_of(be, [&] { (void)eb::take_evicted(be, plain); }), errc::bad_argument, {"keep_evicted"}));
}

TEST_CASE("a delta that could not be applied whole is refused at once", "[dynamic][io]") {
  back_end be;
  const scratch_folder folder;
  stacked_view table(4, 1);
  keyed_adagrad adagrad(table, adagrad_settings);
  eb::save_checkpoint(be, folder / "full", table, adagrad);
  stacked_view replica(4, 1);
  keyed_adagrad unused(replica, adagrad_settings);
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), replica, unused);
  train(be, adagrad, table, {1}, means(be, table, {1}));
  eb::save_delta(be, folder / "delta", table, adagrad);
  CHECK(refused(outcome_of(be, [&] { eb::apply_delta(be, eb::tensor_file(folder / "delta"), replica, adagrad); }),
                errc::bad_argument, {"another table"}));
  CHECK(replica.size() == 0);

  eb::convert(be, replica, table);
  CHECK(refused(outcome_of(be, [&] { eb::save_delta(be, folder / "delta", table); }), errc::bad_argument,
                {"must follow"}));
}

TEST_CASE("shrinking gives back the memory of erased keys, and a save keeps no scratch", "[dynamic]") {
  counting_resource<space> scratch;
  counting_resource<space> memory;
  back_end be;
  const scratch_folder folder;
  stacked_view table(eb::max_dynamic_keys, 2, start_values, {}, memory);
  keyed_adagrad adagrad(table, adagrad_settings, {.allocator = memory});
  const keys ids = random(2).ids(40'000, std::int64_t{1} << 60);
  train(be, adagrad, table, ids, means(be, table, ids));

  back_end saver({.allocator = scratch});
  const std::size_t idle = scratch.live_bytes;
  eb::save_checkpoint(saver, folder / "full", table);
  CHECK(scratch.live_bytes == idle);
  stacked_view loaded(40'000, 2);
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), loaded);
  CHECK(same(snapshot_of(be, loaded), snapshot_of(be, table)));

  erase(be, table, keys(ids.begin() + 4000, ids.end()));
  eb::save_delta(be, folder / "delta", table);
  const snapshot before = snapshot_of(be, table, adagrad);
  CHECK(refused(outcome_of(be, [&] { eb::shrink_to_fit(be, table); }), errc::bad_argument, {"optimizer"}));
  eb::shrink_to_fit(be, table, adagrad);
  CHECK(same(snapshot_of(be, table, adagrad), before));
  CHECK(table.index_bytes() <= 28 * 4000);
  CHECK(memory.live_bytes <= (28 + 16) * 4000);
}

}  // namespace test
