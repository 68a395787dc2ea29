// Overloads that match only calls which no real one takes, so that the compiler says what is wrong with a call and does
// not list every candidate. Their deduced return types put those words before any other error.
#pragma once

#include <embedbag/engine/checks.hpp>
#include <embedbag/engine/update.hpp>
#include <embedbag/model/dynamic/dynamic_table.hpp>

#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

template <class Table>
concept one_table = table_like<Table> || requires(const Table& table) { table.stored_rows(); };

template <class Model>
concept has_features = requires(const Model& model) { model.schema(); };

template <class Batch>
concept one_batch = std::is_base_of_v<bags<typename Batch::space_type>, Batch>;

template <class Argument>
concept not_a_pooling = !pooling_rule<Argument>;

template <class... Arguments>
inline constexpr bool are_lookup_arguments = false;
template <back_end Backend, one_table Table, one_batch Batch, matrix_like Out, class... Rest>
inline constexpr bool are_lookup_arguments<Backend, Table, Batch, Out, Rest...> = true;

template <class... Arguments>
inline constexpr bool are_update_arguments = false;
template <class Backend, class Optimizer, class... Rest>
inline constexpr bool are_update_arguments<Backend, Optimizer, Rest...> = are_lookup_arguments<Backend, Rest...>;

template <class Table>
auto refuse_missing_pooling() {
  static_assert(never<Table>, "a call on one table needs a pooling, as in lookup<pooling::sum>(...)");
}

template <class... Arguments>
auto refuse_arguments() {
  constexpr bool on_collection = (has_features<Arguments> || ...);
  static_assert(!on_collection, "a collection's features have their own poolings: leave out the <pooling>");
  static_assert(on_collection,
                "the arguments are (backend, table, batch, matrix), and an optimizer goes before the table. The batch "
                "comes from bags, bags_from_starts or fixed_bags, and the matrix is a matrix or a matrix_view");
}

}  // namespace detail

/// @cond

template <back_end Backend, detail::one_table Table, detail::not_a_pooling... Rest>
auto lookup(Backend&, const Table&, const Rest&...) {
  return detail::refuse_missing_pooling<Table>();
}

template <back_end Backend, detail::one_table Table, detail::not_a_pooling... Rest>
auto lookup_or_insert(Backend&, const Table&, const Rest&...) {
  return detail::refuse_missing_pooling<Table>();
}

template <back_end Backend, detail::one_table Table, detail::not_a_pooling... Rest>
auto backward(Backend&, const Table&, const Rest&...) {
  return detail::refuse_missing_pooling<Table>();
}

template <back_end Backend, class Optimizer, detail::one_table Table, class Batch, class Gradient>
auto backward_update(Backend&, const Optimizer&, const Table&, const Batch&, const Gradient&,
                     const backward_update_options<typename Backend::space_type>& = {}) {
  return detail::refuse_missing_pooling<Table>();
}

template <pooling_rule Pooling, class... Arguments>
  requires(!detail::are_lookup_arguments<Arguments...>)
auto lookup(const Arguments&...) {
  return detail::refuse_arguments<Arguments...>();
}

template <pooling_rule Pooling, class... Arguments>
  requires(!detail::are_lookup_arguments<Arguments...>)
auto backward(const Arguments&...) {
  return detail::refuse_arguments<Arguments...>();
}

template <pooling_rule Pooling, class... Arguments>
  requires(!detail::are_update_arguments<Arguments...>)
auto backward_update(const Arguments&...) {
  return detail::refuse_arguments<Arguments...>();
}

template <pooling_rule Pooling, back_end Backend, table_like Table, class... Rest>
auto lookup_or_insert(Backend&, const Table&, const Rest&...) {
  static_assert(detail::never<Table>, "only a dynamic_table inserts keys: this table has all its rows, so use lookup");
}

/// @endcond

}  // namespace embedbag::inline EMBEDBAG_ABI
