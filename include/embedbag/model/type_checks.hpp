// What a call can check of its arguments' types. The deduced return types make compilers print these messages before
// any error that follows from the mistake.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/core/matrix.hpp>
#include <embedbag/model/model_ref.hpp>

#include <concepts>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

template <back_end Backend, class... Arguments>
constexpr auto require_reachable() {
  static_assert(
      (reachable_from<typename std::remove_cvref_t<Arguments>::space_type, typename Backend::space_type> && ...),
      "an argument is in a memory space that this back end cannot reach: copy_to() moves data between spaces");
}

template <std::floating_point T, class Element>
constexpr auto require_element_for() {
  static_assert(std::same_as<arithmetic_of<Element>, T>,
                "an f64 table goes with matrices and slices of double, and any other with float, float16 or bfloat16");
}

template <back_end Backend, matrix_like Matrix>
constexpr auto require_output() {
  require_reachable<Backend, Matrix>();
  static_assert(writable_matrix<Matrix>, "this call writes the matrix, which is const or a read-only view");
}

template <back_end Backend, matrix_like Matrix>
any_matrix output_of(Matrix& results) {
  require_output<Backend, Matrix>();
  return any_matrix::of(results.view());
}

template <row_layout Layout>
constexpr auto require_trainable() {
  static_assert(trainable_layout<Layout>,
                "an optimizer cannot update a quantised or read-only layout: train in floats, then convert()");
}

template <back_end Backend, model_like Model>
constexpr auto require_writable() {
  require_reachable<Backend, Model>();
  static_assert(writable_model<Model>, "this call writes the table, which is const or a read-only view");
}

template <row_layout Layout>
constexpr auto require_encodable() {
  static_assert(encodable_layout<Layout>, "this layout can only be read: it has no store() or store_row()");
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
