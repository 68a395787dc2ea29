// What only a GPU has: streams, graphs, and CUDA's own failures.
#include <embedbag/cuda.hpp>
#include <embedbag/io.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <thread>
#include <vector>

#include "cuda/streams.hpp"
#include "cuda/trainer.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

captured_calls captured_step(small_trainer<back_end>& training) {
  return {training.backend.stream(), [&] { training.step(); }};
}

TEST_CASE("a warm step can be captured, and each replay is a new step") {
  const owned_stream stream;
  back_end gpu({.stream = stream.handle});
  small_trainer<back_end> training(gpu, 40);
  training.step();
  const captured_calls graph = captured_step(training);
  graph.replay();
  small_trainer<back_end>(gpu, 90).step();  // which outgrows the scratch that the graph uses
  graph.replay();
  CHECK((training.values() == trained_on_host(40, 3)));
  CHECK(training.sgd.step() == 3);

  training.sgd.set_learning_rate(gpu, 0);
  graph.replay();
  const auto settled = training.values();
  graph.replay();
  CHECK((training.values() == settled));

  const std::int64_t bad_id = training.rows;
  eb::detail::copy_elements<space, eb::memory::host>(training.ids.data() + 3, &bad_id, 1);
  CHECK(refused(outcome_of(gpu, [&] { graph.replay(); }), eb::errc::bad_id, {"ids[3] is 50"}));
  CHECK(training.sgd.step() == 5);
}

TEST_CASE("a graph over a dynamic table is refused once keys have come or gone") {
  const owned_stream stream;
  back_end gpu({.stream = stream.handle});
  eb::dynamic_table<eb::layout::f32, space> table(10'000, 1, eb::uniform{8, 8});
  eb::optimizer::sgd<space> sgd(table, eb::optimizer::sgd_rule{0.5});
  const auto key = upload<std::int64_t>({-7});
  const eb::bags batch = eb::fixed_bags(key, 1);
  f32_matrix out(1, 1);
  const auto step = [&] {
    eb::lookup<eb::pooling::sum>(gpu, table, batch, out);
    eb::backward_update<eb::pooling::sum>(gpu, sgd, table, batch, out);
  };
  const auto other_key = upload<std::int64_t>({-8});
  eb::lookup_or_insert<eb::pooling::sum>(gpu, table, eb::fixed_bags(other_key, 1), out);
  eb::lookup_or_insert<eb::pooling::sum>(gpu, table, batch, out);
  step();
  const captured_calls graph(stream.handle, step);
  eb::lookup_or_insert<eb::pooling::sum>(gpu, table, batch, out);  // which inserts nothing
  graph.replay();
  CHECK(equal(download(gpu, out), {{4}}));

  std::vector<std::int64_t> many(2000);
  std::iota(many.begin(), many.end(), 0);
  const auto more = upload(many);
  SECTION("growth") { eb::lookup_or_insert<eb::pooling::sum>(gpu, table, eb::fixed_bags(more, 2000), out); }
  SECTION("an erased key") { eb::erase_keys(gpu, table, other_key); }
  SECTION("room") { table.reserve(gpu, 2000); }
  SECTION("a smaller table") { eb::shrink_to_fit(gpu, table); }
  CHECK(refused(outcome_of(gpu, [&] { graph.replay(); }), eb::errc::bad_argument, {"since this graph was captured"}));

  captured_calls(stream.handle, step).replay();
  CHECK(equal(download(gpu, out), {{2}}));
}

TEST_CASE("a graph from before the first snapshot is refused, since no delta would have its rows") {
  const owned_stream stream;
  back_end gpu({.stream = stream.handle});
  small_trainer<back_end> training(gpu, 3);
  training.step();
  const bool writes_all_rows = GENERATE(false, true);
  const captured_calls early(stream.handle,
                             [&] { writes_all_rows ? eb::initialize(gpu, training.model) : training.step(); });
  (void)eb::publish_snapshot<eb::layout::f32>(gpu, training.model);
  CHECK(refused(outcome_of(gpu, [&] { early.replay(); }), eb::errc::bad_argument, {"publishing began"}));

  training.step();
  const captured_calls late = captured_step(training);
  const auto bytes_in_next_delta = [&] {
    const auto delta = eb::publish_delta<eb::layout::f32>(gpu, training.model);
    const eb::tensor_file file(delta);
    std::size_t bytes = 0;
    for (const eb::tensor_info& tensor : file.tensors()) bytes += tensor.bytes.size();
    return bytes;
  };
  const std::size_t bytes_of_a_step = bytes_in_next_delta();
  late.replay();
  CHECK((bytes_of_a_step > 0 && bytes_in_next_delta() == bytes_of_a_step));
  CHECK(bytes_in_next_delta() == 0);
  CHECK(training.sgd.step() == 3);
}

TEST_CASE("of the faults of several replays, the first is reported") {
  const owned_stream stream;
  back_end gpu({.stream = stream.handle});
  const f32_table table(2, 1);
  auto ids = upload({0, 5});
  const auto worse = upload({9, 0});
  f32_matrix out(1, 1);
  const captured_calls graph(stream.handle, [&] {
    eb::lookup<eb::pooling::sum>(gpu, table, eb::fixed_bags(ids, 2), out);
    eb::detail::queue_copy(gpu, ids.data(), worse.data(), 2);
  });
  graph.replay();
  CHECK(refused(outcome_of(gpu, [&] { graph.replay(); }), eb::errc::bad_id, {"ids[1] is 5"}));
}

TEST_CASE("calls that wait leave another thread's capture alone") {
  const owned_stream stream;
  const owned_stream other;
  back_end gpu({.stream = stream.handle});
  eb::dynamic_table<eb::layout::f32, space> table(10, 1);
  const auto keys = upload<std::int64_t>({4, 5});
  f32_matrix out(1, 1);
  const auto insert = [&] { eb::lookup_or_insert<eb::pooling::sum>(gpu, table, eb::fixed_bags(keys, 2), out); };
  insert();
  eb::status outcome;
  const captured_calls graph(
      other.handle, [&] { std::thread([&] { outcome = outcome_of(gpu, insert); }).join(); },
      cudaStreamCaptureModeThreadLocal);
  CHECK(outcome.ok());
}

TEST_CASE("an error that the application has left unread is not the library's") {
  back_end gpu;
  small_trainer<back_end> training(gpu, 3);
  REQUIRE(cudaSetDevice(-1) == cudaErrorInvalidDevice);
  training.step();
  CHECK((training.values() == trained_on_host(3, 1)));
}

TEST_CASE("launches do not grow with the features") {
  const auto launches_for = [](std::int64_t features) {
    const owned_stream stream;
    back_end gpu({.stream = stream.handle});
    small_trainer<back_end> training(gpu, features);

    training.step();
    return captured_step(training).launches();
  };
  CHECK(launches_for(4) == launches_for(80));
}

TEST_CASE("copies wait for a non-blocking stream") {
  const owned_stream stream;
  back_end gpu({.stream = stream.handle});
  f32_table table(2, 2);
  const auto stall = [](void* /*nothing*/) { std::this_thread::sleep_for(std::chrono::milliseconds(100)); };
  eb::initialize(gpu, table, eb::uniform{1, 1});
  REQUIRE(cudaLaunchHostFunc(stream.handle, stall, nullptr) == cudaSuccess);
  eb::initialize(gpu, table, eb::uniform{2, 2});

  eb::backend::host cpu;
  const auto copy = eb::copy_to(cpu, table);
  CHECK(copy.row(1)[1] == 2);
}

TEST_CASE("CUDA's failures become errors with its text, and the back end lives on") {
  back_end gpu;
  CHECK(refused(outcome_of(gpu, [] { f32_table(std::int64_t{1} << 40, 4); }), eb::errc::out_of_memory,
                {"17592186044416 bytes", "out of memory"}));

  f32_table table(2, 1);
  eb::optimizer::sgd sgd(table, {});
  const auto ids = upload({1});
  f32_matrix out(1, 1);
  const auto look_up = [&] { return eb::try_lookup<eb::pooling::sum>(gpu, table, eb::fixed_bags(ids, 1), out); };

  // Nothing can be launched on the default stream while a blocking stream is captured.
  const owned_stream other(cudaStreamDefault);
  REQUIRE(cudaStreamBeginCapture(other.handle, cudaStreamCaptureModeGlobal) == cudaSuccess);
  const eb::status returned = look_up();
  const eb::status thrown = outcome_of([&] { sgd.set_learning_rate(gpu, 1); });
  cudaGraph_t graph = nullptr;
  CHECK(cudaStreamEndCapture(other.handle, &graph) != cudaSuccess);
  (void)cudaGetLastError();
  CHECK(refused(returned, eb::errc::device, {"could not launch", "cudaErrorStreamCapture"}));
  CHECK(refused(thrown, eb::errc::device, {"could not launch", "cudaErrorStreamCapture"}));

  eb::initialize(gpu, table, eb::uniform{3, 3});
  CHECK(look_up().ok());
  CHECK(equal(download(gpu, out), {{3}}));
}

}  // namespace
}  // namespace test
