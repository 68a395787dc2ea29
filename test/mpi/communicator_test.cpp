#include <embedbag/mpi.hpp>
#include <embedbag/trace.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "support/catch.hpp"

namespace eb = embedbag;
using Catch::Matchers::ContainsSubstring;

namespace {

struct traced {
  eb::recorder_ref target;
  eb::recorder_ref recorder() const { return target; }
};

using counts = std::vector<std::int64_t>;

// Some pairs of ranks exchange nothing, and some more than MPI sends eagerly.
std::int64_t count_between(int from, int to) { return std::int64_t{(from + 2 * to + 1) % 4} * 1000; }

void append_message(std::vector<std::int32_t>& values, int from, int to) {
  for (int i = 0; i < count_between(from, to); ++i) values.push_back((from * 10 + to) * 10'000 + i);
}

}  // namespace

TEST_CASE("all_to_all and all_gather deliver in rank order, whole or in pieces") {
  const std::int64_t piece = GENERATE(1 << 30, 4001, 7);
  eb::mpi_communicator ranks(MPI_COMM_WORLD, {.max_message_bytes = piece});
  eb::trace_recorder recorder;
  traced backend{recorder};

  std::vector<std::int32_t> send;
  std::vector<std::int32_t> wanted;
  std::vector<std::int32_t> wanted_gathered;
  counts send_counts;
  counts receive_counts;
  for (int peer = 0; peer < ranks.size(); ++peer) {
    append_message(send, ranks.rank(), peer);
    append_message(wanted, peer, ranks.rank());
    send_counts.push_back(count_between(ranks.rank(), peer));
    receive_counts.push_back(count_between(peer, ranks.rank()));
    wanted_gathered.insert(wanted_gathered.end(), {peer, -peer, 7});
  }
  wanted.push_back(-1);
  std::vector<std::int32_t> received(wanted.size(), -1);
  eb::all_to_all(backend, ranks, send, send_counts, received, receive_counts);
  CHECK(received == wanted);

  std::vector<std::int32_t> gathered(wanted_gathered.size());
  eb::all_gather(backend, ranks, std::vector<std::int32_t>{ranks.rank(), -ranks.rank(), 7}, gathered);
  CHECK(gathered == wanted_gathered);
  CHECK(recorder.totals().at(0).name == "exchange");
  CHECK(recorder.totals().at(0).calls == 2);
}

TEST_CASE("all_reduce adds in rank order") {
  eb::mpi_communicator ranks(MPI_COMM_WORLD);
  traced backend;
  const auto size = static_cast<std::size_t>(GENERATE(0, 1, 5, 1001));
  // Each 1 is lost or kept according to the order.
  const auto term = [](int rank, std::size_t i) {
    constexpr float terms[] = {1e8F, 1, -1e8F, 1, 3};
    return terms[(static_cast<std::size_t>(rank) + i) % 5];
  };
  std::vector<float> values(size);
  std::vector<float> wanted(size);
  for (std::size_t i = 0; i < size; ++i) {
    values[i] = term(ranks.rank(), i);
    for (int rank = 0; rank < ranks.size(); ++rank) wanted[i] += term(rank, i);
  }
  eb::all_reduce(backend, ranks, values);
  CHECK(values == wanted);
}

TEST_CASE("one rank's failure becomes every rank's") {
  eb::mpi_communicator ranks(MPI_COMM_WORLD);
  traced backend;
  CHECK(eb::detail::agree(backend, ranks, {}).ok());

  const int first = ranks.size() / 2;
  const eb::status mine = ranks.rank() < first ? eb::status() : eb::status(eb::errc::bad_id, {"id ", ranks.rank()}, 9);
  const eb::status agreed = eb::detail::agree(backend, ranks, mine);
  CHECK(agreed.code() == eb::errc::bad_id);
  CHECK(agreed.position() == 9);
  CHECK(agreed.message() == "rank " + std::to_string(first) + ": id " + std::to_string(first));
}

TEST_CASE("the caller's own messages do not mix with the library's") {
  eb::mpi_communicator ranks(MPI_COMM_WORLD);
  traced backend;
  int own = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Irecv(&own, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);

  const counts ones(static_cast<std::size_t>(ranks.size()), 1);
  counts received(ones.size());
  eb::all_to_all(backend, ranks, ones, ones, received, ones);
  const int answer = 42;
  MPI_Send(&answer, 1, MPI_INT, ranks.rank(), 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(own == 42);
  CHECK(received == ones);
}

TEST_CASE("bad communicators, options and counts are refused") {
  CHECK_THROWS_WITH(eb::mpi_communicator(MPI_COMM_NULL), ContainsSubstring("MPI_COMM_NULL"));
  CHECK_THROWS_WITH(eb::mpi_communicator(MPI_COMM_WORLD, {.max_message_bytes = 0}), ContainsSubstring("bytes is 0"));

  eb::mpi_communicator ranks(MPI_COMM_WORLD);
  traced backend;
  const counts twos(static_cast<std::size_t>(ranks.size()), 2);
  const counts ones(twos.size(), 1);
  const counts send(2 * twos.size());
  counts receive(send.size());
  CHECK_THROWS_WITH(eb::all_to_all(backend, ranks, send, {}, receive, twos), ContainsSubstring("send_counts has 0"));
  CHECK_THROWS_WITH(eb::all_to_all(backend, ranks, ones, twos, receive, twos), ContainsSubstring("] is 2, but send"));
  CHECK_THROWS_WITH(eb::all_to_all(backend, ranks, send, ones, receive, twos), ContainsSubstring("sends itself 1"));
  CHECK_THROWS_WITH(eb::all_gather(backend, ranks, counts(3), receive), ContainsSubstring("send 3 each"));
  if (ranks.size() == 1) return;

  CHECK_THROWS_WITH(eb::mpi_communicator(MPI_COMM_WORLD, {.max_message_bytes = 100 + ranks.rank()}),
                    ContainsSubstring("the same on all ranks"));
  counts too_many = twos;
  too_many[static_cast<std::size_t>(ranks.rank())] = 1;
  CHECK_THROWS_WITH(eb::all_to_all(backend, ranks, send, ones, receive, too_many), ContainsSubstring("sent 8 bytes"));
}

// It needs over 4 GiB, so it runs only when asked for: mpirun -n 2 mpi_tests '[large]'
TEST_CASE("a message may be longer than an int can count", "[.][large]") {
  eb::mpi_communicator ranks(MPI_COMM_WORLD);
  traced backend;
  constexpr std::int64_t size = (std::int64_t{1} << 31) + 5;
  const bool sends = ranks.rank() == 0;
  const bool receives = ranks.rank() == ranks.size() - 1;
  counts send_counts(static_cast<std::size_t>(ranks.size()));
  counts receive_counts = send_counts;
  send_counts.at(send_counts.size() - 1) = sends ? size : 0;
  receive_counts.at(0) = receives ? size : 0;
  std::vector<char> send(sends ? size : 0, 'a');
  std::vector<char> received(receives ? size : 0);
  if (sends) send.back() = 'z';

  eb::all_to_all(backend, ranks, send, send_counts, received, receive_counts);
  if (receives)
    CHECK(std::find_if(received.begin(), received.end(), [](char c) { return c != 'a'; }) == received.end() - 1);
  if (receives) CHECK(received.back() == 'z');
}
