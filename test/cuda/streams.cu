// What only a GPU has: streams, graphs, and CUDA's own failures.
#include <embedbag/cuda.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>

#include "cuda/trainer.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

struct owned_stream {
  cudaStream_t handle = nullptr;

  explicit owned_stream(unsigned flags = cudaStreamNonBlocking) {
    REQUIRE(cudaStreamCreateWithFlags(&handle, flags) == cudaSuccess);
  }
  owned_stream(const owned_stream&) = delete;
  ~owned_stream() { cudaStreamDestroy(handle); }
};

/// A capture fails if anything in it waits or allocates.
class captured_step {
 public:
  explicit captured_step(small_trainer<back_end>& training) : stream_(training.backend.stream()) {
    REQUIRE(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal) == cudaSuccess);
    CHECK_NOTHROW(training.step());
    REQUIRE(cudaStreamEndCapture(stream_, &graph_) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&ready_, graph_, 0) == cudaSuccess);
  }
  captured_step(const captured_step&) = delete;
  ~captured_step() {
    cudaGraphExecDestroy(ready_);
    cudaGraphDestroy(graph_);
  }

  void replay() const { REQUIRE(cudaGraphLaunch(ready_, stream_) == cudaSuccess); }

  std::size_t launches() const {
    std::size_t nodes = 0;
    REQUIRE(cudaGraphGetNodes(graph_, nullptr, &nodes) == cudaSuccess);
    return nodes;
  }

 private:
  cudaStream_t stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t ready_ = nullptr;
};

TEST_CASE("a warm step can be captured, and each replay is a new step") {
  const owned_stream stream;
  back_end gpu({.stream = stream.handle});
  small_trainer<back_end> training(gpu, 40);
  training.step();
  const captured_step graph(training);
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

TEST_CASE("launches do not grow with the features") {
  const auto launches_for = [](std::int64_t features) {
    const owned_stream stream;
    back_end gpu({.stream = stream.handle});
    small_trainer<back_end> training(gpu, features);
    // Enough ids, in no bag, for the sort to take the same path whatever the features.
    training.ids = array<std::int64_t>(100'000);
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
