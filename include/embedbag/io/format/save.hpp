// Saves tables for serving, or for Python.
#pragma once

#include <embedbag/core/matrix.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/format/file_writer.hpp>
#include <embedbag/io/format/stored_table.hpp>
#include <embedbag/io/format/tensor_info.hpp>
#include <embedbag/io/format/tensor_source.hpp>
#include <embedbag/table/table_view.hpp>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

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
    if (!tensor.layout.empty() && (type == nullptr || type->layout != tensor.layout)) {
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
