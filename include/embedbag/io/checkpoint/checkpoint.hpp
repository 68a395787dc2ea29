// Checkpoints: a model's tables, and optionally its optimizer, in one plain safetensors file.
#pragma once

#include <embedbag/io/checkpoint/rule_bytes.hpp>
#include <embedbag/io/checkpoint/stored_schema.hpp>
#include <embedbag/io/format/save.hpp>
#include <embedbag/ops/embedding_bag.hpp>
#include <embedbag/optimizer/basic.hpp>

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <type_traits>

namespace embedbag::inline EMBEDBAG_ABI {

/// A table, an embedding_bag or a collection, or a view of one.
template <class Model>
concept checkpointable = table_like<Model> || collection_like<Model> || requires(Model& layer) {
  { layer.table() } -> table_like;
};

/// Options for the calls that load a checkpoint or a delta.
struct load_options {
  /// Converts tables that the file stores in another built-in layout, instead of rejecting them.
  bool convert = false;
  /// Keeps your optimizer's hyperparameters and rounding, and the options and initializers of your dynamic tables and
  /// layer, whatever the file has. The learning rates are still restored.
  bool keep_settings = false;
};

namespace EMBEDBAG_DETAIL {

template <class Model>
concept saved_model = model_like<Model> || checkpointable<Model>;

template <class Model>
concept loaded_model = local_model<Model> || checkpointable<Model>;

/// Returns the model itself, or the table of a layer such as embedding_bag.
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

enum class checkpoint_kind : std::uint8_t { full, delta };

/// A model's tables, and its optimizer if that is saved or loaded too.
struct checkpoint_tables {
  model_ref model;
  saved_layout layout;
  optimizer_core* optimizer = nullptr;
  rule_codec rules = {};
  /// Set for a layer: its pooling's name, and for an embedding_bag its options.
  const char* pooling = nullptr;
  embedding_bag_options* layer = nullptr;

  template <back_end Backend, model_like Model, class... Optimizer>
  static checkpoint_tables of(Model& tables, const Optimizer&... state) {
    require_reachable<Backend, Model, Optimizer...>();
    if constexpr (sizeof...(state) > 0) require_trainable<layout_of<Model>>();
    return {ref_of(tables), saved_layout::of<layout_of<Model>, typename Model::space_type>(),
            const_cast<optimizer_core*>(&internals(state))..., rule_codec::of<typename Optimizer::rule_type>()...};
  }

  template <saved_model Model>
  checkpoint_tables in(Model& whole) && {
    if constexpr (requires { whole.pooling(); }) pooling = name_of_pooling(whole.pooling());
    if constexpr (requires { internals(whole).max_norm; })
      layer = const_cast<embedding_bag_options*>(&internals(whole));
    return *this;
  }
};

template <back_end Backend>
struct save_tables {
  static void run(Backend& backend, const std::filesystem::path& path, const checkpoint_tables& tables,
                  const save_options& options, checkpoint_kind kind);
};

template <back_end Backend>
struct load_file {
  static void run(Backend& backend, const tensor_file& file, const checkpoint_tables& tables,
                  const loaded_layout& layout, const load_options& options, checkpoint_kind kind);
};

template <back_end Backend, saved_model Model, class... Optimizer>
void save_model(Backend& backend, const std::filesystem::path& path, Model& model, const save_options& options,
                [[maybe_unused]] checkpoint_kind kind, const Optimizer&... optimizer) {
  static_assert(!may_have_keys<Model> || !std::is_const_v<Model>,
                "a checkpoint is where a dynamic table's next delta starts, so the model must not be const");
  if constexpr (loaded_model<Model>) {
    auto&& tables = model_in(model);
    entry<save_tables<Backend>>()(backend, path, checkpoint_tables::of<Backend>(tables, optimizer...).in(model),
                                  options, kind);
  } else {
    save_shards(backend, path, internals(model), options, optimizer...);
  }
}

template <back_end Backend, loaded_model Model, class... Optimizer>
void load_model(Backend& backend, const tensor_file& file, Model& model, const load_options& options,
                checkpoint_kind kind, Optimizer&... optimizer) {
  auto&& tables = model_in(model);
  using layout_type = layout_of<decltype(tables)>;
  static_assert(!paged_layout<layout_type>, "a file's rows cannot be copied to pages: convert() a view of them");
  require_writable<Backend, std::remove_reference_t<decltype(tables)>>();
  const checkpoint_tables loaded = checkpoint_tables::of<Backend>(tables, optimizer...).in(model);
  table_count_of(loaded.model);
  entry<load_file<Backend>>()(backend, file, loaded,
                              loaded_layout::of(static_cast<const layout_type*>(loaded.model.table(0).rows.layout)),
                              options, kind);
}

}  // namespace EMBEDBAG_DETAIL

/// Saves a model or a layer as save() does: atomically, durably, and without a second copy of the tables, even from a
/// device. It first synchronizes the back end, and throws any error that this reports. For a dynamic table it also
/// saves the keys, their usage and the admission counters, and starts a chain of deltas, so it needs exclusive access
/// to the model.
///
/// A sharded collection is saved to a folder, which is created if its parent exists. All ranks write in parallel. The
/// folder always holds either the previous checkpoint or the complete new one, even if a rank is killed. Files of
/// earlier saves are removed. The metadata goes into the folder's manifest.safetensors.
template <back_end Backend, detail::saved_model Model>
EMBEDBAG_API void save_checkpoint(Backend& backend, const std::filesystem::path& path, Model&& model,
                                  const save_options& options = {}) {
  detail::save_model(backend, path, model, options, detail::checkpoint_kind::full);
}

/// Also saves the optimizer's state and all its settings.
template <back_end Backend, detail::saved_model Model, update_rule Rule, memory_space Space>
EMBEDBAG_API void save_checkpoint(Backend& backend, const std::filesystem::path& path, Model&& model,
                                  const optimizer::basic<Rule, Space>& optimizer, const save_options& options = {}) {
  detail::save_model(backend, path, model, options, detail::checkpoint_kind::full, optimizer);
}

/// Saves the keys that were used, written or removed since the last checkpoint or delta that the model saved or loaded.
/// Static tables are saved in full. Throws errc::bad_argument if there is no earlier checkpoint, or if `path` has the
/// full checkpoint or a delta that this one builds on. If the save fails, the changes are kept for the next delta.
template <back_end Backend, detail::loaded_model Model>
EMBEDBAG_API void save_delta(Backend& backend, const std::filesystem::path& path, Model&& model,
                             const save_options& options = {}) {
  detail::save_model(backend, path, model, options, detail::checkpoint_kind::delta);
}

/// Also saves the optimizer. The last checkpoint must have included the optimizer too.
template <back_end Backend, detail::loaded_model Model, update_rule Rule, memory_space Space>
EMBEDBAG_API void save_delta(Backend& backend, const std::filesystem::path& path, Model&& model,
                             const optimizer::basic<Rule, Space>& optimizer, const save_options& options = {}) {
  detail::save_model(backend, path, model, options, detail::checkpoint_kind::delta, optimizer);
}

/// Fills a model's tables from the tensors of the same names, layouts and shapes, and waits for the device. A single
/// table is named "weight", so a file saved from PyTorch also loads. A dynamic table's contents are replaced. It also
/// takes the file's options and initializer, unless it was given its own.
///
/// Throws errc::bad_argument, errc::bad_shape or errc::bad_file if the file does not match the model or its own
/// checksums, and errc::too_large if it has more keys than a table's capacity. The model is then unchanged.
template <back_end Backend, detail::loaded_model Model>
EMBEDBAG_API void load_checkpoint(Backend& backend, const tensor_file& file, Model&& model,
                                  const load_options& options = {}) {
  detail::load_model(backend, file, model, options, detail::checkpoint_kind::full);
}

/// Also restores the optimizer with all its settings, and the options of a layer that has none of its own. Throws if
/// the file has no optimizer state, or has the state of another update rule.
template <back_end Backend, detail::loaded_model Model, update_rule Rule, memory_space Space>
EMBEDBAG_API void load_checkpoint(Backend& backend, const tensor_file& file, Model&& model,
                                  optimizer::basic<Rule, Space>& optimizer, const load_options& options = {}) {
  detail::load_model(backend, file, model, options, detail::checkpoint_kind::full, optimizer);
}

/// Advances the model from one checkpoint to the next. Throws as load_checkpoint() does, and errc::bad_argument if the
/// delta does not follow the checkpoint that the model holds, or if a dynamic table has been modified since then.
template <back_end Backend, detail::loaded_model Model>
EMBEDBAG_API void apply_delta(Backend& backend, const tensor_file& file, Model&& model,
                              const load_options& options = {}) {
  detail::load_model(backend, file, model, options, detail::checkpoint_kind::delta);
}

/// Also restores the optimizer. Both the delta and the last checkpoint must have included it.
template <back_end Backend, detail::loaded_model Model, update_rule Rule, memory_space Space>
EMBEDBAG_API void apply_delta(Backend& backend, const tensor_file& file, Model&& model,
                              optimizer::basic<Rule, Space>& optimizer, const load_options& options = {}) {
  detail::load_model(backend, file, model, options, detail::checkpoint_kind::delta, optimizer);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
