// Many GPUs over NCCL, for <embedbag/sharding.hpp>. CMake: embedbag::nccl.
#pragma once

#include <embedbag/cuda.hpp>
#include <embedbag/sharding/communicator.hpp>
#include <embedbag/sharding/nccl_communicator.hpp>
