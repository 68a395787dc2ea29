// Gives the library access to the private parts of its public classes.
#pragma once

#include <embedbag/core/config.hpp>

#include <cstdint>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A public class befriends this struct, and keeps its library-only state in a private member named `internals_`.
struct access {
  template <class Owner>
  EMBEDBAG_INLINE static constexpr auto internals(Owner& owner) -> decltype((owner.internals_)) {
    return owner.internals_;
  }

  /// Calls a private constructor.
  template <class Owner, class... Arguments>
  static Owner make(const Arguments&... arguments) {
    return Owner(arguments...);
  }
};

template <class Owner>
EMBEDBAG_INLINE constexpr auto internals(Owner& owner) -> decltype(access::internals(owner)) {
  return access::internals(owner);
}

template <class Owner>
using internals_of = std::remove_cvref_t<decltype(internals(std::declval<Owner&>()))>;

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL

/// Internal, like `detail`, but this namespace has the same name in files compiled with different -march flags.
namespace embedbag::inline EMBEDBAG_ABI::whole_program {

using any_function = void (*)();

/// If the linker reports this as undefined, include <embedbag/kernels.hpp> in one file, or link embedbag::kernels.
template <int Part>
const any_function* compiled_kernels();
inline std::uint64_t last_state_token = 0;

}  // namespace embedbag::inline EMBEDBAG_ABI::whole_program
