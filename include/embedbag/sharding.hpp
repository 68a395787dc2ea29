// Collections sharded across ranks, on any communicator. <embedbag/mpi.hpp> and <embedbag/nccl.hpp> each provide one.
#pragma once

#include <embedbag/io.hpp>
#include <embedbag/sharding/planner.hpp>
#include <embedbag/sharding/publishing.hpp>
#include <embedbag/sharding/sharded_checkpoint.hpp>
#include <embedbag/sharding/sharded_collection.hpp>
