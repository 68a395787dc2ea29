// Rows in the caller's array. The C interface has no calls for those, so these go to the engine beneath it.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "calls.hpp"

namespace embedbag_numpy {

namespace engine = eb::detail;

/// A layout that needs nothing but its rows: f64, or one that can be served.
inline engine::loaded_layout layout_named(std::string_view name) {
  if (name == eb::layout::f64::name()) return engine::loaded_layout::of<eb::layout::f64>();
  return engine::served_layout_named(name).stored;
}

template <eb::storable_layout Layout>
void fit_if_named(engine::loaded_layout& to) {
  if constexpr (engine::encodable_layout<Layout>) {
    if (to.name != Layout::name()) return;
    engine::require(engine::choose_fit<engine::loadable_float_layout, Layout>(eb::fit::least_squares, to.from_floats));
    engine::require(engine::choose_fit<eb::layout::f64, Layout>(eb::fit::least_squares, to.from_doubles));
  }
}

/// The layout, with conversions that make the fit.
inline engine::loaded_layout fitted(engine::loaded_layout to, bool by_least_squares) {
  const auto fit = [&]<class... Layouts>(engine::layout_list<Layouts...>) { (fit_if_named<Layouts>(to), ...); };
  if (by_least_squares) fit(engine::served_layouts{});
  return to;
}

class array_rows {
 public:
  /// The array is a matrix of the layout's type, each of whose rows is packed.
  array_rows(nb::handle array, const std::string& layout, std::optional<int64_t> dim)
      : array_(array, PyBUF_STRIDES), layout_(layout_named(layout)) {
    const int64_t bytes = layout_.dtype->bytes;
    if (array_->ndim != 2 || array_->itemsize != bytes) throw nb::type_error("the rows are not of the layout's type");
    const int64_t count = array_->shape[0];
    const int64_t width = array_->shape[1];
    if (!dim) dim = engine::widest_dim(layout_, width);
    if (*dim < 0 || *dim >= engine::stored_dim_limit || layout_.row_size(*dim) != width)
      engine::fail(eb::errc::bad_shape, {"the array's ", width, " columns are not a row of ", layout, " of that dim"});
    // A stride means nothing along a dimension of one element, or in an empty array.
    const int64_t stride = count > 1 && width > 0 ? array_->strides[0] / bytes : width;
    rows_ = {array_->buf, count, *dim, stride, width, static_cast<int>(bytes)};
  }

  int64_t count() const { return rows_.rows; }
  int64_t dim() const { return rows_.dim; }

  void serve(const lookup_request& call, int64_t threads) const {
    in_engine(threads, [&](eb::backend::host& cpu) {
      const engine::bag_arrays bags = engine::bags_at(call.bags);
      const int64_t count = call.pooling == EMBEDBAG_UNPOOLED ? bags.ids.size : bags.count;
      const engine::any_matrix out = matrix_of("out", call.out, bags, count);
      engine::look_up_batch(cpu, engine::call_on({.sole = {rows_}}, bags, out, engine::pooling_of(call.pooling)),
                            kernels().pooler);
    });
  }

  void serve(const dot_request& call, int64_t threads) const {
    in_engine(threads, [&](eb::backend::host& cpu) {
      const engine::bag_arrays bags = engine::bags_at(call.bags);
      const engine::any_matrix queries = matrix_of("queries", call.queries, bags, bags.count);
      engine::score_batch(cpu, engine::call_on({.sole = {rows_}}, bags, queries), kernels(),
                          {call.scores.data(), call.scores.size()}, engine::dot_options_at(&call.options));
    });
  }

  void serve(const top_k_request& call, int64_t threads) const {
    in_engine(threads, [&](eb::backend::host& cpu) {
      const int64_t count = call.scores.size() / call.k;
      const engine::ranking_results results = {{call.ids.data(), call.ids.size()}, {call.scores.data(), count, call.k}};
      engine::rank_items::run(cpu, matrix_of("queries", call.queries, {}, count), {.sole = {rows_}}, kernels().items,
                              results, engine::top_k_options_at(&call.options), {});
    });
  }

  void convert_into(const array_rows& target, bool by_least_squares, int64_t threads) const {
    const engine::loaded_layout to = fitted(target.layout_, by_least_squares);
    if (to.from_floats.convert == nullptr) engine::fail(eb::errc::bad_argument, {to.name, " can only be read"});
    in_engine(threads, [&](eb::backend::host& cpu) {
      if (layout_.name == eb::layout::f64::name())
        return engine::require(engine::convert_rows(cpu, rows_, target.rows_, to.from_doubles));
      // Every source shares the kernels that loading a file has, which keeps the build short.
      eb::table_view<const engine::loadable_float_layout> typed;
      engine::require(engine::view_stored(description(), typed.layout(), engine::scale_array(), typed));
      engine::any_rows source = engine::any_rows::of(typed);
      source.stride = rows_.pitch();
      engine::require(engine::convert_rows(cpu, source, target.rows_, to.from_floats));
    });
  }

  engine::tensor_source to_save(const std::string& name) const {
    return engine::streamed_table(name, layout_, rows_.rows, rows_.dim, [this](engine::byte_sink& file) {
      engine::write_rows(file, engine::space_value<eb::memory::host>, rows_);
    });
  }

 private:
  const engine::served_layout& kernels() const {
    if (layout_.name == eb::layout::f64::name())
      engine::fail(eb::errc::bad_argument, {"the rows are float64, and results are float32: convert them to \"f32\""});
    return engine::served_layout_named(layout_.name);
  }

  template <class Float>
  engine::any_matrix matrix_of(const char* name, const packed_array<Float>& values, const engine::bag_arrays& bags,
                               int64_t count) const {
    return engine::float_array{name, values.data(), values.size()}.for_batch(bags, count, rows_.dim);
  }

  eb::tensor_info description() const {
    eb::tensor_info tensor;
    tensor.dtype = layout_.dtype->safetensors;
    tensor.bytes = array_.bytes();
    tensor.rank = 2;
    tensor.extents[0] = rows_.rows;
    tensor.extents[1] = rows_.row_size;
    tensor.layout = layout_.name;
    tensor.dim = rows_.dim;
    return tensor;
  }

  buffer array_;
  engine::loaded_layout layout_;
  engine::any_rows rows_;
};

/// A name, a dtype as files spell it, a shape, and a packed array.
using plain_tensor = std::tuple<std::string, std::string, std::vector<int64_t>, nb::object>;

inline void save(const nb::bytes& path, const std::vector<std::pair<std::string, const array_rows*>>& tables,
                 const std::vector<plain_tensor>& tensors, const std::map<std::string, std::string>& metadata) {
  const file_source file(path);
  std::deque<buffer> arrays;
  std::vector<eb::named_tensor> all;
  const auto add = [&](engine::tensor_source source) {
    engine::internals(all.emplace_back("", eb::tensor_info{})) = std::move(source);
  };
  for (const auto& [name, rows] : tables) add(rows->to_save(name));
  for (const auto& [name, dtype, shape, array] : tensors) {
    const buffer& values = arrays.emplace_back(array);
    add(engine::shaped_tensor(name, dtype, shape, values->buf, values->len / values->itemsize, values->itemsize));
  }
  in_engine(1, [&](eb::backend::host& /*cpu*/) { eb::save(engine::path_of(*file.path), all, {metadata}); });
}

/// Returns the rows' bytes, their layout, their number and their width.
inline nb::tuple load(nb::handle source, const std::string& name, std::optional<std::string> layout,
                      bool by_least_squares, bool finds_scales) {
  const file_source from(source);
  const eb::open_options options = {.find_scales = finds_scales};
  engine::any_buffer bytes;
  engine::any_rows loaded;
  in_engine(1, [&](eb::backend::host& /*cpu*/) {
    const auto file = from.path ? eb::tensor_file(engine::path_of(*from.path), options)
                                : eb::tensor_file(from.contents.bytes(), options);
    const engine::opened_file& opened = engine::internals(file);
    engine::require(opened.blame(engine::check_has_no_keys(opened.index, name)));
    if (!layout) {
      engine::table_parts parts;
      engine::require(parts.find(opened, name));
      engine::require(opened.blame(engine::check_readable(opened, parts.tensors[0])));
      const std::string_view stored = engine::with_int8_named(parts.tensors[0]).layout;
      layout = stored == eb::layout::f64::name() ? stored : engine::served_as(stored);
    }
    const engine::loaded_layout wanted = fitted(layout_named(*layout), by_least_squares);
    engine::load_tensor::run(opened, name, wanted, [&](int64_t rows, int64_t dim) {
      bytes = engine::any_buffer({}, engine::element_count(rows, wanted.row_bytes(dim)), 1);
      return loaded = {bytes.as<std::byte>(), rows, dim, 0, wanted.row_bytes(dim)};
    });
  });
  auto* const data = bytes.as<std::uint8_t>();
  return nb::make_tuple(owned_bytes(data, loaded.rows * loaded.row_size, std::move(bytes)), *layout, loaded.rows,
                        loaded.dim);
}

}  // namespace embedbag_numpy
