// The library with backend::cuda, and owners of device and pinned memory. It needs Thrust.
#pragma once

#include <embedbag/backend/cuda/cuda.hpp>
#include <embedbag/embedbag.hpp>
