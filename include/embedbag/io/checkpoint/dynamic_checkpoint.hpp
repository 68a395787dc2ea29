// Full and delta checkpoints of a dynamic table or a mixed collection. Saving too needs the model to itself.
#pragma once

#include <embedbag/io/checkpoint/chain.hpp>

#include <filesystem>

namespace embedbag::inline EMBEDBAG_ABI {

/// Saves the keys, rows, usage and sightings, as a static model's save_checkpoint() does, and starts a chain of deltas.
template <back_end Backend, dynamic_model Model>
void save_checkpoint(Backend& backend, const std::filesystem::path& path, Model& model,
                     const save_options& options = {}) {
  detail::save_dynamic(backend, path, model, detail::no_optimizer{}, options, detail::checkpoint_kind::full);
}

/// The same, with the optimizer's state, step, seed and learning rates.
template <back_end Backend, dynamic_model Model, update_rule Rule>
void save_checkpoint(Backend& backend, const std::filesystem::path& path, Model& model,
                     const optimizer::basic<Rule, typename Model::space_type>& optimizer,
                     const save_options& options = {}) {
  detail::save_dynamic(backend, path, model, optimizer, options, detail::checkpoint_kind::full);
}

/// Saves the keys that were used, written or removed since the last checkpoint, full or delta, that the model saved or
/// loaded; static tables are saved whole. Throws errc::bad_argument if there was none. A failed save loses no change.
template <back_end Backend, dynamic_model Model>
void save_delta(Backend& backend, const std::filesystem::path& path, Model& model, const save_options& options = {}) {
  detail::save_dynamic(backend, path, model, detail::no_optimizer{}, options, detail::checkpoint_kind::delta);
}

/// The same with the optimizer, which the last checkpoint must have had too.
template <back_end Backend, dynamic_model Model, update_rule Rule>
void save_delta(Backend& backend, const std::filesystem::path& path, Model& model,
                const optimizer::basic<Rule, typename Model::space_type>& optimizer, const save_options& options = {}) {
  detail::save_dynamic(backend, path, model, optimizer, options, detail::checkpoint_kind::delta);
}

/// Replaces all that the model holds; its options and counters stay. Throws as a static model's load_checkpoint()
/// does, or errc::too_large if the keys are more than a capacity, and then changes nothing.
template <back_end Backend, dynamic_model Model>
void load_checkpoint(Backend& backend, const tensor_file& file, Model& model) {
  detail::load_dynamic(backend, file, model, detail::no_optimizer{}, detail::checkpoint_kind::full);
}

/// The same, and puts the optimizer back as it was. Missing state, or that of another rule, is refused.
template <back_end Backend, dynamic_model Model, update_rule Rule>
void load_checkpoint(Backend& backend, const tensor_file& file, Model& model,
                     optimizer::basic<Rule, typename Model::space_type>& optimizer) {
  detail::load_dynamic(backend, file, model, optimizer, detail::checkpoint_kind::full);
}

/// Brings the model from one checkpoint to the next. Also throws errc::bad_argument if the delta does not follow the
/// checkpoint that the model holds, or if a dynamic table has been written since.
template <back_end Backend, dynamic_model Model>
void apply_delta(Backend& backend, const tensor_file& file, Model& model) {
  detail::load_dynamic(backend, file, model, detail::no_optimizer{}, detail::checkpoint_kind::delta);
}

/// The same with the optimizer, which the delta and the last checkpoint must both have had.
template <back_end Backend, dynamic_model Model, update_rule Rule>
void apply_delta(Backend& backend, const tensor_file& file, Model& model,
                 optimizer::basic<Rule, typename Model::space_type>& optimizer) {
  detail::load_dynamic(backend, file, model, optimizer, detail::checkpoint_kind::delta);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
