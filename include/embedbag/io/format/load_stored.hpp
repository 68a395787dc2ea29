// What it takes to copy a file's tensor into a table of any layout.
#pragma once

#include <embedbag/backend/host/host.hpp>
#include <embedbag/core/any_buffer.hpp>
#include <embedbag/io/format/stored_table.hpp>
#include <embedbag/layout/loadable.hpp>
#include <embedbag/seam/convert_kernels.hpp>

#include <cstdint>
#include <functional>
#include <string_view>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

struct opened_file;

/// A layout that rows are loaded into.
struct loaded_layout : stored_layout {
  /// Empty if the layout cannot be written.
  conversion_kernels<backend::host> from_floats = {};
  conversion_kernels<backend::host> from_doubles = {};

  template <storable_layout Layout>
  static loaded_layout of(const Layout* given = nullptr) {
    loaded_layout made = {stored_layout::of(given)};
    if constexpr (encodable_layout<Layout>) {
      made.from_floats = conversion_kernels_for<backend::host, loadable_float_layout, Layout>();
      made.from_doubles = conversion_kernels_for<backend::host, layout::f64, Layout>();
    }
    return made;
  }

  /// With no conversions, unless `converts` is set.
  loaded_layout converting(bool converts) const { return converts ? *this : loaded_layout{stored_layout(*this)}; }
};

/// Returns packed rows of this shape in host memory, to be loaded into.
using row_maker = std::function<any_rows(std::int64_t rows, std::int64_t dim)>;

struct load_tensor {
  static void run(const opened_file& file, std::string_view name, const loaded_layout& wanted, const row_maker& make);
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
