#include <embedbag/eigen.hpp>
#include <embedbag/mpi.hpp>

// It starts no MPI job: that it compiles and links is the test.
int main() {
  Eigen::Matrix<float, 2, 3, Eigen::RowMajor> values;
  int started = 1;
  MPI_Initialized(&started);
  return embedbag::eigen::as_table(values).dim() == 3 && started == 0 ? 0 : 1;
}
