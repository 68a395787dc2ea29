// Copies a tensor of a file into a table of any layout.
#pragma once

#include <embedbag/core/status.hpp>
#include <embedbag/io/stored_table.hpp>
#include <embedbag/io/tensor_info.hpp>
#include <embedbag/layout/floating.hpp>
#include <embedbag/layout/quantized.hpp>
#include <embedbag/layout/table.hpp>

#include <concepts>
#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::detail {

template <storable_layout Layout>
status copy_of_stored(const tensor_info& tensor, table<Layout>& copy, allocator_ref<> allocator) {
  std::int64_t dim = 0;
  EMBEDBAG_TRY(find_stored_dim(tensor, Layout{}, dim));
  copy = table<Layout>(tensor.extents[0], dim, allocator);
  copy_stored<memory::host>(tensor, copy.data(), copy.stride());
  return {};
}

template <storable_layout Layout>
status load_stored(const tensor_info& tensor, table<Layout>& loaded, allocator_ref<> allocator) {
  return copy_of_stored(tensor, loaded, allocator);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::detail
