// Finds a table's rows in a checkpoint, in the layout and the shape that a model has.
#pragma once

#include <embedbag/io/checkpoint/fields.hpp>
#include <embedbag/io/format/converting.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Rows that a model expects of a file.
struct wanted_rows {
  const loaded_layout& layout;
  std::int64_t rows;
  std::int64_t dim;
  bool are_host_readable = true;
};

inline const loaded_layout& state_layout() {
  static const loaded_layout floats = {stored_layout::of<layout::f32>()};
  return floats;
}

/// Checks that a tensor has exactly the wanted layout and shape.
inline status check_rows(const tensor_info& tensor, const wanted_rows& wanted) {
  std::int64_t dim = 0;
  EMBEDBAG_TRY(find_stored_dim(tensor, wanted.layout, dim));
  if (tensor.extents[0] != wanted.rows || dim != wanted.dim) {
    return {errc::bad_shape,
            {"tensor \"", tensor.name, "\" is ", tensor.extents[0], " by ", dim, ", but must be ", wanted.rows, " by ",
             wanted.dim}};
  }
  return wanted.are_host_readable ? status() : check_plain_order(tensor);
}

/// Returns checked tensors, and can first convert them from another layout. It owns the converted copies.
class row_reader {
 public:
  explicit row_reader(bool converts) : converts_(converts) {}

  tensor_info operator()(const tensor_file& file, std::string_view name, const wanted_rows& wanted) {
    const loaded_layout& layout = wanted.layout;
    const std::optional<tensor_info> stored = file.find(name);
    if (!converts_ || !stored || is_stored_as(*stored, layout) || layout.from_floats.convert == nullptr ||
        layout.state != nullptr) {
      require(internals(file).with_tensor(name, [&](const tensor_info& tensor) { return check_rows(tensor, wanted); }));
      return *stored;
    }
    tensor_info tensor = {
        .name = stored->name, .dtype = layout.dtype->safetensors, .bytes = {}, .rank = 2, .layout = layout.name};
    const auto make = [&](std::int64_t rows, std::int64_t dim) {
      const std::int64_t width = layout.row_size(checked_dim(dim));
      const any_buffer& copy =
          converted_.emplace_back(any_buffer::zeros({}, element_count(rows, width), layout.dtype->bytes));
      tensor.bytes = {copy.as<std::byte>(), static_cast<std::size_t>(copy.bytes())};
      tensor.extents[0] = rows;
      tensor.extents[1] = width;
      tensor.dim = dim;
      return any_rows{copy.as<void>(), rows, dim, width, width, static_cast<int>(layout.dtype->bytes)};
    };
    require(internals(file).blame(load_stored(*stored, layout, make, {})));
    require(internals(file).blame(check_rows(tensor, wanted)));
    return tensor;
  }

 private:
  bool converts_;
  std::vector<any_buffer> converted_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
