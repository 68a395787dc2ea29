// Comes first in every checked file. It shows launch.hpp the macros that nvcc would, so that its real code is what
// runs.
#pragma once

#include <embedbag/backend/cuda/grid.hpp>
#include <embedbag/backend/cuda/system/runtime.hpp>
#include <embedbag/backend/cuda/tuning.hpp>
#include <embedbag/core/arithmetic.hpp>

#include "device_checker/kernel_language.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __CUDACC__         // NOLINT(readability-identifier-naming)
#define __CUDA_ARCH__ 900  // NOLINT(readability-identifier-naming)
#include <embedbag/backend/cuda/system/launch.hpp>
#undef __CUDACC__
#undef __CUDA_ARCH__
// NOLINTEND(bugprone-reserved-identifier)
