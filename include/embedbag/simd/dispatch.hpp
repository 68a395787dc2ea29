// Runs a kernel on the instruction set chosen at run time.
#pragma once

#include <embedbag/simd/avx2.hpp>
#include <embedbag/simd/avx512.hpp>
#include <embedbag/simd/isa.hpp>
#include <embedbag/simd/neon.hpp>
#include <embedbag/simd/portable.hpp>

namespace embedbag::inline EMBEDBAG_ABI::detail::inline EMBEDBAG_BASELINE {

/// Calls kernel(team), compiled for `set`, which the processor must have.
template <class Result = void, class Kernel>
Result run_kernel([[maybe_unused]] isa set, [[maybe_unused]] const Kernel& kernel) {
#if defined(__CUDA_ARCH__)
  return Result();  // nvcc reads host code in its device pass too, but must not meet host vectors there
#else
#if defined(EMBEDBAG_HAS_X86_KERNELS)
  if (set == isa::avx2) return avx2::run(kernel);
  if (set == isa::avx512) return avx512::run(kernel);
#elif defined(EMBEDBAG_HAS_NEON_KERNELS)
  if (set == isa::neon) return neon::run(kernel);
#endif
  return portable::run(kernel);
#endif
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail::inline EMBEDBAG_BASELINE
