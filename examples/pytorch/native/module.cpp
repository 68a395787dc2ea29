// embedbag_torch._native, which _native.pyi describes.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <cstdint>
#include <exception>
#include <filesystem>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "tensors.hpp"
#include "threads.hpp"

namespace embedbag_torch {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using std::int64_t;

PyObject* exception_for(eb::errc code) {
  if (code == eb::errc::bad_id) return PyExc_IndexError;
  if (code == eb::errc::out_of_memory) return PyExc_MemoryError;
  return code == eb::errc::io ? PyExc_OSError : PyExc_ValueError;
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const eb::error& error) {
    // A long message is cut, perhaps within a character.
    PyErr_Format(exception_for(error.code()), "%s", error.what());
  }
}

/// A function named as the rule is, of its hyperparameters in order.
template <eb::update_rule Rule, class... Hyperparameters>
void define_rule(nb::module_& module) {
  module.def(Rule::name, [](Hyperparameters... values) { return any_rule(Rule{values...}); });
}

void define_rules(nb::module_& module) {
  nb::class_<any_rule>(module, "Rule")
      .def_prop_ro("name", [](const any_rule& rule) { return rule.visit([](auto chosen) { return chosen.name; }); })
      .def("state_width", [](const any_rule& rule, int64_t dim) {
        return rule.visit([&](auto chosen) {
          const eb::table<eb::layout::f32> no_rows(0, dim);
          const opt::basic checked(no_rows, chosen);
          return checked.state().cols();
        });
      });
  define_rule<opt::sgd_rule, double, double>(module);
  define_rule<opt::momentum_rule, double, double, double, bool>(module);
  define_rule<opt::adagrad_rule, double, double, double, double>(module);
  define_rule<opt::rowwise_adagrad_rule, double, double, double, double>(module);
  define_rule<opt::adam_rule, double, double, double, double, double, bool>(module);
  define_rule<opt::partial_rowwise_adam_rule, double, double, double, double, double>(module);
  define_rule<opt::lamb_rule, double, double, double, double, double>(module);
  define_rule<opt::lars_rule, double, double, double, double>(module);
  define_rule<opt::ftrl_rule, double, double, double, double, double, bool>(module);
}

void define_descriptions(nb::module_& module) {
  nb::class_<batch>(module, "Batch")
      .def(nb::init<vector_tensor<>, vector_tensor<>, bool, std::optional<vector_tensor<float>>,
                    std::optional<int64_t>>(),
           "ids"_a, "offsets"_a, "has_last_offset"_a, "weights"_a.none(), "padding_id"_a.none());
  nb::enum_<eb::when_full>(module, "WhenFull")
      .value("error", eb::when_full::error)
      .value("evict_least_recent", eb::when_full::evict_least_recent)
      .value("evict_least_frequent", eb::when_full::evict_least_frequent);
  nb::class_<eb::table_spec>(module, "TableSpec")
      .def("__init__",
           [](eb::table_spec* made, const std::string& name, int64_t rows, int64_t dim, double stddev,
              std::uint64_t seed, bool frozen) {
             new (made) eb::table_spec{name, rows, dim, eb::normal{.stddev = stddev, .seed = seed}, frozen};
           })
      .def("make_dynamic", [](eb::table_spec& spec, eb::when_full on_full, int64_t admit_after, int64_t in_flight) {
        spec.dynamic = {.on_full = on_full, .admit_after = admit_after, .calls_in_flight = in_flight};
      });
  nb::class_<eb::feature_spec>(module, "FeatureSpec")
      .def("__init__",
           [](eb::feature_spec* made, const std::string& name, const std::string& table, const std::string& mode) {
             new (made) eb::feature_spec{name, table, eb::pooling::any::named(mode)};
           });
}

void lookup(model& self, const batch& ids, const matrix_tensor& out) {
  reading(self, [&](back_end& cpu) { self.lookup(cpu, ids.bags(), view_of(out)); });
}

auto backward(model& self, const batch& ids, const matrix_tensor& d_out, bool by_frequency) {
  std::vector<std::pair<torch_tensor, torch_tensor>> tensors;
  for (auto& found :
       reading(self, [&](back_end& cpu) { return self.backward(cpu, {ids.bags(), view_of(d_out)}, by_frequency); })) {
    const auto [slices, owner] = given_to_python(std::move(found));
    tensors.emplace_back(tensor_of(slices.ids(), owner), tensor_of(slices.values(), owner));
  }
  return tensors;
}

void weight_gradient(model& self, const batch& ids, const matrix_tensor& d_out, const vector_tensor<float>& d_weights) {
  reading(self, [&](back_end& cpu) { self.weight_gradient(cpu, {ids.bags(), view_of(d_out)}, view_of(d_weights)); });
}

void set_optimizer(model& self, const table_rules& rules, bool stochastic,
                   const std::optional<vector_tensor<float>>& state) {
  const borrowed_state kept = state ? borrowed_state{view_of(*state), owner_of(*state)} : borrowed_state{};
  writing(self, [&](back_end& /*cpu*/) {
    self.set_optimizer(rules, stochastic ? eb::rounding::stochastic : eb::rounding::nearest, kept);
  });
}

void step(model& self, const std::vector<std::pair<const batch*, matrix_tensor>>& given, const table_rules& rules,
          int64_t steps_taken, bool by_frequency) {
  std::vector<use> uses;
  uses.reserve(given.size());
  for (const auto& [ids, d_out] : given) uses.push_back({ids->bags(), view_of(d_out)});
  writing(self, [&](back_end& cpu) { self.step(cpu, uses, rules, steps_taken, by_frequency); });
}

void define_model(nb::module_& module) {
  nb::class_<model>(module, "Model")
      .def("lookup", &lookup)
      .def("backward", &backward)
      .def("weight_gradient", &weight_gradient)
      .def("set_optimizer", &set_optimizer, "rules"_a, "stochastic"_a, "state"_a.none())
      .def("reset_optimizer", [](model& self) { writing(self, [&](back_end& /*cpu*/) { self.reset_optimizer(); }); })
      .def("step", &step);
  nb::class_<borrowed_table, model>(module, "BorrowedTable")
      .def("renorm", [](borrowed_table& self, const batch& ids, double max_norm, double norm_type) {
        writing(self, [&](back_end& cpu) { self.renorm(cpu, ids.bags(), {max_norm, norm_type}); });
      });
  module.def("borrow_table", [](const matrix_tensor& weight, const std::string& mode) {
    return std::visit(
        [&]<class T>(eb::matrix_view<T> rows) {
          return models_of<T>::borrow({rows, owner_of(weight)}, eb::pooling::any::named(mode));
        },
        view_of(weight));
  });
}

nb::tuple export_entries(owned_tables& self, int64_t table) {
  const auto [entries, owner] =
      given_to_python(reading(self, [&](back_end& cpu) { return self.export_entries(cpu, table); }));
  return nb::make_tuple(tensor_of(entries.keys, owner), tensor_of(entries.rows, owner),
                        tensor_of(entries.last_used, owner), tensor_of(entries.uses, owner),
                        tensor_of(entries.state.value_or(eb::matrix_view<float>()), owner), entries.clock);
}

void replace_entries(owned_tables& self, int64_t table, const vector_tensor<int64_t>& keys, const matrix_tensor& rows,
                     const vector_tensor<int64_t>& last_used, const vector_tensor<int64_t>& uses,
                     const std::optional<matrix_tensor>& state, int64_t clock) {
  entry_arrays entries = {view_of(keys), view_of(rows), view_of(last_used), view_of(uses), std::nullopt, clock};
  if (state) entries.state = std::get<eb::matrix_view<float>>(view_of(*state));
  writing(self, [&](back_end& cpu) { self.replace_entries(cpu, table, entries); });
}

void publish(owned_tables& self, const std::filesystem::path& path, const std::string& layout, bool is_snapshot,
             const std::map<std::string, matrix_tensor>& tensors, const std::map<std::string, std::string>& metadata) {
  eb::publish_options options = {.metadata = metadata};
  for (const auto& named : tensors)
    std::visit([&](auto values) { options.tensors.emplace_back(named.first, values); }, view_of(named.second));
  writing(self, [&](back_end& cpu) { self.publish(cpu, path, layout, is_snapshot, options); });
}

void define_owned_tables(nb::module_& module) {
  nb::class_<owned_tables, model>(module, "OwnedTables")
      .def("lookup_or_insert",
           [](owned_tables& self, const batch& ids, const matrix_tensor& out) {
             writing(self, [&](back_end& cpu) { self.lookup_or_insert(cpu, ids.bags(), view_of(out)); });
           })
      .def("rows", [](owned_tables& self, int64_t table) { return tensor_of(self.rows(table), nb::find(self)); })
      .def("state", [](owned_tables& self, int64_t table) { return tensor_of(self.state(table), nb::find(self)); })
      .def("export_entries", &export_entries)
      .def("replace_entries", &replace_entries, "table"_a, "keys"_a, "rows"_a, "last_used"_a, "uses"_a,
           "state"_a.none(), "clock"_a)
      .def("mark_written", [](owned_tables& self,
                              int64_t table) { writing(self, [&](back_end& cpu) { self.mark_written(cpu, table); }); })
      .def("publish", &publish);
  module.def("own_tables", [](const std::vector<eb::table_spec>& tables, const std::vector<eb::feature_spec>& features,
                              const nb::ndarray<>& like) {
    auto made = with_element(like.dtype(), [&]<class T>(T /*value*/) { return models_of<T>::own({tables, features}); });
    writing(*made, [&](back_end& cpu) { made->initialize(cpu); });
    return made;
  });
}

}  // namespace
}  // namespace embedbag_torch

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);  // PyTorch's caches keep modules alive until the process ends.
  nanobind::register_exception_translator(embedbag_torch::translate);
  embedbag_torch::define_rules(module);
  embedbag_torch::define_descriptions(module);
  embedbag_torch::define_model(module);
  embedbag_torch::define_owned_tables(module);
}
