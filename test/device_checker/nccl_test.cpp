// A sharded collection over NCCL, with a thread and a device for each rank.
#include <embedbag/nccl.hpp>
#include <embedbag/sharding.hpp>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <latch>
#include <thread>

#include "device_checker/checker.hpp"
#include "support/back_end.hpp"
#include "support/catch.hpp"

namespace test {
namespace {

constexpr std::size_t ranks = 2;

struct nccl_trainer {
  back_end gpu;
  eb::nccl_communicator links;
  eb::sharded_collection<eb::layout::f32, eb::nccl_communicator, space> model;
  eb::optimizer::rowwise_adagrad<space> adagrad{model, {}};
  array<std::int64_t> ids = upload<std::int64_t>({1, 2, 2, 3, 4, 4, 0, 1});
  f32_matrix out{1, 16};
  eb::routed_batch<space> routed;

  nccl_trainer(ncclComm_t comm, const eb::nccl_options& options)
      : links(comm, options),
        model(gpu, links,
              {{{"rows", 9, 4}, {"columns", 9, 4}, {"small", 5, 4}, {"smaller", 2, 4}},
               {{"a", "rows"}, {"b", "columns"}, {"c", "small"}, {"d", "smaller"}}},
              {{{"rows"},
                {"columns", eb::sharding::columns},
                {"small", eb::sharding::replicated},
                {"smaller", eb::sharding::replicated}}}) {}

  void step() {
    eb::route_batch(gpu, model, eb::fixed_bags(ids, 2), routed);
    eb::lookup(gpu, model, routed, out);
    eb::backward_update(gpu, adagrad, model, routed, out);
    gpu.synchronize();
  }
};

/// What function(the rank's trainer, its ncclComm_t) returns on each rank.
template <class Function>
auto on_each_rank(const Function& function, const eb::nccl_options& options = {}) {
  std::array<ncclComm_t, ranks> comms = {};
  REQUIRE(ncclCommInitAll(comms.data(), ranks, nullptr) == ncclSuccess);
  std::array<std::invoke_result_t<Function, nccl_trainer&, ncclComm_t>, ranks> results;
  std::latch all_made(ranks);  // or a rank could cut the link while another's constructor is still waiting on it
  std::array<std::jthread, ranks> threads;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      cudaSetDevice(static_cast<int>(rank));
      nccl_trainer training(comms[rank], options);
      all_made.arrive_and_wait();
      results[rank] = function(training, comms[rank]);
      if (!training.links.aborted()) ncclCommDestroy(comms[rank]);
    });
  }
  for (std::jthread& thread : threads) thread.join();
  return results;
}

TEST_CASE("a warm sharded step waits for its stream alone") {
  const auto count_step = [](nccl_trainer& training, ncclComm_t /*comm*/) {
    training.step();
    training.step();
    checker::counts() = {};
    training.step();
    return checker::counts();
  };
  for (const checker::call_counts& counted : on_each_rank(count_step)) {
    CHECK(counted.device_waits == 0);
    CHECK(counted.allocations == 0);
  }
}

TEST_CASE("a link that breaks at any transfer of a step is an error on all ranks") {
  struct outcomes {
    eb::status first;
    eb::status later;
    bool aborted = false;
  };
  const int transfers = GENERATE(range(0, 10));
  const auto cut_link = [transfers](nccl_trainer& training, ncclComm_t comm) {
    checker::cut_link_after(comm, transfers);
    const auto train = [&] {
      training.step();
      training.step();
    };
    return outcomes{outcome_of(train), outcome_of(train), training.links.aborted()};
  };
  for (const outcomes& seen : on_each_rank(cut_link)) {
    CHECK(refused(seen.first, eb::errc::transport, {"NCCL failed", "network error"}));
    CHECK(refused(seen.later, eb::errc::transport, {"aborted"}));
    CHECK(seen.aborted);
  }
}

TEST_CASE("a rank whose peer falls silent gets an error after the timeout") {
  std::latch gave_up(1);
  const auto step_alone = [&](nccl_trainer& training, ncclComm_t comm) {
    if (training.links.rank() == 1) {
      gave_up.wait();
      return outcome_of([&] { eb::nccl_communicator(comm, {.timeout = std::chrono::seconds(0)}); });
    }
    const eb::status outcome = outcome_of([&] { training.step(); });
    gave_up.count_down();
    return training.links.aborted() ? outcome : eb::status();
  };
  const auto outcomes = on_each_rank(step_alone, {.timeout = std::chrono::seconds(3)});
  CHECK(refused(outcomes[0], eb::errc::transport, {"timeout of 3"}));
  CHECK(refused(outcomes[1], eb::errc::bad_argument, {"timeout"}));
}

}  // namespace
}  // namespace test
