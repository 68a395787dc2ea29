// The MPI communicator on the CUDA back end's memory, which on Thrust's OpenMP system MPI can read.
#include <embedbag/backend/cuda/cuda.hpp>
#include <embedbag/mpi.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/catch.hpp"

namespace eb = embedbag;

namespace {

const void* first_sent = nullptr;

}  // namespace

// MPI's profiling interface lets a program stand in front of any of its functions.
// NOLINTNEXTLINE(readability-*)
int MPI_Isend(const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request* request) {
  if (first_sent == nullptr) first_sent = data;
  return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

TEST_CASE("device memory reaches MPI only if MPI is said to read it") {
  const bool direct = GENERATE(false, true);
  eb::mpi_communicator ranks(MPI_COMM_WORLD, {.reads_device_memory = direct});
  eb::backend::cuda gpu;
  eb::buffer<int, eb::memory::device> send(ranks.size());
  eb::buffer<int, eb::memory::device> received(ranks.size());
  std::vector<int> from_each;
  std::vector<int> sums;
  for (int peer = 0; peer < ranks.size(); ++peer) {
    send.data()[peer] = 10 * ranks.rank() + peer;
    from_each.push_back(10 * peer + ranks.rank());
    sums.push_back(ranks.size() * (5 * (ranks.size() - 1) + peer));
  }

  first_sent = nullptr;
  const std::vector<std::int64_t> ones(static_cast<std::size_t>(ranks.size()), 1);
  eb::all_to_all(gpu, ranks, send, ones, received, ones);
  CHECK((first_sent == send.data()) == direct);
  CHECK(std::vector(received.data(), received.data() + received.size()) == from_each);

  eb::all_reduce(gpu, ranks, send);
  CHECK(std::vector(send.data(), send.data() + send.size()) == sums);
}
