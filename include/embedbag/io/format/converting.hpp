// Copies a tensor of a file into a table, and converts it on the way.
#pragma once

#include <embedbag/engine/convert.hpp>
#include <embedbag/io/format/tensor_file.hpp>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Returns the tensor, with its layout set to int8_rows if it is int8 and has no layout.
inline tensor_info with_int8_named(tensor_info tensor) {
  if (tensor.layout.empty() && is_stored_as(tensor, stored_layout::of<int8_rows>())) {
    tensor.layout = int8_rows::name();
    tensor.dim = stored_width(tensor);
  }
  return tensor;
}

/// Returns the tensor if it can be used in place. Otherwise returns an aligned, little-endian, row-major copy held in
/// `storage`. The dtype must be a known one.
inline tensor_info straightened(tensor_info tensor, any_buffer& storage, const any_allocator& allocator) {
  const std::int64_t element_bytes = find_dtype(&dtype_spelling::safetensors, tensor.dtype)->bytes;
  if (is_aligned(tensor, static_cast<std::size_t>(element_bytes)) && check_plain_order(tensor).ok()) return tensor;
  storage = any_buffer(allocator, std::ssize(tensor.bytes), 1);
  copy_stored(space_value<memory::host>, tensor, static_cast<std::size_t>(element_bytes), storage.as<void>(),
              stored_width(tensor));
  tensor.bytes = {storage.as<std::byte>(), tensor.bytes.size()};
  tensor.big_endian = tensor.fortran_order = false;
  return tensor;
}

/// Converts host rows, on this back end's threads.
inline status convert_rows(backend::host& cpu, const any_rows& from, const any_rows& to,
                           const conversion_kernels<backend::host>& kernels) {
  return entry<convert_tables<backend::host, false>>()(cpu, {.sole = {from}}, {.sole = {to}}, kernels);
}

template <storable_layout Stored>
status convert_stored(const tensor_info& tensor, const loaded_layout& wanted,
                      const conversion_kernels<backend::host>& kernels, const row_maker& make,
                      const any_allocator& allocator) {
  any_buffer storage;
  table_view<const Stored> rows;
  EMBEDBAG_TRY(view_stored(straightened(tensor, storage, allocator), Stored{}, rows));
  // Rows of width zero take no bytes in the file, so a tiny file could request any amount of memory.
  if (rows.dim() == 0 && wanted.row_size(0) > 0)
    return {errc::bad_shape, {"tensor \"", tensor.name, "\" has no columns to convert to ", wanted.name}};
  const any_rows loaded = make(rows.rows(), rows.dim());
  backend::host cpu;
  return rows.dim() > 0 ? convert_rows(cpu, any_rows::of(rows), loaded, kernels) : status();
}

inline status load_stored(const tensor_info& tensor, const loaded_layout& wanted, const row_maker& make,
                          const any_allocator& allocator) {
  EMBEDBAG_TRY(check_table_rank(tensor));
  const tensor_info named = is_stored_as(tensor, wanted) ? tensor : with_int8_named(tensor);
  if (wanted.from_floats.convert != nullptr && !named.layout.empty() && named.layout != wanted.name &&
      find_dtype(&dtype_spelling::safetensors, named.dtype) != nullptr) {
    return named.layout == layout::f64::name()
               ? convert_stored<layout::f64>(named, wanted, wanted.from_doubles, make, allocator)
               : convert_stored<loadable_float_layout>(named, wanted, wanted.from_floats, make, allocator);
  }
  std::int64_t dim = 0;
  EMBEDBAG_TRY(find_stored_dim(tensor, wanted, dim));
  copy_stored(space_value<memory::host>, tensor, make(tensor.extents[0], dim));
  return {};
}

inline void load_tensor::run(const opened_file& file, std::string_view name, const loaded_layout& wanted,
                             const row_maker& make, const any_allocator& allocator) {
  require(file.blame(check_whole_model(file.index)));
  require(file.with_tensor(name, [&](const tensor_info& tensor) {
    EMBEDBAG_TRY(verify_tensor({}, file.index, name));
    return load_stored(tensor, wanted, make, allocator);
  }));
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
