// Instruction sets, and which of them this processor has.
#pragma once

#include <embedbag/core/config.hpp>

#include <cstdint>

#if defined(__x86_64__) && !defined(EMBEDBAG_FREESTANDING)
#define EMBEDBAG_HAS_X86_KERNELS
#elif defined(__aarch64__)
#define EMBEDBAG_HAS_NEON_KERNELS
#endif

namespace embedbag::inline EMBEDBAG_ABI {

/// The instruction sets that host kernels are built for, narrowest first.
enum class isa : std::uint8_t { portable, neon, avx2, avx512 };

constexpr const char* name(isa set) {
  constexpr const char* names[] = {"portable", "neon", "avx2", "avx512"};
  return names[static_cast<int>(set)];
}

/// The widest instruction set, up to `limit`, that this processor runs.
inline isa best_isa([[maybe_unused]] isa limit = isa::avx512) {
#if defined(EMBEDBAG_HAS_X86_KERNELS)
  __builtin_cpu_init();  // in case this runs before the run-time library's own constructor
  // Every processor with AVX2 and FMA also has F16C.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  if (has_avx512 && limit >= isa::avx512) return isa::avx512;
  if (has_avx2 && limit >= isa::avx2) return isa::avx2;
#elif defined(EMBEDBAG_HAS_NEON_KERNELS)
  if (limit >= isa::neon) return isa::neon;
#endif
  return isa::portable;
}

}  // namespace embedbag::inline EMBEDBAG_ABI
