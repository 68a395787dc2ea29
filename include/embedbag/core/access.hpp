// How the library reaches the parts of its public classes that are not for users.
#pragma once

#include <embedbag/core/config.hpp>

#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::detail {

/// A public class befriends this, and keeps what is for the library in a private member named `internals_`.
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

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
