// Checkpoints of a sharded collection: a folder that all ranks can reach, and that loads under any plan.
#pragma once

#include <embedbag/io/checkpoint/dynamic_checkpoint.hpp>
#include <embedbag/sharding/resharding.hpp>
#include <embedbag/sharding/sharded_collection.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <type_traits>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {
namespace detail {

template <class Model>
constexpr void require_float_rows() {
  static_assert(std::same_as<layout_of<Model>, layout::floating<typename layout_of<Model>::storage_type>>,
                "a sharded checkpoint holds plain floats: load it as it was saved, then convert()");
}

template <back_end Backend, sharded_like Model, class Optimizer>
void save_shards(Backend& backend, const std::filesystem::path& folder, Model& model, const Optimizer& optimizer,
                 const save_options& options) {
  require_float_rows<Model>();
  auto& ranks = model.group();
  const bool leads = model.rank() == 0;
  signature mine = model.sign("save_checkpoint");
  std::int64_t save = 0;
  ranks.together(backend, mine, [&] {
    mine.settings.add(folder.native());
    for (const auto& [key, value] : checkpoint_contents(options).metadata) mine.settings.add(key, value);
    if constexpr (is_optimizer<Optimizer>) sign_optimizer(mine, model, optimizer);
    if (leads) save = begin_save(folder);
  });
  save = from_every_rank(backend, ranks, save)[0];

  const status written = outcome_of([&] {
    ranks.together(backend, mine, [&] {
      save_dynamic(backend, folder / shard_file_name(save, model.rank()), model.local(), optimizer, {},
                   checkpoint_kind::full);
    });
  });
  ranks.together(backend, mine, [&] {
    if (!leads) return;
    if (written.ok()) write_manifest(folder, save, model.rank_count(), model.schema(), model.plan(), options);
    remove_saves(folder, [&](std::int64_t other) { return (other == save) != written.ok(); });
  });
  require(written);
}

/// Making one checks the files and allocates; make() then fills `local`, whose tables are rank `rank`'s shards of those
/// in `described`. It borrows its arguments.
template <back_end Backend, class Local, class Optimizer>
class pending_shards {
 public:
  template <class MapOf>
  pending_shards(Backend& backend, const std::filesystem::path& folder, Local& local, Optimizer& optimizer,
                 const schema& described, const MapOf& map_of, int rank)
      : work_(backend), saved_(folder), local_(local), optimizer_(optimizer) {
    require_reachable<Backend, Local>();
    require_float_rows<Local>();
    backend.synchronize();
    if constexpr (is_optimizer<Optimizer>) {
      optimizer.require_shape_of(local);
      std::vector<std::string> names;
      for (const table_spec& spec : described.tables()) names.push_back(spec.name);
      progress_ = read_progress(saved_.file(rank % saved_.ranks()), optimizer.rule(), names);
    }
    for (std::int64_t index = 0; index < described.table_count(); ++index) {
      const table_spec& spec = described.table(index);
      const shard_move move = {saved_.map_of(spec), map_of(index), rank};
      if constexpr (!dynamic_model<Local>) {
        add_static(spec, index, move, local.table(index));
      } else if (spec.dynamic) {
        add_dynamic(spec, index, move);
      } else {
        add_static(spec, index, move, local.static_table(index));
      }
    }
  }

  std::int64_t save() const { return saved_.save(); }

  void make() {
    for (auto& rows : rows_) rows.make();
    for (auto& keys : keys_) keys.make(work_.backend);
    if constexpr (is_optimizer<Optimizer>) restore(progress_, optimizer_);
    // No delta can follow this.
    if constexpr (dynamic_model<Local>) named_parts(local_, optimizer_).start_delta(work_.backend, {});
  }

 private:
  using space = typename Local::space_type;

  void add_static(const table_spec& spec, [[maybe_unused]] std::int64_t index, const shard_move& move,
                  table_view<layout_of<Local>, space> rows) {
    rows_.emplace_back(saved_, spec.name, move, row_form{}, rows);
    if constexpr (is_optimizer<Optimizer>) {
      using rule = typename Optimizer::rule_type;
      if (spec.frozen) return;
      rows_.emplace_back(saved_, state_name(spec.name), move, row_form{column_states_of<rule>, row_states_of<rule>},
                         as_table(optimizer_.state(index)));
    }
  }

  void add_dynamic(const table_spec& spec, std::int64_t index, const shard_move& move) {
    state_ref<growing_state<space>> state = {};
    if constexpr (is_optimizer<Optimizer>) {
      if (!spec.frozen) state = state_for(optimizer_, index);
    }
    const auto load_from = [&](const tensor_file& file) {
      keys_.emplace_back(work_, file, spec.name, local_.dynamic_table(index), state, checkpoint_kind::full);
    };
    if (move.from.same_shards_as(move.to)) return load_from(saved_.file(move.rank));
    merged_keys<layout_of<Local>> merged(saved_, spec, move);
    if (state.width > 0) merged.template add_rows<layout::f32>(state_name(spec.name), state.width);
    load_from(
        merged_files_.emplace_back(array_view<const std::byte>(merged_bytes_.emplace_back(std::move(merged).bytes()))));
  }

  call<Backend> work_;
  saved_shards saved_;
  Local& local_;
  Optimizer& optimizer_;
  optimizer_progress progress_;
  std::vector<pending_rows<space>> rows_;
  std::vector<std::vector<std::byte>> merged_bytes_;
  std::vector<tensor_file> merged_files_;
  std::vector<pending_dynamic_load<Backend, layout_of<Local>, space>> keys_;
};

template <back_end Backend, sharded_like Model, class Optimizer>
void load_shards(Backend& backend, const std::filesystem::path& folder, Model& model, Optimizer&& optimizer) {
  signature mine = model.sign("load_checkpoint");
  model.group().commit_together(backend, mine, [&](const std::function<void()>& commit) {
    pending_shards pending(
        backend, folder, model.local(), optimizer, model.schema(), [&](std::int64_t table) { return model.map(table); },
        model.rank());
    mine.settings.add(folder.native(), pending.save(), is_optimizer<std::remove_reference_t<Optimizer>>);
    commit();
    pending.make();
  });
}

template <back_end Backend, class Local, class Optimizer>
void load_whole(Backend& backend, const std::filesystem::path& folder, Local& local, Optimizer&& optimizer) {
  const auto whole = [&](std::int64_t table) {
    const table_spec& spec = local.schema().table(table);
    return shard_map({spec.name, sharding::whole}, spec.rows, spec.dim, 1);
  };
  pending_shards(backend, folder, local, optimizer, local.schema(), whole, 0).make();
}

}  // namespace detail

/// Each rank writes its shards, all at once, into `folder`, which is made if its parent exists. The folder holds the
/// last checkpoint or the whole new one at every moment, even if a rank is killed; files of earlier saves are removed.
/// The metadata goes into its manifest.safetensors. A failure on one rank is thrown on all.
template <back_end Backend, sharded_like Model>
void save_checkpoint(Backend& backend, const std::filesystem::path& folder, Model& model,
                     const save_options& options = {}) {
  detail::save_shards(backend, folder, model, detail::no_optimizer{}, options);
}

/// The same, with the optimizer's state, step, seed and learning rates.
template <back_end Backend, sharded_like Model, update_rule Rule>
void save_checkpoint(Backend& backend, const std::filesystem::path& folder, Model& model,
                     const optimizer::basic<Rule, typename Model::space_type>& optimizer,
                     const save_options& options = {}) {
  detail::save_shards(backend, folder, model, optimizer, options);
}

/// Fills the shards from a checkpoint of any plan and number of ranks, with tables of the same names, layout and
/// shapes. If it does not fit on one rank, all throw as a local load does, and nothing changes.
template <back_end Backend, sharded_like Model>
void load_checkpoint(Backend& backend, const std::filesystem::path& folder, Model& model) {
  detail::load_shards(backend, folder, model, detail::no_optimizer{});
}

/// The same, and puts the optimizer back as it was. Missing state, or that of another rule, is refused.
template <back_end Backend, sharded_like Model, update_rule Rule>
void load_checkpoint(Backend& backend, const std::filesystem::path& folder, Model& model,
                     optimizer::basic<Rule, typename Model::space_type>& optimizer) {
  detail::load_shards(backend, folder, model, optimizer);
}

/// A collection, a view of one, or a mixed_collection.
template <class Model>
concept local_collection =
    collection_like<Model> || (dynamic_model<Model> && requires(Model& model) { model.schema(); });

/// Fills a local collection from a sharded checkpoint. It needs no communicator, and throws as load_checkpoint() does.
template <back_end Backend, local_collection Model>
void load_sharded_checkpoint(Backend& backend, const std::filesystem::path& folder, Model& model) {
  detail::load_whole(backend, folder, model, detail::no_optimizer{});
}

/// The same, and puts back an optimizer made for that collection.
template <back_end Backend, local_collection Model, update_rule Rule>
void load_sharded_checkpoint(Backend& backend, const std::filesystem::path& folder, Model& model,
                             optimizer::basic<Rule, typename Model::space_type>& optimizer) {
  detail::load_whole(backend, folder, model, optimizer);
}

}  // namespace embedbag::inline EMBEDBAG_ABI
