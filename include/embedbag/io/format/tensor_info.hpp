// What a file says about one of its tensors, in any format.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/float16.hpp>
#include <embedbag/core/float8.hpp>
#include <embedbag/core/status.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

/// One tensor of a tensor_file. It points into that file, which must outlive it.
struct tensor_info {
  /// A file with a tensor of more dimensions is refused.
  static constexpr int max_rank = 16;

  std::string_view name;
  /// The element type as safetensors spells it: "F32", "BF16", "U8" and so on.
  std::string_view dtype;
  /// The elements as stored. They may be misaligned.
  std::span<const std::byte> bytes;
  int rank = 0;
  /// The first `rank` of these are the shape.
  std::int64_t extents[max_rank]{};
  bool fortran_order = false;
  bool big_endian = false;
  /// The name of its layout, such as "f32", "q4", "scaled_fp8" or "Q6_K", if its type, its scales or the file's
  /// metadata give one. A quantised GGUF tensor has the dtype "U8", a column for each byte, and its GGUF type as its
  /// layout.
  std::string_view layout;
  /// The number of values in a row of that layout.
  std::int64_t dim = 0;
  /// The name of the tensor that scales this one's codes, if there is one.
  std::string_view scale = {};

  EMBEDBAG_API std::span<const std::int64_t> shape() const { return {extents, static_cast<std::size_t>(rank)}; }
};

namespace EMBEDBAG_DETAIL {

/// The same limit as the safetensors library's reader.
inline constexpr std::int64_t longest_safetensors_header = 100'000'000;
inline constexpr std::int64_t longest_npy_header = 65'535;

/// The library's own metadata keys and tensor names start with this.
inline constexpr std::string_view reserved_prefix = "embedbag.";
/// Prefixes of metadata keys, to which a tensor's name is appended. A table has these keys if it
/// needs_layout_field().
inline constexpr std::string_view layout_field = "embedbag.layout.";
inline constexpr std::string_view dim_field = "embedbag.dim.";

/// The metadata keys that say what kind of file this is.
inline constexpr const char* checkpoint_version_field = "embedbag.checkpoint";
inline constexpr const char* checkpoint_id_field = "embedbag.chain.id";
inline constexpr const char* checkpoint_base_field = "embedbag.chain.follows";
inline constexpr const char* table_count_field = "embedbag.schema.tables";
inline constexpr const char* shards_version_field = "embedbag.shards.version";
inline constexpr const char* shard_rank_field = "embedbag.shards.rank";
inline constexpr const char* published_version_field = "embedbag.published";
inline constexpr const char* published_base_field = "embedbag.published.follows";
/// Prefixes of metadata keys, to which a table's name is appended. They mark a table whose rows are stored beside a
/// list of keys or ids: the first in a checkpoint, and the second in a published file.
inline constexpr const char* clock_field = "embedbag.clock.";
inline constexpr const char* keyed_field = "embedbag.keyed.";

inline constexpr const char* advice_on_unrelated_scales =
    "if they are unrelated set find_scales to false (in C, set skip_scales)";

struct dtype_spelling {
  std::string_view safetensors;
  std::string_view npy;
  std::int64_t bytes;
  std::string_view layout = {};
};

inline constexpr dtype_spelling dtypes[] = {{"F16", "f2", 2, "f16"}, {"F32", "f4", 4, "f32"},   {"F64", "f8", 8, "f64"},
                                            {"BF16", "", 2, "bf16"}, {"F8_E4M3", "", 1, "fp8"}, {"I8", "i1", 1},
                                            {"I16", "i2", 2},        {"I32", "i4", 4},          {"I64", "i8", 8},
                                            {"U8", "u1", 1},         {"U16", "u2", 2},          {"U32", "u4", 4},
                                            {"U64", "u8", 8},        {"BOOL", "b1", 1},         {"F8_E8M0", "", 1}};

/// The dtype of a GGUF tensor whose type is newer than the library. Its size is unknown, so it has no bytes.
inline constexpr std::string_view unknown_dtype = "UNKNOWN";

/// Null for a type that the library never reads, such as a complex number.
inline const dtype_spelling* find_dtype(std::string_view dtype_spelling::* format, std::string_view name) {
  for (const dtype_spelling& type : dtypes) {
    if (!name.empty() && type.*format == name) return &type;
  }
  return nullptr;
}

/// Whether the dtype alone does not give the layout. Readers would take fp8 values for codes if another tensor were
/// named like their scales.
inline bool needs_layout_field(const dtype_spelling* type, std::string_view layout) {
  return type == nullptr || type->layout != layout || layout == "fp8";
}

/// A type that a tensor may hold.
template <class T>
concept tensor_element = floating_element<T> || std::same_as<T, float8_e4m3> ||
                         (std::integral<T> && !std::same_as<T, bool> && sizeof(T) <= 8);

template <tensor_element T>
constexpr const dtype_spelling& dtype_of() {
  if (std::same_as<T, bfloat16>) return dtypes[3];
  if (std::same_as<T, float8_e4m3>) return dtypes[4];
  const char unsigned_or_signed = std::is_unsigned_v<T> ? 'u' : 'i';
  const char npy[] = {floating_element<T> ? 'f' : unsigned_or_signed, static_cast<char>('0' + sizeof(T))};
  const dtype_spelling* type = dtypes;
  while (type->npy != std::string_view(npy, 2)) ++type;
  return *type;
}

/// Returns a tensor's size in bytes, or -1 if an extent is negative or the product without the zero extents overflows
/// int64.
inline std::int64_t bytes_of(std::span<const std::int64_t> shape, std::int64_t element_bytes) {
  std::int64_t bytes = element_bytes;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || !product_fits(bytes, extent)) return -1;
    bytes *= larger(extent, 1);
    empty = empty || extent == 0;
  }
  return empty ? 0 : bytes;
}

/// The number of elements in a stored row. A one-dimensional tensor counts as one column.
inline std::int64_t stored_width(const tensor_info& tensor) { return tensor.rank == 2 ? tensor.extents[1] : 1; }

inline std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// A file's bytes. Parsers read only `head`, which is all of them or a copy of enough for any header, so that nothing
/// they return changes if a mapped file does.
struct file_image {
  std::span<const std::byte> all;
  std::span<const std::byte> head = all;
};

/// Sets `part` to the `size` bytes at `start`. Fails if the file is too short.
inline status cut_from(std::span<const std::byte> file, std::uint64_t start, std::uint64_t size,
                       std::span<const std::byte>& part) {
  if (start > file.size() || size > file.size() - start) {
    return {errc::bad_file,
            {"the file is shorter than its header says: it has ", std::uint64_t{file.size()},
             " bytes, and should have ", size, " from byte ", start, " on. Was a copy or a download cut short?"}};
  }
  part = file.subspan(static_cast<std::size_t>(start), static_cast<std::size_t>(size));
  return {};
}

}  // namespace EMBEDBAG_DETAIL
}  // namespace embedbag::inline EMBEDBAG_ABI
