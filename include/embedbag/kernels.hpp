// Compiles the host kernels of the shipped policies. Include it in one file of a program whose files all define
// EMBEDBAG_SEPARATE_KERNELS, and optimise that file. The CMake target embedbag::kernels does all of this.
#pragma once

#include <embedbag/embedbag.hpp>

#if defined(EMBEDBAG_SEPARATE_KERNELS) && !defined(EMBEDBAG_FREESTANDING) && !defined(__CUDA_ARCH__)
namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

template <class List>
struct kernel_table;

template <class... Kernels>
struct kernel_table<kernel_list<Kernels...>> {
  static inline void (*const entries[])() = {reinterpret_cast<void (*)()>(&Kernels::run)...};
};

}  // namespace EMBEDBAG_DETAIL

// NOLINTNEXTLINE(misc-definitions-in-headers): one file includes this
void (*const* const whole_program::compiled_kernels)() = detail::kernel_table<detail::shipped_kernels>::entries;

}  // namespace embedbag::inline EMBEDBAG_ABI
#endif
