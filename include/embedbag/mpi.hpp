// Many processes over MPI. CMake: embedbag::mpi.
#pragma once

#include <embedbag/sharding/communicator.hpp>
#include <embedbag/sharding/mpi_communicator.hpp>
