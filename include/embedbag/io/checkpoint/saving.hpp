// Writes any local model's checkpoint, full or delta.
#pragma once

#include <embedbag/io/checkpoint/chain.hpp>
#include <embedbag/io/checkpoint/dynamic_saving.hpp>
#include <embedbag/io/checkpoint/layer.hpp>

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline file_contents checkpoint_contents(const save_options& options) {
  for (const auto& entry : options.metadata) refuse_reserved("the metadata key", entry.first);
  file_contents contents{{}, options.metadata};
  contents.metadata[checkpoint_version_field] = std::to_string(checkpoint_version);
  return contents;
}

/// Adds the model to `contents`, and writes them.
template <back_end Backend>
void save_file(Backend& backend, const std::filesystem::path& path, const checkpoint_tables& given,
               file_contents contents, checkpoint_kind kind) {
  const named_tables tables(given);
  if (tables.optimizer != nullptr) require_made_for(*tables.optimizer, tables.model);
  add_layer(contents.metadata, tables);
  for (const std::string& name : tables.names) refuse_reserved("the table's name", name);
  const checkpoint_mark mark = add_link(contents, path, tables, kind);
  if (tables.model.described != nullptr && kind == checkpoint_kind::full)
    add_schema(contents.metadata, current_schema(tables.model));

  backend.synchronize();
  const temporary_scratch freed_after(backend);
  call work(backend);
  tables.for_each_static([&](std::int64_t /*index*/, const std::string& name, const any_rows& rows) {
    contents.tensors.push_back(tables.layout.tensor(name, rows));
  });
  if (tables.optimizer != nullptr) add_progress(contents, *tables.optimizer, tables.rules, tables.names);
  tables.for_each_static_state([&](std::int64_t /*index*/, const std::string& name, const any_rows& state) {
    saved_layout floats = saved_layout::of<layout::f32, memory::host>();
    floats.space = &tables.optimizer->space();
    contents.tensors.push_back(floats.tensor(name, state));
  });
  tables.for_each_dynamic(
      [&](std::int64_t /*index*/, const std::string& name, const dynamic_rows& table, const state_ref& state) {
        add_dynamic_table(work, contents, name, tables.layout, table, state, kind);
      });
  backend.synchronize();
  write_file(path, std::move(contents));
  start_delta(backend, tables, mark);
}

template <back_end Backend>
void save_tables<Backend>::run(Backend& backend, const std::filesystem::path& path, const checkpoint_tables& tables,
                               const save_options& options, checkpoint_kind kind) {
  save_file(backend, path, tables, checkpoint_contents(options), kind);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
