// Publishes static tables that PyTorch owns, with dynamic ones.
#pragma once

#include <embedbag/engine/keys/dynamic_rows.hpp>
#include <embedbag/engine/write_log.hpp>
#include <embedbag/io.hpp>
#include <embedbag/live/folder_writer.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <shared_mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "dynamic_tables.hpp"

namespace embedbag_torch {

/// PyTorch has many ways to write a tensor that nothing records, so changed rows are found by their digests.
class watched_rows {
 public:
  /// Returns the rows, with a log in which those that have changed since the last call are marked.
  eb::detail::any_rows look_again(back_end& cpu, eb::detail::any_rows rows) {
    if (rows.rows != std::ssize(digests_) || rows.dim != dim_) *this = watched_rows(rows);
    eb::detail::primitives_of(cpu).for_each(
        rows.rows,
        [&](int64_t row) {
          const std::size_t digest = std::hash<std::string_view>()(
              {static_cast<const char*>(rows.data) + row * rows.pitch(), static_cast<std::size_t>(rows.row_bytes())});
          if (std::exchange(digests_.data()[row], digest) != digest && log_.is_kept())
            eb::detail::set_bit(log_.written, row);
        },
        rows.dim);
    rows.log = &log_;
    return rows;
  }

  explicit watched_rows(const eb::detail::any_rows& rows = {})
      : dim_(rows.dim), digests_(static_cast<std::size_t>(rows.rows)) {}

 private:
  int64_t dim_;
  std::vector<std::size_t> digests_;
  eb::detail::write_log log_;
};

using published_folder = eb::detail::folder_writer;

class publisher {
 public:
  /// A name, the rows, which a dynamic table has none of, and the dynamic table or null. All have one dtype.
  using lent_table = std::tuple<std::string, matrix_tensor, dynamic_table*>;
  /// A name, its table's name, a pooling and a padding id.
  using named_feature = std::tuple<std::string, std::string, std::string, std::optional<int64_t>>;

  /// A name, a dtype as safetensors spells it, a shape, and the elements' bytes.
  using dense_tensor = std::tuple<std::string, std::string, std::vector<int64_t>, vector_tensor<std::uint8_t>>;

  /// Writes into `folder` if there is one, and returns the version. Otherwise writes one file to `path`.
  int64_t publish(const std::vector<lent_table>& tables, const std::vector<named_feature>& features,
                  const std::string& layout, const std::string& fit, const std::vector<dense_tensor>& tensors,
                  const std::map<std::string, std::string>& metadata, const std::filesystem::path& path,
                  bool is_snapshot, published_folder* folder) {
    eb::publish_options options = {.metadata = metadata, .fit = fit_named(fit)};
    for (const dense_tensor& tensor : tensors) options.tensors.push_back(named(tensor));
    eb::detail::publish_call arguments = with_element(std::get<1>(tables.at(0)).dtype(), [&]<class T>(T /*value*/) {
      namespace in = eb::layout;
      return call_for<in::floating<T>, in::f32, in::f16, in::bf16, in::fp8, in::q8, in::q4, in::q2>(
          layout, path, is_snapshot, options);
    });
    arguments.folder = folder;
    return without_python([&](back_end& cpu) {
      const std::scoped_lock alone(mutex_);
      const auto locks = lock_in_order(tables);
      watched_.resize(tables.size());
      std::vector<eb::table_spec> specs;
      std::vector<eb::detail::table_ref> refs;
      for (const auto& [name, tensor, dynamic] : tables) {
        const eb::detail::any_rows rows = rows_in(tensor);
        refs.push_back({watched_[refs.size()].look_again(cpu, rows)});
        specs.push_back({name, rows.rows, rows.dim});
        if (dynamic == nullptr) continue;
        refs.back().dynamic = dynamic->ref().sole.dynamic;
        specs.back() = eb::detail::sole_dynamic(dynamic->ref()).as_spec(specs.back());
      }
      std::vector<eb::feature_spec> pooled;
      pooled.reserve(features.size());
      for (const auto& [name, table, mode, padding] : features)
        pooled.push_back({name, table, eb::pooling::any::named(mode), std::nullopt, padding});
      const eb::schema described(specs, pooled);
      eb::detail::publish_tables<back_end>::run(
          cpu, {.described = &described, .tables = refs.data(), .may_have_keys = true}, arguments);
      return folder != nullptr ? folder->latest.version : 0;
    });
  }

 private:
  static eb::fit fit_named(const std::string& name) {
    if (name == "min_max") return eb::fit::min_max;
    if (name == "least_squares") return eb::fit::least_squares;
    throw std::invalid_argument("fit is \"" + name + "\", but must be min_max or least_squares");
  }

  static eb::named_tensor named(const dense_tensor& tensor) {
    const auto& [name, dtype, shape, bytes] = tensor;
    if (shape.size() > eb::tensor_info::max_rank)
      throw std::invalid_argument("tensor \"" + name + "\" has more dimensions than a file can hold");
    eb::tensor_info info;
    info.dtype = dtype;
    info.bytes = std::as_bytes(span_of(bytes));
    info.rank = static_cast<int>(shape.size());
    std::ranges::copy(shape, info.extents);
    return {name, info};
  }

  template <eb::row_layout From, eb::storable_layout Served, eb::storable_layout... Others>
  static eb::detail::publish_call call_for(const std::string& layout, const std::filesystem::path& path,
                                           bool is_snapshot, const eb::publish_options& options) {
    if (layout == Served::name())
      return eb::detail::publish_call::of<From, Served>(&path, is_snapshot, options, nullptr);
    if constexpr (sizeof...(Others) > 0) return call_for<From, Others...>(layout, path, is_snapshot, options);
    throw std::invalid_argument("layout is \"" + layout + "\", but must be f32, f16, bf16, fp8, q8, q4 or q2");
  }

  static eb::detail::any_rows rows_in(const matrix_tensor& tensor) {
    return with_element(tensor.dtype(), [&]<class T>(T /*value*/) {
      rows_view<T> view = table_of<T>(tensor);
      return eb::detail::any_rows::of(view);
    });
  }

  /// Two collections may share tables, and must not wait for each other.
  static std::vector<std::unique_lock<std::shared_mutex>> lock_in_order(const std::vector<lent_table>& tables) {
    std::set<dynamic_table*> distinct;
    for (const auto& [name, rows, dynamic] : tables) {
      if (dynamic != nullptr && !distinct.insert(dynamic).second)
        throw std::invalid_argument("table \"" + name + "\" is tied to another: give one table both sets of features");
    }
    std::vector<std::unique_lock<std::shared_mutex>> locks;
    locks.reserve(distinct.size());
    for (dynamic_table* const table : distinct) locks.emplace_back(table->mutex);
    return locks;
  }

  std::mutex mutex_;
  std::vector<watched_rows> watched_;
};

inline void define_publisher(nb::module_& module) {
  nb::class_<published_folder>(module, "Folder")
      .def("__init__", [](published_folder* made, const std::filesystem::path& path, int64_t per_snapshot,
                          int64_t kept) { new (made) published_folder(path, {per_snapshot, kept}); });
  nb::class_<publisher>(module, "Publisher")
      .def(nb::init<>())
      .def("publish", &publisher::publish, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
           nb::arg(), nb::arg().none());
}

}  // namespace embedbag_torch
