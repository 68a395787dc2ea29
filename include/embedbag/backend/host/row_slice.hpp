// Describes a table's rows without its layout type, so that the code around the kernels is compiled once.
#pragma once

#include <embedbag/backend/host/tuning.hpp>
#include <embedbag/core/index_array.hpp>
#include <embedbag/core/prefetch.hpp>
#include <embedbag/layout/row_format.hpp>
#include <embedbag/table/any_rows.hpp>

#include <cstdint>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// A pack may start at any multiple of this many columns. Zero for a user-defined layout, which may rely on packs
/// starting at multiples of their width.
constexpr int column_granule(int bits) { return bits >= 8 ? 1 : (bits > 0 ? 8 / bits : 0); }

/// Some columns of a table's rows, whatever its layout.
struct row_slice {
  std::uintptr_t start;  // the first of these columns in row 0, minus the layout's leading bytes
  std::uintptr_t pitch;
  std::int64_t rows;
  std::int64_t width;  // in columns
  std::int64_t bytes;  // from `start` to the end of the row
  // For a user's layout, which finds and reads its own rows.
  const any_rows* table;
  std::int64_t first_column;

  /// Returns a slice of all the columns. It borrows the argument. A kernel passes `element_bytes` as a constant.
  EMBEDBAG_INLINE static row_slice of(const any_rows& whole, std::int64_t element_bytes) {
    return {reinterpret_cast<std::uintptr_t>(whole.data),
            static_cast<std::uintptr_t>(whole.stride * element_bytes),
            whole.rows,
            whole.dim,
            whole.row_size * element_bytes,
            &whole,
            0};
  }

  EMBEDBAG_INLINE static row_slice of(const any_rows& whole) { return of(whole, whole.element_bytes); }

  row_slice part(range columns, int bits) const {
    const std::int64_t further = columns.begin * bits / 8;
    return {start + static_cast<std::uintptr_t>(further),
            pitch,
            rows,
            columns.size(),
            bytes - further,
            table,
            first_column + columns.begin};
  }

  /// How far into its row `start` is.
  EMBEDBAG_INLINE std::uintptr_t skipped_bytes(int bits) const {
    return static_cast<std::uintptr_t>(first_column * bits) / 8;
  }

  /// How many ids ahead rows are prefetched.
  std::int64_t lookahead() const {
    constexpr std::int64_t most = host_tuning::lookahead_ids;
    return most * bytes <= host_tuning::lookahead_bytes ? most : larger(host_tuning::lookahead_bytes / bytes, 2);
  }

  /// `id` need not have been checked.
  EMBEDBAG_INLINE const void* row(std::int64_t id) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic would be undefined for a bad id
    return reinterpret_cast<const void*>(start + static_cast<std::uintptr_t>(id) * pitch);
  }
};

inline bool stays_cached(const row_slice& rows, bool is_alone) {
  return host_tuning::lookahead_ids == 0 ||
         rows.rows * rows.bytes <= (is_alone ? host_tuning::cached_table_bytes : host_tuning::cached_feature_bytes);
}

/// Prefetches the rows of the first few ids, which come before the kernel's lookahead.
inline void prefetch_first_rows(const row_slice& rows, index_array ids, range positions) {
  const std::int64_t end = smaller(positions.end, positions.begin + rows.lookahead());
  for (std::int64_t position = positions.begin; position < end; ++position) {
    prefetch<cache::second>(rows.row(ids[position]), rows.bytes);
  }
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
