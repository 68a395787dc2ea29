// Reads the tensors that a checkpoint or a published file must hold, in the types and shapes that a model has.
#pragma once

#include <embedbag/io/checkpoint/fields.hpp>
#include <embedbag/io/format/row_stream.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Also true of a tensor that is missing although it has a checksum, so that reading it fails.
inline bool lists_tensor(const tensor_file& file, std::string_view name) {
  return file.find(name) || stated_checksum(internals(file).index, name);
}

inline loaded_layout state_layout() { return {stored_layout::of<layout::f32>()}; }

inline row_stream required_rows(const tensor_file& file, std::string_view name, const loaded_layout& layout,
                                std::int64_t rows, std::int64_t dim) {
  row_stream found(internals(file), required_tensor(internals(file), name), layout);
  if (found.rows() != rows || found.dim() != dim)
    internals(file).refuse(errc::bad_shape, {"tensor \"", name, "\" is ", found.rows(), " by ", found.dim(),
                                             ", but must be ", rows, " by ", dim});
  return found;
}

/// Throws unless the tensor is a one-dimensional array of T, with `size` elements if that is given.
template <tensor_element T>
std::vector<T> required_array(const tensor_file& file, const std::string& name, std::optional<std::int64_t> size = {}) {
  const opened_file& opened = internals(file);
  const std::optional<tensor_info> tensor = file.find(name);
  if (!tensor)
    opened.refuse(errc::bad_file,
                  {"there is no tensor \"", name, "\", which the model needs; ", kind_of_file(opened.index)});
  const std::string_view dtype = dtype_of<T>().safetensors;
  if (tensor->dtype != dtype || tensor->rank != 1)
    opened.refuse(errc::bad_file, {"\"", name, "\" must be a list of ", dtype});
  if (size && tensor->extents[0] != *size)
    opened.refuse(errc::bad_file, {"\"", name, "\" has ", tensor->extents[0], " values, but must have ", *size});
  std::vector<T> values(static_cast<std::size_t>(tensor->extents[0]));
  require(tensor_reader(opened, *tensor).read(std::as_writable_bytes(std::span(values))));
  return values;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
