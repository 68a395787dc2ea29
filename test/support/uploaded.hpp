// Copies of a test's rows and batches in a back end's memory, and the library's views of them.
#pragma once

#include <embedbag/embedbag.hpp>

#include <concepts>
#include <cstdint>
#include <stdexcept>
#include <type_traits>
#include <vector>

#include "support/reference.hpp"
#include "support/stored.hpp"

namespace eb = embedbag;

namespace test {

using id_list = std::vector<std::int64_t>;

using eb::layout::bf16;
using eb::layout::f16;
using eb::layout::f32;
using eb::layout::f64;
using eb::layout::fp8;
using eb::layout::nbit2;
using eb::layout::nbit4;
using eb::layout::nbit8;
using eb::layout::q2;
using eb::layout::q4;
using eb::layout::q8;

inline format format_of(f32 /*layout*/) { return format::f32; }
inline format format_of(f64 /*layout*/) { return format::f64; }
inline format format_of(f16 /*layout*/) { return format::f16; }
inline format format_of(bf16 /*layout*/) { return format::bf16; }
inline format format_of(q8 /*layout*/) { return format::q8; }
inline format format_of(q4 /*layout*/) { return format::q4; }
inline format format_of(q2 /*layout*/) { return format::q2; }
inline format format_of(nbit8 /*layout*/) { return format::nbit8; }
inline format format_of(nbit4 /*layout*/) { return format::nbit4; }
inline format format_of(nbit2 /*layout*/) { return format::nbit2; }
inline format format_of(fp8 /*layout*/) { return format::fp8; }

/// Calls function(layout) with the one of `Layouts` that has this format. Each layout listed is code to compile.
template <class... Layouts, class Function>
void with_layout(format kind, const Function& function) {
  if (!((kind == format_of(Layouts{}) && (function(Layouts{}), true)) || ...)) {
    throw std::logic_error(text("this test is not compiled for ", name(kind)));
  }
}

/// The layout in which a table of `Layout` does its arithmetic.
template <class Layout>
using arithmetic_of = std::conditional_t<std::same_as<Layout, f64>, f64, f32>;

inline eb::pooling::any pooling_for(pool rule) { return eb::pooling::any::named(name(rule)); }

/// Waits for the back end, which throws what it has found wrong, and copies an array from its memory.
template <class Backend, class Array>
auto to_vector(Backend& be, const Array& values) {
  be.synchronize();
  eb::backend::host cpu;
  const auto copy = eb::copy_to(cpu, values);
  return std::vector(copy.data(), copy.data() + copy.size());
}

/// The same for a matrix.
template <class Backend, class Matrix>
grid to_grid(Backend& be, const Matrix& values) {
  be.synchronize();
  eb::backend::host cpu;
  const auto copy = eb::copy_to(cpu, values);
  grid made(copy.rows(), copy.cols());
  made.values.assign(copy.data(), copy.data() + made.values.size());
  return made;
}

template <class Backend, class Slices>
slices to_slices(Backend& be, const Slices& gradient) {
  be.synchronize();
  return {to_vector(be, gradient.ids()), to_grid(be, gradient.values()), gradient.dense_rows()};
}

/// Stored rows, with their gaps and their skew.
template <class Backend>
struct uploaded_rows {
  uploaded_rows(Backend& used, const stored& source)
      : be(used), shape(source.without_bytes()), bytes(eb::copy_to(used, source.bytes)) {}

  Backend& be;
  stored shape;
  eb::buffer<std::uint8_t, typename Backend::space_type> bytes;

  /// Waits for the back end, which throws what it has found wrong.
  stored download() const {
    stored now = shape;
    now.bytes = to_vector(be, bytes);
    return now;
  }
};

template <class Layout = f32, class Backend>
eb::table_view<Layout, typename Backend::space_type> as_table(uploaded_rows<Backend>& rows) {
  if (rows.shape.kind != format_of(Layout{})) throw std::logic_error(text("the rows are ", name(rows.shape.kind)));
  auto* const first = reinterpret_cast<typename Layout::storage_type*>(rows.bytes.data()) + rows.shape.skew;
  return {first, rows.shape.rows, rows.shape.dim, rows.shape.stride};
}

template <class Layout = f32, class Backend>
eb::matrix_view<typename Layout::storage_type, typename Backend::space_type> as_matrix(uploaded_rows<Backend>& rows) {
  const auto table = as_table<Layout>(rows);
  return {table.data(), table.rows(), table.dim(), table.stride()};
}

/// A batch, in the form and the integer types that it asks for.
template <class Backend>
class uploaded_batch {
  using space = typename Backend::space_type;

 public:
  uploaded_batch(Backend& be, const batch& source) {
    eb::bag_options<space> options{.padding_id = source.padding_id};
    options.has_spare_room = source.has_spare_room();
    if (source.skip_bad_ids) options.on_bad_id = eb::bad_id::skip;
    if (source.weights) options.weights = weights_ = eb::copy_to(be, *source.weights);
    id_list offsets = source.offsets;
    if (source.given_as == form::starts) offsets.pop_back();
    ids_ = eb::copy_to(be, bytes_as(source.id_type, source.ids));
    offsets_ = eb::copy_to(be, bytes_as(source.offset_type, offsets));

    view_as(source.id_type, ids_, [&](auto ids) {
      view_as(source.offset_type, offsets_, [&](auto cuts) {
        if (source.given_as == form::offsets) bags = eb::bags(ids, cuts, options);
        if (source.given_as == form::starts) bags = eb::bags_from_starts(ids, cuts, options);
      });
      if (source.given_as == form::fixed) bags = eb::fixed_bags(ids, offsets.size() > 1 ? offsets[1] : 1, options);
    });
  }

  eb::bags<space> bags;

 private:
  using byte_buffer = eb::buffer<std::uint8_t, space>;

  template <class Function>
  static void view_as(integer type, const byte_buffer& bytes, const Function& function) {
    const auto as = [&]<class T>(T /*type*/) {
      const std::int64_t size = bytes.size() / std::int64_t{sizeof(T)};
      function(eb::array_view<const T, space>(reinterpret_cast<const T*>(bytes.data()), size));
    };
    if (type == integer::int64) as(std::int64_t{});
    if (type == integer::int32) as(std::int32_t{});
    if (type == integer::uint32) as(std::uint32_t{});
    if (type == integer::uint64) as(std::uint64_t{});
  }

  byte_buffer ids_;
  byte_buffer offsets_;
  eb::buffer<float, space> weights_;
};

}  // namespace test
