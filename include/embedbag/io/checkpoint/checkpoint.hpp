// Checkpoints: a model's tables, and perhaps its optimizer, in one plain safetensors file.
#pragma once

#include <embedbag/io/checkpoint/loading.hpp>
#include <embedbag/io/checkpoint/saving.hpp>
#include <embedbag/model/dynamic/mixed_collection.hpp>

#include <concepts>
#include <filesystem>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI {

/// A table, an embedding_bag or a collection, or a view of one.
template <class Model>
concept checkpointable = table_like<Model> || collection_like<Model> || requires(Model& layer) {
  { layer.table() } -> table_like;
};

/// A dynamic_table or a mixed_collection, and not const: a checkpoint is where its next delta starts.
template <class Model>
concept dynamic_model = std::same_as<Model, dynamic_table<typename Model::layout_type, typename Model::space_type>> ||
                        std::same_as<Model, mixed_collection<typename Model::layout_type, typename Model::space_type>>;

/// For the calls that load a checkpoint or a delta.
struct load_options {
  /// Converts the tables that the file holds in another of the library's layouts, which are otherwise refused. Until
  /// the call returns, the host holds a converted copy of them.
  bool convert = false;
};

namespace EMBEDBAG_DETAIL {

template <class Model>
concept saved_model = model_like<Model> || checkpointable<Model>;

template <class Model>
concept loaded_model = local_model<Model> || checkpointable<Model>;

/// A layer stands for its table.
template <saved_model Model>
decltype(auto) model_in(Model& model) {
  if constexpr (model_like<Model>) {
    return model;
  } else {
    return model.table();
  }
}

template <pooling_rule Pooling>
const char* name_of_pooling([[maybe_unused]] const Pooling& rule) {
  if constexpr (std::is_empty_v<Pooling> || std::same_as<Pooling, pooling::any>) return pooling::any(rule).name();
  return "own";
}

template <back_end Backend, saved_model Model, class Optimizer>
void save_model(Backend& backend, const std::filesystem::path& path, Model& model, const Optimizer& optimizer,
                const save_options& options, [[maybe_unused]] checkpoint_kind kind) {
  if constexpr (loaded_model<Model>) {
    file_contents contents = checkpoint_contents(options);
    if constexpr (requires { model.pooling(); }) contents.metadata[pooling_field] = name_of_pooling(model.pooling());
    auto&& tables = model_in(model);
    save_file(backend, path, tables, optimizer, std::move(contents), kind);
  } else {
    save_shards(backend, path, internals(model), optimizer, options);
  }
}

template <back_end Backend, loaded_model Model, class Optimizer>
void load_model(Backend& backend, const tensor_file& file, Model& model, Optimizer&& optimizer,
                const load_options& options, checkpoint_kind kind) {
  auto&& tables = model_in(model);
  load_file(backend, file, tables, optimizer, kind, options.convert);
}

}  // namespace EMBEDBAG_DETAIL

/// Saves a model or a layer as save() does: atomically, durably, and with no second copy, from a device too. It first
/// synchronizes the back end, and throws what that finds. A dynamic table's keys, usage and sightings are saved too,
/// and it starts a chain of deltas, so the call needs the model to itself.
///
/// A sharded collection goes into a folder, which is made if its parent exists. All ranks write at once. The folder
/// holds the last checkpoint or the whole new one at every moment, even if a rank is killed, and files of earlier saves
/// are removed. The metadata goes into its manifest.safetensors.
template <back_end Backend, detail::saved_model Model>
EMBEDBAG_API void save_checkpoint(Backend& backend, const std::filesystem::path& path, Model&& model,
                                  const save_options& options = {}) {
  detail::save_model(backend, path, model, detail::no_optimizer{}, options, detail::checkpoint_kind::full);
}

/// The same, with the optimizer's state, step, seed and learning rates.
template <back_end Backend, detail::saved_model Model, update_rule Rule, memory_space Space>
EMBEDBAG_API void save_checkpoint(Backend& backend, const std::filesystem::path& path, Model&& model,
                                  const optimizer::basic<Rule, Space>& optimizer, const save_options& options = {}) {
  detail::save_model(backend, path, model, optimizer, options, detail::checkpoint_kind::full);
}

/// Saves the keys that were used, written or removed since the last checkpoint, full or delta, that the model saved or
/// loaded; static tables are saved whole. Throws errc::bad_argument if there was none. A failed save loses no change.
template <back_end Backend, detail::loaded_model Model>
EMBEDBAG_API void save_delta(Backend& backend, const std::filesystem::path& path, Model&& model,
                             const save_options& options = {}) {
  detail::save_model(backend, path, model, detail::no_optimizer{}, options, detail::checkpoint_kind::delta);
}

/// The same with the optimizer, which the last checkpoint must have had too.
template <back_end Backend, detail::loaded_model Model, update_rule Rule, memory_space Space>
EMBEDBAG_API void save_delta(Backend& backend, const std::filesystem::path& path, Model&& model,
                             const optimizer::basic<Rule, Space>& optimizer, const save_options& options = {}) {
  detail::save_model(backend, path, model, optimizer, options, detail::checkpoint_kind::delta);
}

/// Fills a model's tables from the tensors of the same names, layouts and shapes, and waits. A lone table's name is
/// "weight", so what PyTorch saved will do too. A dynamic table loses what it held, and keeps its options and counters.
/// Throws errc::bad_argument, errc::bad_shape or errc::bad_file if the file does not fit the model or its checksums, or
/// errc::too_large if its keys are more than a capacity, and then changes nothing.
template <back_end Backend, detail::loaded_model Model>
EMBEDBAG_API void load_checkpoint(Backend& backend, const tensor_file& file, Model&& model,
                                  const load_options& options = {}) {
  detail::load_model(backend, file, model, detail::no_optimizer{}, options, detail::checkpoint_kind::full);
}

/// The same, and puts the optimizer back as it was, but for the hyperparameters that cannot change after it is made.
/// Missing state, or that of another rule, is refused.
template <back_end Backend, detail::loaded_model Model, update_rule Rule, memory_space Space>
EMBEDBAG_API void load_checkpoint(Backend& backend, const tensor_file& file, Model&& model,
                                  optimizer::basic<Rule, Space>& optimizer, const load_options& options = {}) {
  detail::load_model(backend, file, model, optimizer, options, detail::checkpoint_kind::full);
}

/// Brings the model from one checkpoint to the next. Also throws errc::bad_argument if the delta does not follow the
/// checkpoint that the model holds, or if a dynamic table has been written since.
template <back_end Backend, detail::loaded_model Model>
EMBEDBAG_API void apply_delta(Backend& backend, const tensor_file& file, Model&& model,
                              const load_options& options = {}) {
  detail::load_model(backend, file, model, detail::no_optimizer{}, options, detail::checkpoint_kind::delta);
}

/// The same with the optimizer, which the delta and the last checkpoint must both have had.
template <back_end Backend, detail::loaded_model Model, update_rule Rule, memory_space Space>
EMBEDBAG_API void apply_delta(Backend& backend, const tensor_file& file, Model&& model,
                              optimizer::basic<Rule, Space>& optimizer, const load_options& options = {}) {
  detail::load_model(backend, file, model, optimizer, options, detail::checkpoint_kind::delta);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
