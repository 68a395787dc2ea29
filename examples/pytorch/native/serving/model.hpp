// A model or a pin of the C interface.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "calls.hpp"

namespace embedbag_numpy {

/// Each call, pin and array has a share of the handle, so closing frees nothing that is in use. Shares are taken and
/// dropped only under the GIL.
using shared_handle = std::shared_ptr<embedbag_model>;

/// A table of a model, or with no number all its features.
struct served_part {
  shared_handle model;
  std::optional<int64_t> table;

  void serve(const lookup_request& call, int64_t threads) const {
    without_python(threads, [&](embedbag_context* context) {
      if (!table) return embedbag_lookup(context, model.get(), call.bags, call.out.data(), call.out.size());
      return embedbag_lookup_table(context, model.get(), *table, call.pooling, call.bags, call.out.data(),
                                   call.out.size());
    });
  }

  void serve(const dot_request& call, int64_t threads) const {
    without_python(threads, [&](embedbag_context* context) {
      if (!table) {
        return embedbag_lookup_dot(context, model.get(), call.bags, call.queries.data(), call.queries.size(),
                                   &call.options, call.scores.data(), call.scores.size());
      }
      return embedbag_lookup_dot_table(context, model.get(), *table, call.bags, call.queries.data(),
                                       call.queries.size(), &call.options, call.scores.data(), call.scores.size());
    });
  }

  void serve(const top_k_request& call, int64_t threads) const {
    without_python(threads, [&](embedbag_context* context) {
      return embedbag_top_k(context, model.get(), table.value_or(-1), call.queries.data(), call.queries.size(), call.k,
                            &call.options, call.ids.data(), call.ids.size(), call.scores.data(), call.scores.size());
    });
  }
};

class model {
 public:
  /// A name, its table's name, a pooling, a max_length and a padding id.
  using feature = std::tuple<std::string, std::string, embedbag_pooling, int64_t, std::optional<int64_t>>;
  /// A tensor's name, and its layout.
  using packing = std::pair<std::string, std::string>;

  static model open(nb::handle source, bool borrows, const std::optional<std::string>& layout,
                    const std::vector<feature>& features, const std::vector<std::string>& tables,
                    const std::vector<packing>& packings, bool prefault, bool huge_pages, bool random_access,
                    bool verifies, bool finds_scales) {
    std::vector<embedbag_feature> c_features;
    std::vector<embedbag_packing> c_packings;
    std::vector<const char*> c_tables(tables.size());
    std::ranges::transform(tables, c_tables.begin(), c_text);
    for (const auto& [name, table, pooling, max_length, padding] : features)
      c_features.push_back(
          {c_text(name), c_text(table), max_length, pooling, padding.has_value(), padding.value_or(0), {}});
    for (const auto& [tensor, packed_in] : packings) c_packings.push_back({c_text(tensor), c_text(packed_in)});
    embedbag_open_options options = converting_to(layout);
    options.features = c_features.data();
    options.feature_count = std::ssize(c_features);
    options.tables = c_tables.data();
    options.table_count = std::ssize(c_tables);
    options.packings = c_packings.data();
    options.packing_count = std::ssize(c_packings);
    options.prefault = prefault;
    options.huge_pages = huge_pages;
    options.random_access = random_access;
    options.skip_checksums = !verifies;
    options.skip_scales = !finds_scales;
    options.borrow_bytes = borrows;
    const file_source file(source);
    embedbag_model* opened = nullptr;
    without_python(1, [&](embedbag_context* context) {
      if (file.path) return embedbag_open(context, file.path->c_str(), &options, &opened);
      return embedbag_open_bytes(context, file.contents->buf, file.contents->len, &options, &opened);
    });
    embedbag_model_info info;
    with_python(embedbag_describe, opened, &info);
    // A live model has copied what it needs.
    return model(opened, borrows && info.is_live == 0 ? nb::borrow(source) : nb::object());
  }

  static model follow(const nb::bytes& folder, const std::optional<std::string>& layout) {
    const embedbag_open_options options = converting_to(layout);
    const file_source file(folder);
    embedbag_model* opened = nullptr;
    without_python(
        1, [&](embedbag_context* context) { return embedbag_follow(context, file.path->c_str(), &options, &opened); });
    return model(opened, nullptr);
  }

  model pin() const {
    embedbag_model* pinned = nullptr;
    with_python(embedbag_pin, handle().get(), &pinned);
    return model(pinned, handle_);
  }

  void close() { shared_handle().swap(handle_); }
  bool is_closed() const { return handle_ == nullptr; }
  bool is_in_use() const { return handle_.use_count() > 1; }

  served_part part(std::optional<int64_t> table) const { return {handle(), table}; }

  /// Returns what function() says of the model, or of the item that `which` names.
  template <class Result, class Function, class... Which>
  Result ask(Function function, Which... which) const {
    Result result;
    with_python(function, handle().get(), which..., &result);
    return result;
  }

  embedbag_model_info describe() const { return ask<embedbag_model_info>(embedbag_describe); }

  /// Like ask(), but a name that is not there is a KeyError.
  template <class Result, class Function>
  Result find(Function function, const std::string& name) const {
    Result result;
    embedbag_context* const context = own_context();
    if (function(context, handle().get(), c_text(name), &result) == EMBEDBAG_OK) return result;
    PyErr_SetObject(PyExc_KeyError, message_text(embedbag_message(context)).ptr());
    throw nb::python_error();
  }

  void write(nb::handle source, bool is_snapshot) const {
    const shared_handle held = handle();
    const file_source file(source);
    without_python(1, [&](embedbag_context* context) {
      if (file.path)
        return (is_snapshot ? embedbag_load_snapshot : embedbag_apply_delta)(context, held.get(), file.path->c_str());
      return (is_snapshot ? embedbag_load_snapshot_bytes : embedbag_apply_delta_bytes)(
          context, held.get(), file.contents->buf, file.contents->len);
    });
  }

  nb::tuple catch_up() const {
    const shared_handle held = handle();
    embedbag_progress made;
    without_python(1, [&](embedbag_context* context) { return embedbag_catch_up(context, held.get(), &made); });
    return nb::make_tuple(made.problem, message_text(made.message), made.sequence, made.version, made.deltas_applied,
                          made.loaded_snapshot != 0, made.new_run != 0, made.converted != 0, made.is_current != 0,
                          made.is_news != 0);
  }

  const shared_handle& handle() const {
    if (is_closed()) eb::detail::fail(eb::errc::bad_argument, {"the model or the pinned version is closed"});
    return handle_;
  }

 private:
  /// `needed` is kept for as long as the handle is open.
  template <std::copyable Needed>
  model(embedbag_model* opened, Needed needed)
      : handle_(opened, [needed = std::move(needed)](embedbag_model* owned) { embedbag_close(owned); }) {}

  static embedbag_open_options converting_to(const std::optional<std::string>& layout) {
    embedbag_open_options options = {};
    if (layout) options.convert_to = c_text(*layout);
    return options;
  }

  shared_handle handle_;
};

}  // namespace embedbag_numpy
