// The chain of a dynamic model's checkpoints. Each has a random id, and a delta names the checkpoint that it follows,
// so it applies only to a model that holds exactly that one.
#pragma once

#include <embedbag/core/paths.hpp>
#include <embedbag/io/checkpoint/tables.hpp>
#include <embedbag/io/format/replaced_file.hpp>
#include <embedbag/io/system/random.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr const char* checkpoint_number_field = "embedbag.chain.number";

inline std::uint64_t new_checkpoint_id() { return random_word() | 1U; }

/// Returns the checkpoint that all dynamic tables last saved or loaded. Throws if a delta cannot follow it. It also
/// adds that checkpoint to their chains, since start_delta() must not allocate.
inline const checkpoint_link& last_checkpoint(const named_tables& tables) {
  const checkpoint_link* last = nullptr;
  tables.for_each_dynamic([&](std::int64_t /*index*/, const std::string& name, auto& table, const auto& /*state*/) {
    checkpoint_link& own = table.store.checkpoint;
    if (own.id == 0 || (last != nullptr && own.id != last->id)) {
      fail(errc::bad_argument,
           {"a delta must follow a checkpoint of the whole model, and table \"", name, "\" has had none"});
    }
    if (own.chain.empty() || own.chain.back() != own.id) own.chain.push_back(own.id);
    last = &own;
  });
  if (last == nullptr) fail(errc::bad_argument, {"a delta needs a dynamic table, and the model has none"});
  if (tables.optimizer != nullptr && !last->with_optimizer) {
    fail(errc::bad_argument, {"checkpoint ", last->number, " was saved or loaded without the optimizer, so a delta ",
                              "that follows it cannot bring the optimizer up to date"});
  }
  return *last;
}

/// Throws if the path has one of the files that resuming from the next delta will need.
inline void require_outside_chain(const std::filesystem::path& path, const checkpoint_link& last) {
  const std::string replaced = replaced_metadata(path)[checkpoint_id_field];
  for (std::size_t number = 0; !replaced.empty() && number < last.chain.size(); ++number) {
    if (replaced != std::to_string(last.chain[number])) continue;
    fail(errc::bad_argument, {"resuming from this delta will need ", number == 0 ? "the full checkpoint" : "the delta",
                              " that is in ", text_of(path), ": give each delta a path of its own"});
  }
}

/// Adds the chain metadata for a checkpoint that is about to be saved to `path`, and returns that checkpoint's mark.
inline checkpoint_mark add_link(file_contents& contents, const std::filesystem::path& path, const named_tables& tables,
                                checkpoint_kind kind) {
  if (!tables.model.may_have_keys && kind == checkpoint_kind::full) return {};
  checkpoint_mark mark = {new_checkpoint_id(), 0, tables.optimizer != nullptr};
  if (kind == checkpoint_kind::delta) {
    const checkpoint_link& last = last_checkpoint(tables);
    require_outside_chain(path, last);
    contents.metadata[checkpoint_base_field] = std::to_string(last.id);
    mark.number = last.number + 1;
  }
  contents.metadata[checkpoint_id_field] = std::to_string(mark.id);
  contents.metadata[checkpoint_number_field] = std::to_string(mark.number);
  return mark;
}

inline void require_next_delta(const tensor_file& file, const named_tables& tables, const checkpoint_mark& delta) {
  const checkpoint_mark& last = last_checkpoint(tables);
  if (required_number<std::uint64_t>(file, checkpoint_base_field) != last.id) {
    internals(file).refuse(errc::bad_argument,
                           {"this is delta ", delta.number, ", but the model holds checkpoint ", last.number,
                            delta.number - 1 == last.number ? " of another chain" : ": apply deltas in order"});
  }
  tables.for_each_dynamic([&](std::int64_t /*index*/, const std::string& name, const auto& table, const auto& state) {
    const auto& link = table.store.checkpoint;
    const bool has_state = state.is_of(table);  // This throws if the state is another table's.
    const bool lost_state =
        state.width > 0 && link.state_token != 0 && (!has_state || link.state_token != table.store.state_token);
    if (link.changed_since || lost_state) {
      internals(file).refuse(errc::bad_argument, {"table \"", name, "\" or its optimizer has changed since checkpoint ",
                                                  last.number, ", which this delta follows: load a full checkpoint"});
    }
  });
}

/// Returns a file's position in its chain. Throws unless the file is of this `kind` and the model can load it next.
inline checkpoint_mark read_link(const tensor_file& file, const named_tables& tables, checkpoint_kind kind) {
  bool has_keys = false;
  tables.for_each_dynamic([&](const auto&... /*table*/) { has_keys = true; });
  // Every file holds its static tables in full, so a model with no dynamic table needs no chain.
  if (!has_keys && kind == checkpoint_kind::full) return {};
  if (!file.metadata().contains(checkpoint_id_field)) {
    internals(file).refuse(errc::bad_file, {"this is not the checkpoint of a dynamic table or a mixed collection; ",
                                            kind_of_file(internals(file).index)});
  }
  const checkpoint_mark mark = {required_number<std::uint64_t>(file, checkpoint_id_field),
                                required_number<std::uint32_t>(file, checkpoint_number_field),
                                tables.optimizer != nullptr};
  if (const bool is_delta = file.metadata().contains(checkpoint_base_field);
      is_delta != (kind == checkpoint_kind::delta)) {
    internals(file).refuse(errc::bad_argument, {is_delta ? "this is a delta: use apply_delta"
                                                         : "this is a full checkpoint: use load_checkpoint"});
  }
  if (kind == checkpoint_kind::delta) require_next_delta(file, tables, mark);
  return mark;
}

/// Makes `mark` the checkpoint that the next delta follows.
template <back_end Backend>
void start_delta(Backend& backend, const named_tables& tables, const checkpoint_mark& mark) {
  tables.for_each_dynamic([&](std::int64_t /*index*/, const std::string& /*name*/, auto& table, const auto& state) {
    table.store.note_all_saved(backend);
    auto& link = table.store.checkpoint;
    if (mark.number == 0) link.chain.clear();
    link = {mark,
            state.is_of(table) ? table.store.state_token : 0,
            false,
            {growing_array<std::int64_t>(table.store.allocator())},
            std::move(link.chain)};
  });
  backend.synchronize();
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
