#include <mpi.h>

#include "support/run_tests.hpp"

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  // The other ranks may be waiting for one that failed.
  if (run_tests(argc, argv) != 0) MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Finalize();
}
