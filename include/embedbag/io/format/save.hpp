// Saves tables for serving, or for Python.
#pragma once

#include <embedbag/core/bags.hpp>
#include <embedbag/core/matrix.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/format/file_writer.hpp>
#include <embedbag/io/format/stored_table.hpp>
#include <embedbag/io/format/tensor_info.hpp>
#include <embedbag/io/format/tensor_source.hpp>
#include <embedbag/table/table_view.hpp>

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

/// What a tensor that is not a table may hold.
template <class T>
concept array_element = tensor_element<T> || std::same_as<T, bool>;

template <array_element T>
constexpr std::string_view dtype_name() {
  if constexpr (std::same_as<T, bool>) {
    return "BOOL";
  } else {
    return dtype_of<T>().safetensors;
  }
}

/// Borrows `count` elements of host memory.
inline tensor_source shaped_tensor(std::string name, std::string_view dtype, std::vector<std::int64_t> shape,
                                   const void* values, std::int64_t count, std::int64_t element_bytes) {
  if (count < 0 || bytes_of(shape, 1) != count) {
    fail(errc::bad_shape,
         {"tensor \"", name, "\" has ", count, " values, so it cannot have the shape [", comma_separated(shape), "]"});
  }
  require(check_array(name.c_str(), values, count));
  const std::int64_t size = bytes_of(shape, element_bytes);
  return {std::move(name), std::string(dtype), std::move(shape), size,
          [values, size](byte_sink& file) { write_rows(file, space_value<memory::host>, byte_rows(values, size)); }};
}

}  // namespace EMBEDBAG_DETAIL

/// A table, matrix or tensor to save, and its name in the file. It borrows the values, which must be in host-readable
/// memory.
class named_tensor {
 public:
  template <table_like Table>
  EMBEDBAG_API named_tensor(const std::string& name, Table&& table)
      : internals_(detail::table_tensor(name, std::forward<Table>(table).view())) {
    static_assert(host_readable<detail::space_of<Table>>, "save_checkpoint saves a table from a device's memory");
  }

  template <matrix_like Matrix>
  EMBEDBAG_API named_tensor(const std::string& name, Matrix&& values)
      : named_tensor(name, detail::as_table(std::forward<Matrix>(values).view())) {}

  /// An array of numbers or of bool, in row-major order. An empty shape means a scalar. Throws errc::bad_shape unless
  /// the shape has as many elements as the array.
  template <contiguous_array Array>
  EMBEDBAG_API named_tensor(std::string name, Array&& values, std::vector<std::int64_t> shape) {
    using element = std::remove_const_t<detail::element_of<Array>>;
    static_assert(detail::array_element<element>, "a tensor holds floating-point numbers, integers or bool");
    const array_view<const element> all(std::forward<Array>(values));
    internals_ = detail::shaped_tensor(std::move(name), detail::dtype_name<element>(), std::move(shape), all.data(),
                                       all.size(), sizeof(element));
  }

  /// A tensor from another file, of any type and shape. It is written unchanged.
  EMBEDBAG_API named_tensor(std::string name, const tensor_info& tensor)
      : internals_{std::move(name),
                   std::string(tensor.dtype),
                   {tensor.shape().begin(), tensor.shape().end()},
                   static_cast<std::int64_t>(tensor.bytes.size()),
                   [tensor](detail::byte_sink& file) {
                     detail::require(detail::check_plain_order(tensor));
                     file.write(tensor.bytes.data(), tensor.bytes.size());
                   }} {
    const auto* type = detail::find_dtype(&detail::dtype_spelling::safetensors, tensor.dtype);
    if (!tensor.layout.empty() && detail::needs_layout_field(type, tensor.layout)) {
      internals_.layout = tensor.layout;
      internals_.dim = tensor.dim;
      internals_.dim_follows_from_shape = false;
    }
  }

 private:
  friend detail::access;

  detail::tensor_source internals_;
};

/// Options for save(), save_checkpoint() and save_delta().
struct save_options {
  /// UTF-8 text for the safetensors header. Keys that start with "embedbag." are reserved for the library.
  std::map<std::string, std::string> metadata = {};
};

namespace EMBEDBAG_DETAIL {

inline void refuse_reserved(std::string_view what, std::string_view text, std::string_view prefix = reserved_prefix) {
  if (text.starts_with(prefix)) {
    fail(errc::bad_argument, {what, " \"", text, "\" starts with \"", prefix, "\", which the library keeps"});
  }
}

struct save_tensors {
  static void run(const std::filesystem::path& path, const std::vector<named_tensor>& tensors,
                  const save_options& options) {
    for (const auto& field : options.metadata) {
      refuse_reserved("the metadata key", field.first, layout_field);
      refuse_reserved("the metadata key", field.first, dim_field);
    }
    file_contents contents{{}, options.metadata};
    for (const named_tensor& tensor : tensors) {
      if (!options.metadata.contains(checkpoint_version_field)) refuse_reserved("the name", internals(tensor).name);
      contents.tensors.push_back(internals(tensor));
    }
    write_file(path, std::move(contents));
  }
};

}  // namespace EMBEDBAG_DETAIL

/// Writes a safetensors file atomically and durably: the path always holds either the old file or the complete new one,
/// and the new one is on disk when this returns. A tensor_file that has the old file open stays valid. The tables must
/// not be modified during the call.
///
/// Throws errc::io, or errc::bad_argument for a name that is repeated or is not UTF-8. Names that start with
/// "embedbag." are accepted only together with a checkpoint's metadata, so that a program can rewrite a checkpoint.
EMBEDBAG_API inline void save(const std::filesystem::path& path, const std::vector<named_tensor>& tensors,
                              const save_options& options = {}) {
  detail::entry<detail::save_tensors>()(path, tensors, options);
}

/// Writes one table or matrix, named with the empty string. The format is .npy if the path ends in ".npy", and
/// safetensors otherwise.
template <class Table>
  requires(table_like<const Table> || matrix_like<const Table>)
EMBEDBAG_API void save(const std::filesystem::path& path, const Table& table, const save_options& options = {}) {
  save(path, {named_tensor("", table)}, options);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
