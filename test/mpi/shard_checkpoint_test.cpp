// A sharded checkpoint loads under any plan, and a save that fails or is killed leaves the last one whole.
#include <embedbag/sharding.hpp>

#include <sys/resource.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/scratch_folder.hpp"
#include "support/sharded.hpp"

namespace {

using namespace test;  // NOLINT(google-build-using-namespace)
namespace fs = std::filesystem;

/// It has both kinds of state, and is never stepped.
struct stateful_rule {
  double learning_rate = 0.5;

  static constexpr const char* name = "stateful";
  static constexpr int column_states = 2;
  static constexpr int row_states = 1;
};

using optimizer = eb::optimizer::basic<stateful_rule, space>;

eb::schema saved_schema() { return schema_with({"sum"}); }

/// Every table has another kind of shard than in every_kind_of_shard(), if it can.
eb::sharding_plan another_plan() {
  eb::sharding_plan plan = every_kind_of_shard(1);
  using enum eb::sharding;
  const std::vector kinds = {columns, row_mod, columns, row_blocks, replicated, row_mod,
                             whole,   columns, whole,   whole,      key};
  for (std::int64_t table = 0; table < count(kinds); ++table) {
    at(plan.tables, table) = {.table = at(plan.tables, table).table, .kind = at(kinds, table)};
  }
  return plan;
}

/// Values, or states, that tell the version, the whole table's row, the column and which state it is.
grid numbered(int version, const std::vector<std::int64_t>& ids, const eb::table_shard& shard, bool states) {
  grid made(count(ids), states ? 2 * shard.dim + 1 : shard.dim);
  for (std::int64_t row = 0; row < made.rows; ++row) {
    for (std::int64_t col = 0; col < made.cols; ++col) {
      const std::int64_t column =
          col < 2 * shard.dim ? shard.first_column + col % shard.dim + 30 * (col / shard.dim) : 99;
      made(row, col) = static_cast<double>((states ? -1 : 1) * (version * 100'000 + at(ids, row) * 100 + column));
    }
  }
  return made;
}

std::vector<std::int64_t> ids_of(const eb::table_shard& shard) {
  std::vector<std::int64_t> ids(static_cast<std::size_t>(shard.rows));
  for (std::int64_t row = 0; row < shard.rows; ++row) at(ids, row) = shard.first_row + row * shard.row_step;
  return ids;
}

/// A model on some of the ranks, whose every number follows from a version.
struct versioned {
  back_end be;
  eb::mpi_communicator ranks;
  sharded_model model;
  optimizer state;

  explicit versioned(const eb::sharding_plan& plan = {}, MPI_Comm comm = MPI_COMM_WORLD,
                     const eb::schema& schema = saved_schema())
      : ranks(comm),
        model(be, ranks, schema, plan.tables.empty() ? every_kind_of_shard(ranks.size()) : plan),
        state(model, {}) {}

  std::vector<std::int64_t> own_rows(std::int64_t table, int version) const {
    const eb::detail::shard_map& map = eb::detail::internals(model).map(table);
    std::vector<std::int64_t> keys;
    for (std::int64_t key = version - 20; key < 20; ++key) {
      if (map.holders().begin + map.locate(key).part == ranks.rank()) keys.push_back(key);
    }
    return keys;
  }

  void fill(int version) {
    for (std::int64_t table = 0; table < model.table_count(); ++table) {
      const eb::table_shard shard = model.shard(table);
      if (model.schema().table(table).dynamic) {
        const std::vector<std::int64_t> keys = own_rows(table, version);
        const std::vector<std::int64_t> usage(keys.size(), version);
        const eb::dynamic_entries<eb::layout::f32, space> entries = {
            upload(keys),  upload<f32_table>(numbered(version, keys, shard, false)), upload(usage),
            upload(usage), upload<f32_matrix>(numbered(version, keys, shard, true)), version};
        eb::assign_entries(be, model.local().dynamic_table(table), entries, state, table);
        continue;
      }
      const auto copy = [&](bool states, auto rows) {
        const auto values = vector_of<float>(numbered(version, ids_of(shard), shard, states).values);
        if (rows.rows() > 0)
          eb::detail::copy_elements<space, eb::memory::host>(rows.data(), values.data(), count(values));
      };
      copy(false, model.local().static_table(table));
      copy(true, state.state(table));
    }
    state.set_step(version);
  }

  verdict holds(int version) {
    verdict all = {state.step() == version ? "" : text("the step is ", state.step())};
    for (std::int64_t table = 0; table < model.table_count(); ++table) {
      const eb::table_spec& spec = model.schema().table(table);
      const eb::table_shard shard = model.shard(table);
      const std::vector<std::int64_t> ids = spec.dynamic ? own_rows(table, version) : ids_of(shard);
      const auto compare = [&](bool states, const auto& rows) {
        const verdict same = equal(download(be, rows), numbered(version, ids, shard, states));
        if (!same) all.problem += text(spec.name, states ? ", state: " : ": ", same.problem, "\n");
      };
      if (spec.dynamic) {
        const auto entries = eb::export_entries(be, model.local().dynamic_table(table), state, table);
        compare(false, entries.rows);
        compare(true, entries.state);
        if (download(be, entries.uses) != std::vector<std::int64_t>(ids.size(), version)) all.problem += "other uses\n";
      } else {
        compare(false, model.local().static_table(table));
        if (!spec.frozen) compare(true, state.state(table));
      }
    }
    return all;
  }

  eb::status save(const fs::path& folder) {
    return outcome_of([&] { eb::save_checkpoint(be, folder, model, state); });
  }

  eb::status load(const fs::path& folder) {
    return outcome_of([&] { eb::load_checkpoint(be, folder, model, state); });
  }
};

/// Rank 0's scratch folder, for all.
struct shared_folder {
  scratch_folder own;
  fs::path path;

  shared_folder() {
    std::string name = own / "checkpoint";
    auto length = static_cast<int>(name.size());  // The ranks' own names differ in length.
    MPI_Bcast(&length, 1, MPI_INT, 0, MPI_COMM_WORLD);
    name.resize(static_cast<std::size_t>(length));
    MPI_Bcast(name.data(), length, MPI_CHAR, 0, MPI_COMM_WORLD);
    path = name;
  }

  ~shared_folder() { MPI_Barrier(MPI_COMM_WORLD); }
};

std::int64_t files_in(const fs::path& folder) {
  const std::int64_t found = std::distance(fs::directory_iterator(folder), {});
  MPI_Barrier(MPI_COMM_WORLD);
  return found;
}

/// A write past this size raises SIGXFSZ, which kills the process unless it is ignored.
void limit_file_size(rlim_t bytes) {
  rlimit limit = {};
  getrlimit(RLIMIT_FSIZE, &limit);
  limit.rlim_cur = bytes < limit.rlim_max ? bytes : limit.rlim_max;
  REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}

}  // namespace

TEST_CASE("a sharded checkpoint loads under another plan, on another number of ranks, or into a local collection") {
  const shared_folder folder;
  versioned saved;
  saved.fill(2);
  saved.state.set_learning_rate(0.25);
  eb::save_checkpoint(saved.be, folder.path, saved.model, saved.state, {.metadata = {{"epoch", "7"}}});
  const eb::tensor_file manifest(folder.path / "manifest.safetensors");
  CHECK(manifest.metadata().at("epoch") == "7");

  for (const eb::sharding_plan& plan : {eb::sharding_plan{}, another_plan()}) {
    for (MPI_Comm comm : {MPI_COMM_WORLD, MPI_COMM_SELF}) {
      versioned loaded(plan, comm);
      loaded.fill(1);
      REQUIRE(loaded.load(folder.path).message() == std::string());
      CHECK(loaded.holds(2));
      CHECK(loaded.state.learning_rate() == 0.25);
    }
  }
  whole_model whole(saved_schema());
  eb::load_sharded_checkpoint(saved.be, folder.path, whole);
  CHECK(same_tables(saved.be, saved.model, whole, 0));

  eb::collection<eb::layout::f32, space> one_table({{"columns", 11, 21}}, {{"feature", "columns"}});
  optimizer state(one_table, {});
  eb::load_sharded_checkpoint(saved.be, folder.path, one_table, state);
  CHECK(equal(download(saved.be, state.state()), numbered(2, ids_of({11, 21}), {11, 21}, true)));
}

TEST_CASE("a sharded run resumes with its settings, under any plan") {
  const shared_folder folder;
  back_end be;
  eb::mpi_communicator ranks(MPI_COMM_WORLD);
  const auto schema_of = [](const eb::initializer& values, const eb::dynamic_options& options) {
    return eb::schema({{"ads", 100, 2, values, false, {}, options}}, {{"ad", "ads", eb::pooling::mean{}}});
  };
  const auto known = upload<std::int64_t>({1, 2, 3, 4});
  const auto later = upload<std::int64_t>({1, 5, 3, 6});
  const auto half_missing = upload<std::int64_t>({1, 7, 5, 8});
  const auto d_out = upload<f32_matrix>({{1, 2}, {3, 4}});
  const auto train = [&](sharded_model& model, auto& adam, const auto& keys) {
    f32_matrix out(2, 2);
    eb::lookup_or_insert(be, model, eb::fixed_bags(keys, 2), out);
    eb::backward_update(be, adam, model, eb::fixed_bags(keys, 2), d_out);
    eb::lookup(be, model, eb::fixed_bags(half_missing, 2), out);
    return download(be, out);
  };
  sharded_model model(be, ranks, schema_of(eb::normal{}, {.on_miss = eb::missing_key::default_row}),
                      {{{"ads", eb::sharding::key}}});
  eb::optimizer::adam<space> adam(model, {.learning_rate = 0.5, .beta1 = 0.5, .weight_decay = 0.5});
  train(model, adam, known);
  eb::save_checkpoint(be, folder.path, model, adam);
  const grid wanted = train(model, adam, later);
  for (const eb::sharding kind : {eb::sharding::key, eb::sharding::whole}) {
    sharded_model rebuilt(be, ranks, schema_of({}, {}), {{{"ads", kind}}});
    eb::optimizer::adam<space> rebuilt_adam(rebuilt, {});
    eb::load_checkpoint(be, folder.path, rebuilt, rebuilt_adam);
    CHECK(near(train(rebuilt, rebuilt_adam, later), wanted, kind == eb::sharding::key ? 0 : 1e-6));
  }
}

TEST_CASE("a sharded checkpoint of version 1, saved by three ranks, still loads") {
  versioned loaded;
  REQUIRE(loaded.load(EMBEDBAG_TEST_DIR "/fixtures/sharded_version_1").message() == std::string());
  CHECK(loaded.holds(1));
}

TEST_CASE("a save or a load that fails on one rank fails on all, and changes nothing") {
  const shared_folder folder;
  versioned both;
  const int last = both.ranks.size() - 1;
  both.fill(2);
  REQUIRE(both.save(folder.path).ok());
  both.fill(1);

  SECTION("a disk that is full") {
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    if (both.ranks.rank() == last) limit_file_size(1000);
    const eb::status outcome = both.save(folder.path);
    limit_file_size(RLIM_INFINITY);
    CHECK(std::signal(SIGXFSZ, handler) == SIG_IGN);
    CHECK(refused(outcome, eb::errc::io, {text("rank ", last), "shard-2-"}));
    CHECK(files_in(folder.path) == last + 2);
    REQUIRE(both.load(folder.path).ok());
    CHECK(both.holds(2));
    return;
  }
  SECTION("a damaged shard") {
    if (both.ranks.rank() == last) fs::resize_file(folder.path / text("shard-1-", last, ".safetensors"), 100);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(refused(both.load(folder.path), eb::errc::bad_file, {text("shard-1-", last)}));
  }
  SECTION("a flipped bit") {
    if (both.ranks.rank() == last) {
      std::fstream shard(folder.path / text("shard-1-", last, ".safetensors"));
      const auto byte = static_cast<char>(shard.seekg(-1, std::ios::end).get() ^ 1);
      shard.seekp(-1, std::ios::end).put(byte);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(refused(both.load(folder.path), eb::errc::bad_file, {"checksum"}));
  }
  SECTION("one file of the folder") {
    const fs::path shard = folder.path / "shard-1-0.safetensors";
    CHECK(refused(both.load(shard), eb::errc::io, {"is a folder"}));
    const eb::tensor_file file(shard);
    CHECK(outcome_of([&] { eb::read_schema(file); }).ok() == (last == 0));
  }
  SECTION("no checkpoint") { CHECK(refused(both.load(folder.path / "none"), eb::errc::io, {"manifest"})); }
  SECTION("no optimizer state") {
    eb::save_checkpoint(both.be, folder.path, both.model);
    CHECK(refused(both.load(folder.path), eb::errc::bad_file, {"no optimizer state"}));
  }
  SECTION("another shape") {
    versioned other({{{"mod"}}}, MPI_COMM_WORLD, {{{"mod", 24, 19}}, {{"feature", "mod"}}});
    CHECK(refused(other.load(folder.path), eb::errc::bad_shape, {"23 by 19", "24 by 19"}));
  }
  if (last > 0) {
    SECTION("another path") {
      CHECK(refused(both.save(both.ranks.rank() == last ? folder.path / "other" : folder.path), eb::errc::bad_argument,
                    {"paths"}));
    }
  }
  CHECK(both.holds(1));
}

TEST_CASE("a save clears the shards of saves that were cut short, even if it then fails") {
  const shared_folder folder;
  versioned both;
  REQUIRE(both.save(folder.path).ok());
  if (both.ranks.rank() == 0) std::ofstream(folder.path / "shard-2-0.safetensors") << "half a shard";
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  limit_file_size(1000);
  const eb::status outcome = both.save(folder.path);
  limit_file_size(RLIM_INFINITY);
  CHECK(std::signal(SIGXFSZ, handler) == SIG_IGN);
  CHECK(refused(outcome, eb::errc::io));
  CHECK(!fs::exists(folder.path / "shard-2-0.safetensors"));
  CHECK(both.load(folder.path).ok());
}

// These two are run one after the other, as jobs of their own.
TEST_CASE("a rank is killed in the middle of a save", "[.killed]") {
  versioned job;
  if (job.ranks.rank() == 0) fs::remove_all("killed_save");
  job.fill(1);
  REQUIRE(job.save("killed_save").ok());
  job.fill(2);
  const rlimit no_core_file = {};
  setrlimit(RLIMIT_CORE, &no_core_file);
  if (job.ranks.rank() == 1) limit_file_size(1000);
  FAIL("the save came back with: " << job.save("killed_save").message());
}

TEST_CASE("the checkpoint before a killed save is whole, and the next save clears up", "[.after_kill]") {
  versioned job;
  REQUIRE(job.load("killed_save").message() == std::string());
  CHECK(job.holds(1));
  REQUIRE(job.save("killed_save").ok());
  CHECK(files_in("killed_save") == job.ranks.size() + 1);
}
