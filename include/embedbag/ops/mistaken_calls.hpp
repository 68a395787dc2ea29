// Fallback overloads for calls that match no real one, so that the compiler explains the mistake instead of listing
// every candidate. Their deduced return types put that message before any other error.
#pragma once

#include <embedbag/seam/arguments.hpp>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

template <class... Arguments>
inline constexpr bool are_lookup_arguments = false;
template <back_end Backend, model_like Model, collection_batch Batch, collection_matrices Out, class... Rest>
inline constexpr bool are_lookup_arguments<Backend, Model, Batch, Out, Rest...> = true;

template <class... Arguments>
auto refuse_arguments() {
  static_assert(never<Arguments...>,
                "the arguments are (backend, table, batch, matrix), and an optimizer goes before the table. The batch "
                "comes from bags, bags_from_starts or fixed_bags, and the matrix is a matrix or a matrix_view");
}

}  // namespace EMBEDBAG_DETAIL

/// @cond

template <pooling_rule Pooling, class... Arguments>
  requires(!detail::are_lookup_arguments<Arguments...>)
EMBEDBAG_API auto lookup(const Arguments&...) {
  return detail::refuse_arguments<Arguments...>();
}

template <pooling_rule Pooling, class... Arguments>
  requires(!detail::are_lookup_arguments<Arguments...>)
EMBEDBAG_API auto backward(const Arguments&...) {
  return detail::refuse_arguments<Arguments...>();
}

template <pooling_rule Pooling, class Backend, class Optimizer, class... Arguments>
  requires(!detail::are_lookup_arguments<Backend, Arguments...>)
EMBEDBAG_API auto backward_update(const Backend&, const Optimizer&, const Arguments&...) {
  return detail::refuse_arguments<Arguments...>();
}

/// @endcond

}  // namespace embedbag::inline EMBEDBAG_ABI
