// How full and delta checkpoints are written and read. Each has a random id, and a delta names the
// checkpoint that it follows, so it applies only to a model that holds exactly that one.
#pragma once

#include <embedbag/io/checkpoint/checkpoint.hpp>
#include <embedbag/io/checkpoint/dynamic_loading.hpp>
#include <embedbag/io/checkpoint/dynamic_saving.hpp>
#include <embedbag/model/dynamic/mixed_collection.hpp>

#include <sys/random.h>

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <string>
#include <type_traits>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI {

/// A dynamic_table or a mixed_collection, and not const: a checkpoint is where its next delta starts.
template <class Model>
concept dynamic_model = std::same_as<Model, dynamic_table<typename Model::layout_type, typename Model::space_type>> ||
                        std::same_as<Model, mixed_collection<typename Model::layout_type, typename Model::space_type>>;

namespace detail {

inline constexpr const char* checkpoint_id_field = "embedbag.chain.id";
inline constexpr const char* checkpoint_number_field = "embedbag.chain.number";
inline constexpr const char* checkpoint_base_field = "embedbag.chain.follows";

inline std::uint64_t new_checkpoint_id() {
  std::uint64_t id = 0;
  if (::getentropy(&id, sizeof(id)) != 0) fail(errc::io, {"the system gave no random bytes for the checkpoint's id"});
  return id | 1U;
}

struct no_optimizer {};

template <class Optimizer>
inline constexpr bool is_optimizer = !std::same_as<std::remove_const_t<Optimizer>, no_optimizer>;

/// A model's tables by name, each with its state in the optimizer if there is one.
template <dynamic_model Model, class Optimizer>
class named_parts {
 public:
  using space = typename Model::space_type;
  using part = table_part<dynamic_table<layout_of<Model>, space>>;
  using state =
      state_ref<std::conditional_t<std::is_const_v<Optimizer>, const growing_state<space>, growing_state<space>>>;

  struct entry : part {
    std::string name;
    std::int64_t index;
    state dynamic_state;
  };

  std::vector<entry> entries;
  std::vector<std::string> names;

  named_parts(Model& model, [[maybe_unused]] Optimizer& optimizer) {
    if constexpr (is_optimizer<Optimizer>) optimizer.require_shape_of(model);
    for (std::int64_t index = 0; index < model.table_count(); ++index) {
      if constexpr (requires { model.schema(); }) {
        entries.push_back({model.parts()[index], model.schema().table(index).name, index, {}});
      } else {
        entries.push_back({sole_part(model)[0], lone_table_name, index, {}});
      }
      names.push_back(entries.back().name);
      refuse_reserved("the table's name", names.back());
      if constexpr (is_optimizer<Optimizer>) {
        if (entries.back().takes_keys()) entries.back().dynamic_state = state_for(optimizer, index);
      }
    }
  }

  /// The checkpoint that all dynamic tables last saved or loaded.
  checkpoint_mark last_checkpoint() const {
    const checkpoint_mark* last = nullptr;
    for (const entry& table : entries) {
      if (table.dynamic == nullptr) continue;
      const checkpoint_mark& own = table.dynamic->store().checkpoint;
      if (own.id == 0 || (last != nullptr && own.id != last->id)) {
        fail(errc::bad_argument,
             {"a delta must follow a checkpoint of the whole model, and table \"", table.name, "\" has had none"});
      }
      last = &own;
    }
    if (last == nullptr) fail(errc::bad_argument, {"a delta needs a dynamic table, and the model has none"});
    if (is_optimizer<Optimizer> && !last->with_optimizer) {
      fail(errc::bad_argument, {"checkpoint ", last->number, " was saved or loaded without the optimizer, so a delta ",
                                "that follows it cannot bring the optimizer up to date"});
    }
    return *last;
  }

  template <back_end Backend>
  void start_delta(Backend& backend, const checkpoint_mark& mark) const {
    for (const entry& table : entries) {
      if (table.dynamic == nullptr) continue;
      key_store<space>& store = table.dynamic->store();
      store.change_all_flags(backend, key_record::changed, key_record::saved);
      store.checkpoint = {mark, table.dynamic_state.is_of(*table.dynamic) ? store.state_token : 0};
    }
    backend.synchronize();
  }
};

/// Calls function(its name in a file, its rows) for a static table, and for its state if it has any.
template <class Entry, class Optimizer, class Function>
void for_static_tensors(const Entry& table, [[maybe_unused]] Optimizer& optimizer, Function&& function) {
  function(table.name, table.rows);
  if constexpr (is_optimizer<Optimizer>) {
    const auto state = as_table(optimizer.state(table.index));
    if (state.rows() > 0 && state.dim() > 0) function(state_name(table.name), state);
  }
}

template <back_end Backend, dynamic_model Model, class Optimizer>
void save_dynamic(Backend& backend, const std::filesystem::path& path, Model& model, const Optimizer& optimizer,
                  const save_options& options, checkpoint_kind kind) {
  require_reachable<Backend, Model>();
  const named_parts tables(model, optimizer);
  file_contents contents = checkpoint_contents(options);
  checkpoint_mark mark = {new_checkpoint_id(), 0, is_optimizer<Optimizer>};
  if (kind == checkpoint_kind::delta) {
    const checkpoint_mark last = tables.last_checkpoint();
    contents.metadata[checkpoint_base_field] = std::to_string(last.id);
    mark.number = last.number + 1;
  }
  contents.metadata[checkpoint_id_field] = std::to_string(mark.id);
  contents.metadata[checkpoint_number_field] = std::to_string(mark.number);

  backend.synchronize();
  call work(backend);
  if constexpr (is_optimizer<Optimizer>) add_progress(contents, optimizer, tables.names);
  for (const auto& table : tables.entries) {
    if (table.dynamic != nullptr) {
      add_dynamic_table(work, contents, table.name, *table.dynamic, table.dynamic_state, kind);
    } else {
      for_static_tensors(table, optimizer, [&](const std::string& name, const auto& rows) {
        contents.tensors.push_back(table_tensor(name, readable<Backend>(rows)));
      });
    }
  }
  backend.synchronize();
  write_file(path, std::move(contents));
  tables.start_delta(backend, mark);
}

template <class Tables>
void require_next_delta(const tensor_file& file, const Tables& tables, const checkpoint_mark& delta) {
  const checkpoint_mark last = tables.last_checkpoint();
  if (required_number<std::uint64_t>(file, checkpoint_base_field) != last.id) {
    file.refuse(errc::bad_argument,
                {"this is delta ", delta.number, ", but the model holds checkpoint ", last.number,
                 delta.number - 1 == last.number ? " of another chain" : ": apply deltas in order"});
  }
  for (const auto& table : tables.entries) {
    if (table.dynamic == nullptr) continue;
    const auto& link = table.dynamic->store().checkpoint;
    const bool lost_state =
        table.dynamic_state.width > 0 && link.state_token != 0 &&
        (!table.dynamic_state.is_of(*table.dynamic) || link.state_token != table.dynamic->store().state_token);
    if (link.changed_since || lost_state) {
      const std::string& name = table.name;  // nvcc 13 garbles a list that names a dependent member
      file.refuse(errc::bad_argument, {"table \"", name, "\" or its optimizer has changed since checkpoint ",
                                       last.number, ", which this delta follows: load a full checkpoint"});
    }
  }
}

template <back_end Backend, dynamic_model Model, class Optimizer>
void load_dynamic(Backend& backend, const tensor_file& file, Model& model, Optimizer&& optimizer,
                  checkpoint_kind kind) {
  require_reachable<Backend, Model>();
  constexpr bool with_optimizer = is_optimizer<std::remove_reference_t<Optimizer>>;
  const named_parts tables(model, optimizer);
  require_readable_version(file);
  if (!file.metadata().contains(checkpoint_id_field)) {
    file.refuse(errc::bad_file, {"this is not the checkpoint of a dynamic table or a mixed collection"});
  }
  const checkpoint_mark mark = {required_number<std::uint64_t>(file, checkpoint_id_field),
                                required_number<std::uint32_t>(file, checkpoint_number_field), with_optimizer};
  if (const bool is_delta = file.metadata().contains(checkpoint_base_field);
      is_delta != (kind == checkpoint_kind::delta)) {
    file.refuse(errc::bad_argument,
                {is_delta ? "this is a delta: use apply_delta" : "this is a full checkpoint: use load_checkpoint"});
  }
  if (kind == checkpoint_kind::delta) require_next_delta(file, tables, mark);
  [[maybe_unused]] optimizer_progress progress;
  if constexpr (with_optimizer) progress = read_progress(file, optimizer.rule(), tables.names);

  backend.synchronize();
  call work(backend);
  pending_copies<Backend> copies(file);
  std::vector<pending_dynamic_load<Backend, layout_of<Model>, typename Model::space_type>> loads;
  for (const auto& table : tables.entries) {
    if (table.dynamic != nullptr) {
      loads.emplace_back(work, file, table.name, *table.dynamic, table.dynamic_state, kind);
    } else {
      for_static_tensors(table, optimizer, copies);
    }
  }
  copies.make(backend);
  for (auto& load : loads) load.make(backend);
  if constexpr (with_optimizer) restore(progress, optimizer);
  tables.start_delta(backend, mark);
}

}  // namespace detail

}  // namespace embedbag::inline EMBEDBAG_ABI
