// Checkpoints of a sharded collection. Each is a folder that all ranks can access, and it loads under any plan.
#pragma once

#include <embedbag/io/checkpoint/checkpoint.hpp>
#include <embedbag/io/checkpoint/saving.hpp>
#include <embedbag/sharding/resharding.hpp>
#include <embedbag/sharding/sharded_collection.hpp>

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

template <row_layout Layout>
constexpr void require_float_rows() {
  static_assert(std::same_as<Layout, layout::floating<typename Layout::storage_type>>,
                "a sharded checkpoint holds plain floats: load it into those, then convert()");
}

/// For save_checkpoint().
template <back_end Backend, row_layout Layout, class Communicator, memory_space Space, class... Optimizer>
void save_shards(Backend& backend, const std::filesystem::path& folder, shards<Layout, Communicator, Space>& placed,
                 const save_options& options, const Optimizer&... optimizer) {
  require_float_rows<Layout>();
  const checkpoint_tables tables = checkpoint_tables::of<Backend>(*placed.local, optimizer...);
  auto& ranks = placed.group;
  const bool leads = ranks.rank() == 0;
  signature signed_call = placed.sign("save_checkpoint");
  std::int64_t save = 0;
  ranks.together(backend, signed_call, [&] {
    signed_call.settings.add(text_of(folder));
    for (const auto& [field, value] : checkpoint_contents(options).metadata) signed_call.settings.add(field, value);
    if constexpr (sizeof...(optimizer) > 0) {
      require_made_for(*tables.optimizer, tables.model);
      sign_optimizer(backend, signed_call.settings, *tables.optimizer, tables.rules);
    }
    if (leads) save = begin_save(folder);
  });
  save = from_every_rank(backend, ranks, save)[0];
  const status written = outcome_of([&] {
    ranks.together(backend, signed_call, [&] {
      file_contents contents = checkpoint_contents({});
      if (ranks.size() > 1) contents.metadata[shard_rank_field] = std::to_string(ranks.rank());
      save_file(backend, folder / shard_file_name(save, ranks.rank()), tables, std::move(contents),
                checkpoint_kind::full);
    });
  });
  ranks.together(backend, signed_call, [&] {
    if (!leads) return;
    if (written.ok()) write_manifest(folder, save, ranks.size(), placed.whole, placed.plan, options);
    remove_saves(folder, [&](std::int64_t other) { return (other == save) != written.ok(); });
  });
  require(written);
}

/// A delta cannot be applied after this load.
template <back_end Backend, model_like Model, class... Optimizer>
void load_folder(Backend& backend, const std::filesystem::path& folder, Model& model, const load_options& options,
                 Optimizer&... optimizer) {
  require_float_rows<layout_of<Model>>();
  require_writable<Backend, Model>();
  const checkpoint_tables tables = checkpoint_tables::of<Backend>(model, optimizer...);
  const loaded_layout layout = loaded_layout::of<layout_of<Model>>();
  if constexpr (sharded_like<Model>) {
    auto& placed = internals(model);
    signature signed_call = placed.sign("load_checkpoint");
    placed.group.commit_together(backend, signed_call, [&](const std::function<void()>& commit) {
      shard_source source(folder, placed.whole, placed.maps, model.rank());
      signed_call.settings.add(text_of(folder), source.save(), sizeof...(optimizer));
      load_tables(backend, source, named_tables(tables), layout, options, checkpoint_kind::full, {}, commit);
    });
  } else {
    std::vector<shard_map> whole;
    for (const table_spec& spec : model.schema().tables())
      whole.emplace_back(table_placement{spec.name, sharding::whole}, spec.rows, spec.dim, 1);
    shard_source source(folder, model.schema(), whole, 0);
    load_tables(backend, source, named_tables(tables), layout, options, checkpoint_kind::full, {});
  }
}

}  // namespace EMBEDBAG_DETAIL

/// Collective. Fills the shards from a checkpoint saved under any plan and any number of ranks. The tables must have
/// the same names, layout and shapes. If the checkpoint does not match on any one rank, all ranks throw the error that
/// a local load would, and nothing changes.
template <back_end Backend, sharded_like Model>
EMBEDBAG_API void load_checkpoint(Backend& backend, const std::filesystem::path& folder, Model& model,
                                  const load_options& options = {}) {
  detail::load_folder(backend, folder, model, options);
}

/// Also restores the optimizer. Throws if the checkpoint has no optimizer state, or has that of another update rule.
template <back_end Backend, sharded_like Model, update_rule Rule, memory_space Space>
EMBEDBAG_API void load_checkpoint(Backend& backend, const std::filesystem::path& folder, Model& model,
                                  optimizer::basic<Rule, Space>& optimizer, const load_options& options = {}) {
  detail::load_folder(backend, folder, model, options, optimizer);
}

/// A collection, a view of one, or a mixed_collection.
template <class Model>
concept local_collection = detail::local_model<Model> && detail::schema_model<Model>;

/// Fills a local collection from a sharded checkpoint. It needs no communicator, and throws as load_checkpoint() does.
template <back_end Backend, local_collection Model>
EMBEDBAG_API void load_sharded_checkpoint(Backend& backend, const std::filesystem::path& folder, Model& model,
                                          const load_options& options = {}) {
  detail::load_folder(backend, folder, model, options);
}

/// Also restores an optimizer that was constructed for that collection.
template <back_end Backend, local_collection Model, update_rule Rule, memory_space Space>
EMBEDBAG_API void load_sharded_checkpoint(Backend& backend, const std::filesystem::path& folder, Model& model,
                                          optimizer::basic<Rule, Space>& optimizer, const load_options& options = {}) {
  detail::load_folder(backend, folder, model, options, optimizer);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
