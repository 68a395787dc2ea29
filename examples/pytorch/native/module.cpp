// embedbag_torch._native, which _native.pyi describes. It is one file, so the engine is compiled once, with only the
// kernels that the package calls.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <exception>
#include <stdexcept>

#include "dynamic_tables.hpp"
#include "publisher.hpp"
#include "static_tables.hpp"

namespace embedbag_torch {
namespace {

nb::object exception_for(eb::errc code) {
  if (code == eb::errc::out_of_memory) return nb::borrow(PyExc_MemoryError);
  if (code == eb::errc::io) return nb::borrow(PyExc_OSError);
  return nb::module_::import_("embedbag_torch.errors").attr(code == eb::errc::bad_id ? "BadId" : "BadValue");
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const eb::error& error) {
    // A long message is cut, perhaps within a character.
    PyErr_Format(exception_for(error.code()).ptr(), "%s", error.what());
  } catch (const std::invalid_argument& error) {
    PyErr_Format(exception_for(eb::errc::bad_argument).ptr(), "%s", error.what());
  }
}

}  // namespace
}  // namespace embedbag_torch

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);  // PyTorch's caches keep modules alive until the process ends.
  nanobind::register_exception_translator(embedbag_torch::translate);
  embedbag_torch::define_rules(module);
  embedbag_torch::define_static_tables(module);
  embedbag_torch::define_dynamic_tables(module);
  embedbag_torch::define_publisher(module);
}
