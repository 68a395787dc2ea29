// Runs a kernel on the instruction set chosen at run time.
#pragma once

#include <embedbag/core/entry.hpp>
#include <embedbag/simd/avx2.hpp>
#include <embedbag/simd/avx512.hpp>
#include <embedbag/simd/isa.hpp>
#include <embedbag/simd/neon.hpp>
#include <embedbag/simd/portable.hpp>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Calls `function` with the team of `set`, which the processor must support, and returns its result. `function` itself
/// is not compiled for that instruction set.
template <class Result, class Function>
Result with_team([[maybe_unused]] isa set, [[maybe_unused]] const Function& function) {
#if defined(__CUDA_ARCH__)
  return Result();  // nvcc parses host code in its device pass too, and must not see host vector types there
#else
#if defined(EMBEDBAG_HAS_X86_KERNELS)
  if (set == isa::avx512) return function(avx512::team{});
  if (set == isa::avx2) return function(avx2::team{});
#elif defined(EMBEDBAG_HAS_NEON_KERNELS)
  if (set == isa::neon) return function(neon::team{});
#endif
  return function(portable::team{});
#endif
}

struct call_with_team {
  template <simd::team Team, class Kernel>
  EMBEDBAG_LAMBDA static auto run(Team team, const Kernel& shared) {
    const Kernel kernel = shared;  // a local copy, which no store can alias
    return kernel(team);
  }
};

template <class Kernel, class Result = void>
struct dispatched {
  static Result run(isa set, const Kernel& kernel) {
    return with_team<Result>(
        set, [&]<class Team>(Team /*team*/) { return Team::template enter<call_with_team, const Kernel&>(kernel); });
  }
};

/// Calls kernel(team), compiled for `set`.
template <class Result = void, class Kernel>
Result run_kernel(isa set, const Kernel& kernel) {
  return entry<dispatched<Kernel, Result>>()(set, kernel);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
