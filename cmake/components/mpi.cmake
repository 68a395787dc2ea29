# embedbag::mpi
if(NOT TARGET MPI::MPI_CXX)
  find_package(MPI 3 QUIET COMPONENTS CXX ${embedbag_component_scope})
endif()
if(NOT TARGET MPI::MPI_CXX)
  set(problem "needs MPI 3 or later: install libopenmpi-dev, or set MPI_HOME")
  return()
endif()

embedbag_define_component(mpi MPI::MPI_CXX)
