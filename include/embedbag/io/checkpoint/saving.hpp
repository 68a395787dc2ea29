// Writes any local model's checkpoint, full or delta.
#pragma once

#include <embedbag/io/checkpoint/chain.hpp>
#include <embedbag/io/checkpoint/stored_schema.hpp>
#include <embedbag/io/format/save.hpp>

#include <cstdint>
#include <filesystem>
#include <string>
#include <type_traits>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr const char* pooling_field = "embedbag.pooling";

inline file_contents checkpoint_contents(const save_options& options) {
  for (const auto& entry : options.metadata) refuse_reserved("the metadata key", entry.first);
  file_contents contents{{}, options.metadata};
  contents.metadata[checkpoint_version_field] = std::to_string(checkpoint_version);
  return contents;
}

/// Adds the model to `contents`, and writes them.
template <back_end Backend, local_model Model, class Optimizer>
void save_file(Backend& backend, const std::filesystem::path& path, Model& model, const Optimizer& optimizer,
               file_contents contents, checkpoint_kind kind) {
  static_assert(!may_have_keys<Model> || !std::is_const_v<Model>,
                "a checkpoint is where a dynamic table's next delta starts, so the model must not be const");
  require_reachable<Backend, Model>();
  const named_tables tables(model, optimizer);
  for (const std::string& name : tables.names) refuse_reserved("the table's name", name);
  const checkpoint_mark mark = add_link(contents, tables, kind);
  if constexpr (schema_model<Model>) {
    if (kind == checkpoint_kind::full) add_schema(contents.metadata, model.schema());
  }

  backend.synchronize();
  const temporary_scratch freed_after(backend);
  call work(backend);
  const auto add_rows = [&](std::int64_t /*index*/, const std::string& name, const auto& rows) {
    contents.tensors.push_back(table_tensor(name, readable<Backend>(rows)));
  };
  tables.for_each_static(add_rows);
  if constexpr (is_optimizer<Optimizer>) add_progress(contents, optimizer, tables.names);
  tables.for_each_static_state(add_rows);
  tables.for_each_dynamic([&](std::int64_t /*index*/, const std::string& name, const auto& table, const auto& state) {
    add_dynamic_table(work, contents, name, table, state, kind);
  });
  backend.synchronize();
  write_file(path, std::move(contents));
  start_delta(backend, tables, mark);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
