// Instruction sets, and which of them this processor has.
#pragma once

#include <embedbag/core/config.hpp>

#include <cstdint>

// On Windows, GCC spills wide vectors to a stack that it has not aligned (its bug 54412). Clang does align it.
#if defined(__x86_64__) && !defined(EMBEDBAG_FREESTANDING) && (defined(__clang__) || !defined(_WIN32))
#define EMBEDBAG_HAS_X86_KERNELS
#include <cpuid.h>
#elif defined(__aarch64__)
#define EMBEDBAG_HAS_NEON_KERNELS
#endif

namespace embedbag::inline EMBEDBAG_ABI {

/// The instruction sets that host kernels are built for, narrowest first.
enum class isa : std::uint8_t { portable, neon, avx2, avx512 };

/// Returns the instruction set's name, such as "avx2".
EMBEDBAG_API constexpr const char* name(isa set) {
  constexpr const char* names[] = {"portable", "neon", "avx2", "avx512"};
  return names[static_cast<int>(set)];
}

#ifdef EMBEDBAG_HAS_X86_KERNELS
namespace EMBEDBAG_DETAIL {

/// Uses cpuid directly: __builtin_cpu_supports would add 5 KB of processor names to every program.
EMBEDBAG_COLD inline isa widest_x86_isa() {
  const auto has_all = [](unsigned found, unsigned needed) { return (found & needed) == needed; };
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) == 0 || !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
      __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0) {
    return isa::portable;
  }
  // The operating system must also save the wider registers.
  constexpr unsigned ymm_state = 0x06;
  constexpr unsigned zmm_state = 0xe0;
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));
  if (!has_all(ebx, bit_AVX2) || !has_all(saved, ymm_state)) return isa::portable;
  constexpr unsigned avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL;
  return has_all(ebx, avx512) && has_all(saved, zmm_state) ? isa::avx512 : isa::avx2;
}

}  // namespace EMBEDBAG_DETAIL
#endif

/// Returns the widest instruction set, up to `limit`, that this processor supports.
EMBEDBAG_API inline isa best_isa([[maybe_unused]] isa limit = isa::avx512) {
#if defined(EMBEDBAG_HAS_X86_KERNELS)
  static const isa widest = detail::widest_x86_isa();
  if (limit >= isa::avx2) return limit < widest ? limit : widest;
#elif defined(EMBEDBAG_HAS_NEON_KERNELS)
  if (limit >= isa::neon) return isa::neon;
#endif
  return isa::portable;
}

namespace EMBEDBAG_DETAIL {

/// Whether the kernels of `set`, which this processor must support, may use AVX-512 VNNI.
inline bool has_vnni([[maybe_unused]] isa set) {
#ifdef EMBEDBAG_HAS_X86_KERNELS
  static const bool is_present = [] {
    unsigned ecx = 0;
    unsigned unused = 0;
    return __get_cpuid_count(7, 0, &unused, &unused, &ecx, &unused) != 0 && (ecx & bit_AVX512VNNI) != 0;
  }();
  return set == isa::avx512 && is_present;
#else
  return false;
#endif
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
