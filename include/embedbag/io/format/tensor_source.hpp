// A tensor that is about to be written: what the header will say of it, and a callback that supplies its bytes.
#pragma once

#include <embedbag/backend/footprint.hpp>
#include <embedbag/io/format/byte_sink.hpp>
#include <embedbag/io/format/stored_table.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct tensor_source {
  std::string name;
  std::string dtype;
  std::vector<std::int64_t> shape;
  /// In bytes. It is negative if the shape is invalid.
  std::int64_t size = 0;
  /// Called once, and must write() exactly `size` bytes, in pieces of any length. It may throw, and may stop early if
  /// the sink has failed().
  std::function<void(byte_sink&)> write;
  /// `layout` and `dim` are set only for a table whose dtype does not determine them.
  std::string layout = {};
  std::int64_t dim = 0;
  bool dim_follows_from_shape = true;
};

template <tensor_element T>
tensor_source streamed_tensor(std::string name, std::vector<std::int64_t> shape,
                              std::function<void(byte_sink&)> write) {
  const std::int64_t size = bytes_of(shape, sizeof(T));
  return {std::move(name), std::string(dtype_of<T>().safetensors), std::move(shape), size, std::move(write)};
}

/// Rows on a device pass through a small host buffer.
inline void write_rows(byte_sink& file, const any_space& space, const any_rows& table) {
  if (table.rows == 0 || table.row_size == 0) return;
  const auto row_bytes = static_cast<std::size_t>(table.row_bytes());
  if (space.is_host_readable && table.stride == table.row_size)
    return file.write(table.data, static_cast<std::size_t>(table.rows) * row_bytes);
  const auto block_rows = clamped(static_cast<std::int64_t>(8 * byte_sink::buffer_bytes / row_bytes), 1, table.rows);
  std::vector<std::byte> block(static_cast<std::size_t>(block_rows) * row_bytes);
  for (std::int64_t first = 0; first < table.rows && !file.failed(); first += block_rows) {
    const auto count = static_cast<std::size_t>(smaller(block_rows, table.rows - first));
    space.copy(block.data(), row_bytes, static_cast<const std::byte*>(table.data) + first * table.pitch(),
               static_cast<std::size_t>(table.pitch()), row_bytes, count);
    file.write(block.data(), count * row_bytes);
  }
}

/// Some bytes, as rows of one byte each.
inline any_rows byte_rows(const void* data, std::int64_t bytes) { return {const_cast<void*>(data), bytes, 1, 1, 1}; }

/// Borrows the array, as a tensor of one dimension.
template <tensor_element T>
tensor_source array_tensor(std::string name, const any_space& space, const T* values, std::int64_t size) {
  return streamed_tensor<T>(std::move(name), {size}, [&space, values, size](byte_sink& file) {
    write_rows(file, space, byte_rows(values, size * std::int64_t{sizeof(T)}));
  });
}

/// A table of this layout and shape, whose rows of layout.row_size(dim) storage elements come from the callback.
inline tensor_source streamed_table(std::string name, const stored_layout& layout, std::int64_t rows, std::int64_t dim,
                                    std::function<void(byte_sink&)> write) {
  const std::int64_t width = dim < 0 ? dim : layout.row_size(dim);
  tensor_source source = {std::move(name), std::string(layout.dtype->safetensors), {rows, width}, 0, std::move(write)};
  source.size = bytes_of(source.shape, layout.dtype->bytes);
  if (needs_layout_field(layout.dtype, layout.name)) {
    source.layout = layout.name;
    source.dim = dim;
    source.dim_follows_from_shape = widest_dim(layout, width) == dim;
  }
  return source;
}

/// What saving must know of a table's layout and memory space.
struct saved_layout {
  stored_layout (*stored)(const any_rows&);
  const any_space* space;
  const void* (*paged_row)(const any_rows&, std::int64_t id) = nullptr;

  template <row_layout Layout, memory_space Space>
  static saved_layout of() {
    static_assert(storable_layout<Layout>, "to be saved, a layout needs a name(), and a number as its storage_type");
    saved_layout made = {
        [](const any_rows& table) { return stored_layout::of(static_cast<const Layout*>(table.layout)); },
        &space_value<Space>};
    if constexpr (paged_layout<Layout>) {
      static_assert(host_readable<Space>, "only the device can find these rows: convert them to a plain layout first");
      made.paged_row = [](const any_rows& table, std::int64_t id) -> const void* {
        return view_as<const Layout>(table).row_data(id);
      };
    }
    return made;
  }

  void write(byte_sink& file, const std::string& name, const any_rows& table) const {
    require(check_table(("table \"" + name + '"').c_str(), table));
    if (paged_row == nullptr) return write_rows(file, *space, table);
    for (std::int64_t id = 0; id < table.rows; ++id) write_rows(file, *space, table.at(paged_row(table, id), 1));
  }

  /// Borrows the table's rows, and the state of its layout.
  tensor_source tensor(const std::string& name, const any_rows& table) const {
    return streamed_table(name, stored(table), table.rows, table.dim,
                          [*this, name, table](byte_sink& file) { write(file, name, table); });
  }
};

/// Borrows the table's rows.
template <class Layout, memory_space Space>
tensor_source table_tensor(const std::string& name, const table_view<Layout, Space>& rows) {
  const auto layout = saved_layout::of<std::remove_const_t<Layout>, Space>();
  tensor_source source = layout.tensor(name, any_rows::of(rows));
  // The view may be a temporary, so keep a copy of it.
  source.write = [layout, name, rows](byte_sink& file) { layout.write(file, name, any_rows::of(rows)); };
  return source;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
