// Copies a tensor of a file into a table of any layout.
#pragma once

#include <embedbag/backend/host/host.hpp>
#include <embedbag/backend/table_view.hpp>
#include <embedbag/core/buffer.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/engine/convert.hpp>
#include <embedbag/io/format/stored_table.hpp>
#include <embedbag/io/format/tensor_info.hpp>
#include <embedbag/layout/floating.hpp>
#include <embedbag/layout/one_of.hpp>
#include <embedbag/layout/quantized.hpp>
#include <embedbag/model/table/table.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// With f64, these are all the library's layouts, so loading needs two kernels and not seven.
using shipped_float_layout = layout::one_of<layout::f32, layout::f16, layout::bf16, layout::q8, layout::q4, layout::q2>;

/// The tensor, or if it cannot be used in place a copy that can, in `storage`. Its dtype is a known one.
inline tensor_info straightened(tensor_info tensor, buffer<std::byte>& storage, allocator_ref<> allocator) {
  const std::int64_t element_bytes = find_dtype(&dtype_spelling::safetensors, tensor.dtype)->bytes;
  if (is_aligned(tensor, static_cast<std::size_t>(element_bytes)) && check_plain_order(tensor).ok()) return tensor;
  storage = uninitialized_buffer<std::byte>(static_cast<std::int64_t>(tensor.bytes.size()), allocator);
  copy_stored_bytes<memory::host>(tensor, static_cast<std::size_t>(element_bytes), storage.data(),
                                  stored_width(tensor));
  tensor.bytes = storage.elements();
  tensor.big_endian = tensor.fortran_order = false;
  return tensor;
}

template <storable_layout Stored, storable_layout Layout>
status convert_stored(const tensor_info& tensor, const Layout& wanted, table<Layout>& loaded,
                      allocator_ref<> allocator) {
  buffer<std::byte> storage;
  table_view<const Stored> rows;
  EMBEDBAG_TRY(view_stored(straightened(tensor, storage, allocator), Stored{}, rows));
  // Such rows take no bytes of the file, so a short one could ask for any amount of memory.
  if (rows.dim() == 0 && wanted.row_size(0) > 0) {
    return {errc::bad_shape, {"tensor \"", tensor.name, "\" has no columns to convert to ", wanted.name()}};
  }
  loaded = table<Layout>(rows.rows(), rows.dim(), wanted, allocator);
  backend::host cpu;
  return rows.dim() > 0 ? convert_model(cpu, rows, loaded) : status();
}

template <storable_layout Layout>
status load_stored(const tensor_info& tensor, const Layout& wanted, table<Layout>& loaded, allocator_ref<> allocator) {
  static_assert(!variant_layout<Layout> && !paged_layout<Layout>, "load needs one layout, with rows a stride apart");
  EMBEDBAG_TRY(check_table_rank(tensor));
  if constexpr (encodable_layout<Layout>) {
    if (!tensor.layout.empty() && tensor.layout != wanted.name() &&
        find_dtype(&dtype_spelling::safetensors, tensor.dtype) != nullptr) {
      return tensor.layout == layout::f64::name()
                 ? convert_stored<layout::f64>(tensor, wanted, loaded, allocator)
                 : convert_stored<shipped_float_layout>(tensor, wanted, loaded, allocator);
    }
  }
  std::int64_t dim = 0;
  EMBEDBAG_TRY(find_stored_dim(tensor, wanted, dim));
  loaded = table<Layout>(tensor.extents[0], dim, wanted, allocator);
  copy_stored<memory::host>(tensor, loaded.data(), loaded.stride());
  return {};
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
