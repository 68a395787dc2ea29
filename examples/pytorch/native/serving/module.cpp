// embedbag._native, which _native.pyi describes. It is one file, so that the kernels are compiled once.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <exception>

#include "model.hpp"
#include "tables.hpp"

namespace embedbag_numpy {
namespace {

nb::object exception_for(eb::errc code) {
  if (code == eb::errc::out_of_memory) return nb::borrow(PyExc_MemoryError);
  if (code == eb::errc::io) return nb::borrow(PyExc_OSError);
  const nb::module_ errors = nb::module_::import_("embedbag.errors");
  if (code == eb::errc::bad_file) return errors.attr("BadFile");
  return errors.attr(code == eb::errc::bad_id ? "BadId" : "BadValue");
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const eb::error& error) {
    PyErr_SetObject(exception_for(error.code()).ptr(), message_text(error.what()).ptr());
  }
}

/// A table of a model, or with no number all its features. It follows the model, and so is closed with it.
struct model_rows {
  nb::object owner;
  std::optional<int64_t> table;

  template <class Request>
  void serve(const Request& call, int64_t threads) const {
    nb::inst_ptr<model>(owner)->part(table).serve(call, threads);
  }
};

template <class Rows>
  requires std::same_as<Rows, model_rows> || std::same_as<Rows, array_rows>
void define_requests(nb::class_<Rows> rows) {
  using floats = packed_array<float>;
  using queries = packed_array<const float>;
  rows.def("lookup", [](const Rows& self, const batch& bags, int pooling, nb::handle out, int64_t threads) {
    self.serve(lookup_request{pooling, &bags.described, floats(out)}, threads);
  });
  rows.def("lookup_dot",
           [](const Rows& self, const batch& bags, nb::handle matrix, bool cosine, nb::handle out, int64_t threads) {
             const embedbag_dot_options options = {cosine, {}};
             self.serve(dot_request{&bags.described, queries(matrix), floats(out), options}, threads);
           });
  rows.def(
      "top_k",
      [](const Rows& self, const batch* exclude, nb::handle candidates, nb::handle matrix, int64_t k, bool cosine,
         nb::handle ids, nb::handle scores, int64_t threads) {
        const packed_array<const int64_t> allowed(candidates);
        embedbag_top_k_options options = {};
        options.exclude = exclude != nullptr ? &exclude->described : nullptr;
        options.candidates = allowed.data();
        options.candidate_count = allowed.size();
        options.has_candidates = !candidates.is_none();
        options.cosine = cosine;
        self.serve(top_k_request{queries(matrix), k, packed_array<int64_t>(ids), floats(scores), options}, threads);
      },
      nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
}

void define_listing(nb::class_<model>& models) {
  nb::class_<embedbag_model_info>(models, "Info")
      .def_ro("table_count", &embedbag_model_info::table_count)
      .def_ro("feature_count", &embedbag_model_info::feature_count)
      .def_ro("total_width", &embedbag_model_info::total_width)
      .def_ro("tensor_count", &embedbag_model_info::tensor_count)
      .def_ro("metadata_count", &embedbag_model_info::metadata_count)
      .def_ro("version", &embedbag_model_info::version)
      .def_ro("sequence", &embedbag_model_info::sequence)
      .def_ro("is_live", &embedbag_model_info::is_live);
  models.def("describe", &model::describe);
  models.def("find_table",
             [](const model& self, const std::string& name) { return self.find<int64_t>(embedbag_find_table, name); });
  models.def("table_at", [](const model& self, int64_t index) {
    const auto table = self.ask<embedbag_table_info>(embedbag_table_at, index);
    return std::tuple<std::string, std::string, int64_t, int64_t, bool>(table.name, table.layout, table.rows, table.dim,
                                                                        table.is_dynamic != 0);
  });
  models.def("feature_at", [](const model& self, int64_t index) {
    const auto found = self.ask<embedbag_feature_info>(embedbag_feature_at, index);
    const auto padding = found.has_padding != 0 ? std::optional(found.padding_id) : std::nullopt;
    return std::tuple(std::string(found.name), found.table, found.pooling, found.max_length, padding,
                      found.first_column, found.width);
  });
  models.def("metadata_at", [](const model& self, int64_t index) {
    const auto entry = self.ask<embedbag_metadata>(embedbag_metadata_at, index);
    return std::pair(std::string(entry.key), std::string(entry.value, static_cast<std::size_t>(entry.value_size)));
  });
  models.def("tensor_name", [](const model& self, int64_t index) {
    return std::string(self.ask<embedbag_tensor_info>(embedbag_tensor_at, index).name);
  });
  models.def("tensor_address", [](const model& self, const std::string& name) {
    return reinterpret_cast<std::uintptr_t>(self.find<embedbag_tensor_info>(embedbag_find_tensor, name).data);
  });
  models.def("tensor", [](const model& self, const std::string& name) {
    const auto tensor = self.find<embedbag_tensor_info>(embedbag_find_tensor, name);
    return std::tuple(owned_bytes(static_cast<const std::uint8_t*>(tensor.data), tensor.byte_count, self.handle()),
                      std::string(tensor.dtype), std::vector(tensor.shape, tensor.shape + tensor.rank));
  });
}

void define_models(nb::module_& module) {
  nb::class_<model> models(module, "Model");
  models.def_static("open", &model::open)
      .def_static("follow", &model::follow)
      .def("pin", &model::pin)
      .def("close", &model::close)
      .def("is_closed", &model::is_closed)
      .def("is_in_use", &model::is_in_use)
      .def("replace_by", [](model& self, const model& other) { self = other; })
      .def("write", &model::write)
      .def("catch_up", &model::catch_up)
      .def("rows",
           [](nb::handle_t<model> self, std::optional<int64_t> table) { return model_rows{nb::borrow(self), table}; });
  define_listing(models);
  define_requests(nb::class_<model_rows>(module, "ModelRows"));
}

void define_tables(nb::module_& module) {
  define_requests(nb::class_<array_rows>(module, "ArrayRows")
                      .def(nb::init<nb::handle, const std::string&, std::optional<int64_t>>())
                      .def("count", &array_rows::count)
                      .def("dim", &array_rows::dim)
                      .def("convert_into", &array_rows::convert_into));
  module.def("row_format", [](const std::string& layout, int64_t dim) {
    const engine::loaded_layout found = layout_named(layout);
    return std::pair(found.dtype->safetensors, found.row_size(dim));
  });
  module.def("save", &save);
  module.def("load", &load);
}

}  // namespace
}  // namespace embedbag_numpy

NB_MODULE(_native, module) {
  namespace nb = nanobind;
  using std::int64_t;
  nb::set_leak_warnings(false);  // A daemon thread keeps its objects until the process ends.
  nb::register_exception_translator(embedbag_numpy::translate);
  nb::class_<embedbag_numpy::batch>(module, "Batch")
      .def(nb::init<nb::handle, nb::handle, bool, int64_t, nb::handle, std::optional<int64_t>, bool>(), nb::arg(),
           nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg());
  embedbag_numpy::define_models(module);
  embedbag_numpy::define_tables(module);
}
