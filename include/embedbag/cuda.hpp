// The library with backend::cuda, and owners of device and pinned memory. It needs Thrust.
#pragma once

#include <embedbag/backend/cuda/cuda.hpp>
#include <embedbag/embedbag.hpp>

// The compiled library has the engine only for the host.
#ifdef EMBEDBAG_SEPARATE_KERNELS
#include <embedbag/live/definitions.hpp>
#endif
