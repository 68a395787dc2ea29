// The MPI communicator. It links CMake's embedbag::mpi, and runs under mpirun.
#include <embedbag/backend/host/host.hpp>
#include <embedbag/mpi.hpp>

#include <array>

#include "expect.hpp"

namespace eb = embedbag;

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  eb::backend::host cpu;
  const eb::mpi_communicator plain(MPI_COMM_WORLD);
  eb::mpi_communicator ranks(MPI_COMM_WORLD, eb::mpi_options{.reads_device_memory = false, .max_message_bytes = 8});
  EXPECT(ranks.size() == 2 && ranks.rank() == plain.rank());
  std::array<float, 3> values{1, 2, static_cast<float>(ranks.rank())};
  eb::all_reduce(cpu, ranks, values);
  EXPECT(close_to(values, {2, 4, 1}));
  MPI_Finalize();
}
