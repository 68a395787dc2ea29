// Chooses what `detail::gpu` is made of. All the other headers here are the same text on every Thrust system.
#pragma once

#include <thrust/device_ptr.h>

#if THRUST_DEVICE_SYSTEM == THRUST_DEVICE_SYSTEM_CUDA
#include <embedbag/backend/cuda/system/launch.hpp>
#include <embedbag/backend/cuda/system/runtime.hpp>
#else
#include <embedbag/backend/cuda/system/twin.hpp>
#endif
