// Checkpoints: a model's tables, and perhaps its optimizer, in one plain safetensors file.
#pragma once

#include <embedbag/backend/backend.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/engine/checks.hpp>
#include <embedbag/io/checkpoint/fields.hpp>
#include <embedbag/io/checkpoint/optimizer_progress.hpp>
#include <embedbag/io/checkpoint/stored_schema.hpp>
#include <embedbag/io/format/file_writer.hpp>
#include <embedbag/io/format/save.hpp>
#include <embedbag/io/format/tensor_file.hpp>
#include <embedbag/model/collection/collection.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// A table, an embedding_bag or a collection, or a view of one.
template <class Model>
concept checkpointable = table_like<Model> || collection_like<Model> || requires(Model& layer) {
  { layer.table() } -> table_like;
};

namespace detail {

inline constexpr const char* lone_table_name = "weight";
inline constexpr const char* pooling_field = "embedbag.pooling";

template <checkpointable Model, class Function>
void for_each_named_table(Model& model, Function&& function) {
  if constexpr (table_like<Model>) {
    function(lone_table_name, model);
  } else if constexpr (collection_like<Model>) {
    for (const table_spec& spec : model.schema().tables()) function(spec.name, model.table(spec.name));
  } else {
    function(lone_table_name, model.table());
  }
}

inline file_contents checkpoint_contents(const save_options& options) {
  for (const auto& entry : options.metadata) refuse_reserved("the metadata key", entry.first);
  file_contents contents{{}, options.metadata};
  contents.metadata[checkpoint_version_field] = std::to_string(checkpoint_version);
  return contents;
}

template <back_end Backend, checkpointable Model>
file_contents model_contents(Backend& backend, const Model& model, const save_options& options) {
  file_contents contents = checkpoint_contents(options);
  if constexpr (collection_like<Model>) add_schema(contents.metadata, model.schema());
  if constexpr (requires { pooling::any(model.pooling()); }) {
    contents.metadata[pooling_field] = pooling::any(model.pooling()).name();
  }
  for_each_named_table(model, [&](const std::string& name, const auto& rows) {
    refuse_reserved("the table's name", name);
    contents.tensors.push_back(table_tensor(name, readable<Backend>(rows)));
  });
  backend.synchronize();
  return contents;
}

template <checkpointable Model>
std::vector<std::string> table_names(const Model& model) {
  std::vector<std::string> names;
  for_each_named_table(model, [&](const std::string& name, const auto& /*rows*/) { names.push_back(name); });
  return names;
}

template <class Optimizer, checkpointable Model>
void require_made_for(const Optimizer& optimizer, const Model& model) {
  if constexpr (trainable_model<Model>) {
    optimizer.require_shape_of(model);
  } else {
    optimizer.require_shape_of(model.table());
  }
}

/// Calls function(its name in a file, its rows as a table) for each table's state that has any floats.
template <class Optimizer, class Function>
void for_each_state(Optimizer& optimizer, const std::vector<std::string>& tables, Function&& function) {
  std::int64_t index = 0;
  for (const std::string& table : tables) {
    const auto state = as_table(optimizer.state(index++));
    if (state.rows() > 0 && state.dim() > 0) function(state_name(table), state);
  }
}

/// Copies that have been checked, and are made only once all have.
template <back_end Backend>
class pending_copies {
 public:
  explicit pending_copies(const tensor_file& file) : file_(&file) {}

  template <table_like Table>
  void operator()(const std::string& name, Table&& table) {
    static_assert(!paged_layout<layout_of<Table>>, "a file's rows cannot be copied to pages: convert() a view of them");
    const auto rows = writable<Backend>(table);
    require(check_table("the table", rows));
    copies_.push_back({required_rows(*file_, name, rows), sizeof(*rows.data()), rows.data(), rows.stride()});
  }

  void make(Backend& backend) const {
    backend.synchronize();
    for (const copy& next : copies_) {
      copy_stored_bytes<typename Backend::space_type>(next.from, next.element_bytes, next.to, next.stride);
    }
  }

 private:
  struct copy {
    tensor_info from;
    std::size_t element_bytes;
    void* to;
    std::int64_t stride;
  };

  const tensor_file* file_;
  std::vector<copy> copies_;
};

}  // namespace detail

/// Saves a table, a layer or a collection as save() does: atomically, durably, and with no second copy, from a device
/// too. It first synchronizes the back end, and throws what that finds.
template <back_end Backend, checkpointable Model>
void save_checkpoint(Backend& backend, const std::filesystem::path& path, const Model& model,
                     const save_options& options = {}) {
  detail::write_file(path, detail::model_contents(backend, model, options));
}

/// The same, with the optimizer's state, step, seed and learning rates.
template <back_end Backend, checkpointable Model, update_rule Rule, memory_space Space>
void save_checkpoint(Backend& backend, const std::filesystem::path& path, const Model& model,
                     const optimizer::basic<Rule, Space>& optimizer, const save_options& options = {}) {
  detail::require_made_for(optimizer, model);
  detail::file_contents contents = detail::model_contents(backend, model, options);
  const std::vector<std::string> tables = detail::table_names(model);
  detail::add_progress(contents, optimizer, tables);
  detail::for_each_state(optimizer, tables, [&](const std::string& name, const auto& state) {
    contents.tensors.push_back(detail::table_tensor(name, detail::readable<Backend>(state)));
  });
  detail::write_file(path, std::move(contents));
}

/// Fills a model's tables from the tensors of the same names, layouts and shapes, and waits. A lone table's name is
/// "weight", so what PyTorch saved will do too. Throws errc::bad_argument, errc::bad_shape or errc::bad_file if the
/// file does not fit the model, and then changes nothing.
template <back_end Backend, checkpointable Model>
void load_checkpoint(Backend& backend, const tensor_file& file, Model&& model) {
  detail::require_readable_version(file);
  detail::pending_copies<Backend> copies(file);
  detail::for_each_named_table(model, copies);
  copies.make(backend);
}

/// The same, and puts the optimizer back as it was, but for the hyperparameters that cannot change after it is made.
/// Missing state, or that of another rule, is refused.
template <back_end Backend, checkpointable Model, update_rule Rule, memory_space Space>
void load_checkpoint(Backend& backend, const tensor_file& file, Model&& model,
                     optimizer::basic<Rule, Space>& optimizer) {
  detail::require_made_for(optimizer, model);
  detail::require_readable_version(file);
  const std::vector<std::string> tables = detail::table_names(model);
  const detail::optimizer_progress progress = detail::read_progress(file, optimizer.rule(), tables);
  detail::pending_copies<Backend> copies(file);
  detail::for_each_named_table(model, copies);
  detail::for_each_state(optimizer, tables, copies);
  copies.make(backend);
  detail::restore(progress, optimizer);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
