// Copies into a back end's memory space. Every copy waits for the device, and has finished when it returns.
#pragma once

#include <embedbag/backend/footprint.hpp>
#include <embedbag/model/collection.hpp>
#include <embedbag/model/mixed_collection.hpp>
#include <embedbag/seam/arguments.hpp>
#include <embedbag/table/table.hpp>

#include <concepts>
#include <cstdint>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

namespace EMBEDBAG_DETAIL {

/// Fills an empty model that has the same tables. `space` can reach both.
struct copy_tables {
  static void run(const model_ref& from, const model_ref& to, const any_space& space);
};

/// The space whose calls copy between two others.
template <memory_space A, memory_space B>
inline constexpr const any_space& copying_space = space_value<std::conditional_t<std::same_as<A, memory::host>, B, A>>;

/// Returns an owner with the same tables.
template <memory_space Space, model_like Model>
auto empty_like(const Model& model) {
  using layout_type = layout_of<Model>;
  if constexpr (table_like<Model>) {
    require(check_table("the table", any_rows::of(model)));
    return table<layout_type, Space>(model.view().rows(), model.view().dim(), model.view().layout());
  } else if constexpr (!local_model<Model>) {
    return internals(model).template empty_like<Space>();
  } else if constexpr (!schema_model<Model>) {
    return dynamic_table<layout_type, Space>(model.capacity(), model.dim());
  } else if constexpr (may_have_keys<Model>) {
    checked_table_count(model.schema());
    return mixed_collection<layout_type, Space>(model.schema());
  } else {
    static_assert(std::is_empty_v<layout_type>,
                  "a collection owns tables of one plain layout: copy these one by one, and make a view of the copies");
    checked_table_count(model.schema());
    return collection<layout_type, Space>(model.schema());
  }
}

/// Checks the slices, and returns how many are in use.
struct count_used_slices {
  static std::int64_t run(const any_slices& slices, const any_space& space);
};

}  // namespace EMBEDBAG_DETAIL

/// Returns a copy of a model in the back end's memory space, with packed rows. A dynamic table keeps its options, keys,
/// usage, sightings and counters. Every copy_to() waits for the device, and has finished when it returns. Throws if a
/// view is invalid, or if the new tables cannot be constructed.
template <back_end Backend, model_like Model>
[[nodiscard]] EMBEDBAG_API auto copy_to(Backend& /*backend*/, const Model& from) {
  static_assert(!paged_layout<detail::layout_of<Model>>, "paged rows cannot be copied as they are: convert() them");
  using space = typename Backend::space_type;
  auto copy = detail::empty_like<space>(from);
  detail::entry<detail::copy_tables>()(detail::ref_of(from), detail::ref_of(copy),
                                       detail::copying_space<space, typename Model::space_type>);
  return copy;
}

/// Returns a copy of a matrix in the back end's memory space.
template <back_end Backend, matrix_like Matrix>
[[nodiscard]] EMBEDBAG_API matrix<detail::value_of<Matrix>, typename Backend::space_type> copy_to(Backend& /*backend*/,
                                                                                                  const Matrix& from) {
  const auto source = detail::footprint::of(detail::any_matrix::of(from.view()));
  detail::require(detail::check_footprint("the matrix", source));
  matrix<detail::value_of<Matrix>, typename Backend::space_type> copy(from.rows(), from.cols());
  detail::copy_packed(detail::copying_space<typename Backend::space_type, typename Matrix::space_type>, copy.data(),
                      source);
  return copy;
}

/// Returns a copy of an array, as a buffer in the back end's memory space.
template <back_end Backend, contiguous_array Array>
[[nodiscard]] EMBEDBAG_API auto copy_to(Backend& /*backend*/, const Array& from) {
  const array_view source(from);
  detail::require(detail::check_array("the array", source.data(), source.size()));
  auto copy =
      detail::uninitialized_buffer<detail::value_of<decltype(source)>, typename Backend::space_type>(source.size(), {});
  detail::copy_elements<typename Backend::space_type, detail::space_of<Array>>(copy.data(), source.data(),
                                                                               source.size());
  return copy;
}

/// Returns a copy of the slices that are in use, in the back end's memory space.
template <back_end Backend, slices_like Slices>
[[nodiscard]] EMBEDBAG_API indexed_slices<detail::value_of<Slices>, typename Backend::space_type> copy_to(
    Backend& /*backend*/, const Slices& from) {
  using to_space = typename Backend::space_type;
  using from_space = typename Slices::space_type;
  const detail::any_slices source = detail::any_slices::of(from.view());
  detail::footprint values = detail::footprint::of(source.values);
  values.rows = detail::entry<detail::count_used_slices>()(source, detail::space_value<from_space>);
  indexed_slices<detail::value_of<Slices>, to_space> copy(values.rows, values.row_size, source.dense_rows);
  detail::copy_elements<to_space, from_space>(copy.view().ids.data(), source.ids, values.rows);
  detail::copy_packed(detail::copying_space<to_space, from_space>, copy.view().values.data(), values);
  return copy;
}

}  // namespace embedbag::inline EMBEDBAG_ABI
