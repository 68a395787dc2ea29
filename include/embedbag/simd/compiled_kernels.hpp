// The seam behind which kernels can be compiled once.
#pragma once

#include <embedbag/core/access.hpp>

#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A kernel's place in compiled_kernels, if it has one: see kernels/shipped.hpp.
template <class Kernel>
inline constexpr int compiled_index = -1;

/// Calls Kernel::run(arguments...), and compiles it here only if no other file does.
template <class Kernel, class... Arguments>
auto run_shipped(Arguments&&... arguments) -> decltype(Kernel::run(std::forward<Arguments>(arguments)...)) {
  if constexpr (compiled_index<Kernel> < 0) {
    return Kernel::run(std::forward<Arguments>(arguments)...);
  } else {
    using function = decltype(Kernel::run);
    return reinterpret_cast<function*>(whole_program::compiled_kernels[compiled_index<Kernel>])(
        std::forward<Arguments>(arguments)...);
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
