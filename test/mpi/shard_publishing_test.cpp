// A sharded collection publishes the tensors that one collection would.
#include <embedbag/sharding.hpp>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "support/catch.hpp"
#include "support/published.hpp"
#include "support/scratch_folder.hpp"
#include "support/sharded.hpp"

namespace {

using namespace test;  // NOLINT(google-build-using-namespace)
using eb::layout::f32;
using sgd = eb::optimizer::basic<eb::optimizer::sgd_rule, space>;

verdict same_tensors(const file_bytes& got, const file_bytes& wanted) {
  const eb::tensor_file ours(got);
  const eb::tensor_file theirs(wanted);
  if (ours.tensors().size() != theirs.tensors().size()) return {"the files have different tensors"};
  for (const eb::tensor_info& tensor : theirs.tensors()) {
    const auto own = ours.find(tensor.name);
    if (!own || !std::ranges::equal(own->bytes, tensor.bytes)) return {text(tensor.name, " differs")};
  }
  return {};
}

TEST_CASE("rank 0 publishes every kind of shard, and a failure there is thrown on all") {
  back_end be;
  eb::mpi_communicator ranks(MPI_COMM_WORLD);
  sharded_model model(be, ranks, schema_with({"sum"}), every_kind_of_shard(ranks.size()));
  whole_model whole(model.schema());
  eb::initialize(be, model);
  eb::initialize(be, whole);
  // The rows stay equal to the bit, whatever the order of the sums.
  sgd ours(model, {.learning_rate = 1});
  sgd theirs(whole, {.learning_rate = 1});
  const auto train = [&](std::uint64_t seed) {
    random_step step(model, seed, 2);
    eb::lookup_or_insert(be, model, step.mine.batch, step.mine.out);
    eb::lookup_or_insert(be, whole, step.joined.batch, step.joined.out);
    eb::backward_update(be, ours, model, step.mine.batch, step.mine.d_out);
    eb::backward_update(be, theirs, whole, step.joined.batch, step.joined.d_out);
    finish(be);
  };
  const auto check = [&](const file_bytes& got, const file_bytes& wanted) {
    CHECK((ranks.rank() == 0 ? same_tensors(got, wanted) : verdict{got.empty() ? "" : "this rank got bytes"}));
  };

  CHECK(
      refused(outcome_of(be, [&] { (void)eb::publish_delta<f32>(be, model); }), eb::errc::bad_argument, {"snapshot"}));
  train(2);
  const file_bytes snapshot = eb::publish_snapshot<f32>(be, model);
  check(snapshot, eb::publish_snapshot<f32>(be, whole));
  const eb::publish_options closer = {.fit = eb::fit::least_squares};
  check(eb::publish_snapshot<eb::layout::q8>(be, model, closer),
        eb::publish_snapshot<eb::layout::q8>(be, whole, closer));
  check(eb::publish_snapshot<f32>(be, model, closer), eb::publish_snapshot<f32>(be, whole));

  train(4);
  const auto erased = upload(std::vector<std::int64_t>{0, -29 * (std::int64_t{1} << 57), 5 * (std::int64_t{1} << 57)});
  eb::erase_keys(be, model.local().dynamic_table("keyed"), erased);
  eb::erase_keys(be, whole.dynamic_table("keyed"), erased);
  CHECK(refused(outcome_of(be, [&] { eb::publish_delta<f32>(be, "/absent/delta", model); }), eb::errc::io, {"rank 0"}));
  const scratch_folder folder;
  eb::publish_snapshot<f32>(be, folder / "snapshot", model);
  CHECK(refused(outcome_of(be, [&] { eb::publish_delta<f32>(be, folder / "snapshot", model); }), eb::errc::bad_argument,
                {"rank 0", "will need the snapshot"}));
  const file_bytes delta = eb::publish_delta<f32>(be, model);
  check(delta, eb::publish_delta<f32>(be, whole));
  if (ranks.rank() == 0) {
    eb::backend::host cpu;
    eb::replica<f32> served(cpu, eb::tensor_file(snapshot));
    eb::apply_delta(cpu, eb::tensor_file(delta), served);
    CHECK(equal(served_rows(served, 0, 22), served_rows(eb::copy_to(cpu, whole), 0, 22)));
  }

  if (ranks.rank() == ranks.size() - 1) {
    const auto id = upload(std::vector<std::int64_t>{8});
    const auto row = upload<f32_matrix>(grid(1, 4, std::numeric_limits<double>::infinity()));
    eb::assign_rows(be, model.local().static_table("whole"), id, row);
    finish(be);
  }
  CHECK(refused(outcome_of(be, [&] { (void)eb::publish_snapshot<eb::layout::q8>(be, model); }), eb::errc::bad_value,
                {"\"whole\"", "row 8"}));
}

TEST_CASE("rank 0's publisher keeps the folder, and all ranks learn what it did") {
  back_end be;
  eb::mpi_communicator ranks(MPI_COMM_WORLD);
  sharded_model model(be, ranks, schema_with({"sum"}), every_kind_of_shard(ranks.size()));
  eb::initialize(be, model);
  sgd ours(model, {.learning_rate = 1});
  const scratch_folder folder;  // Each rank has its own.
  eb::publisher<f32> publisher(folder.path(), {.deltas_per_snapshot = 2, .deltas_kept = 0});
  for (std::int64_t version = 0; version <= 5; ++version) {
    random_step step(model, static_cast<std::uint64_t>(version), 2);
    eb::lookup_or_insert(be, model, step.mine.batch, step.mine.out);
    eb::backward_update(be, ours, model, step.mine.batch, step.mine.d_out);
    finish(be);
    const std::vector<std::int64_t> dense = {version, ranks.rank()};
    const eb::publication done = publisher.publish(be, model, {.tensors = {{"dense", dense, {2}}}});
    CHECK((done.version == version && done.is_snapshot == (version % 2 == 0)));
  }
  const file_bytes snapshot = eb::publish_snapshot<f32>(be, model);
  CHECK(folder.file_count() == (ranks.rank() == 0 ? 5 : 0));
  if (ranks.rank() == 0) {
    eb::backend::host cpu;
    const eb::follower<f32> served(cpu, folder.path());
    CHECK(equal(served_rows(served, 0, 22), served_rows(eb::replica<f32>(cpu, eb::tensor_file(snapshot)), 0, 22)));
    const auto pinned = served.pin();
    CHECK(std::ranges::equal(pinned.tensor<std::int64_t>("dense").values(), std::vector{5, 0}));
  }

  CHECK(eb::publisher<f32>(folder.path()).publish(be, model).is_snapshot);
  CHECK(
      refused(outcome_of(be, [&] { publisher.publish(be, model); }), eb::errc::bad_argument, {"rank 0", "taken over"}));
}

TEST_CASE("a sharded collection broadcasts features") {
  back_end be;
  eb::mpi_communicator ranks(MPI_COMM_WORLD);
  const eb::schema described({{"users", 9, 3, eb::normal{}}, {"items", 9, 5, eb::normal{}}},
                             {{"user", "users"}, {"item", "items"}});
  sharded_model model(be, ranks, described, {{{.table = "users"}, {.table = "items", .kind = eb::sharding::columns}}});
  eb::initialize(be, model);
  const std::int64_t user = ranks.rank();
  const auto once = upload(std::vector<std::int64_t>{user, 4, 5, 6});
  const auto repeated = upload(std::vector<std::int64_t>{user, user, user, 4, 5, 6});
  const std::vector<std::int64_t> marked = {0};
  f32_matrix got(3, 8);
  f32_matrix wanted(3, 8);
  eb::lookup(be, model, eb::broadcast(eb::fixed_bags(once, 1), marked), got);
  eb::lookup(be, model, eb::fixed_bags(repeated, 1), wanted);
  CHECK(equal(download(be, got), download(be, wanted)));
}

}  // namespace
