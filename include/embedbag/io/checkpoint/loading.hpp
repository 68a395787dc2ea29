// Loads a full checkpoint or a delta into any local model. A load that fails leaves the model as it was.
#pragma once

#include <embedbag/io/checkpoint/chain.hpp>
#include <embedbag/io/checkpoint/dynamic_loading.hpp>
#include <embedbag/io/checkpoint/layer.hpp>

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Reads a checkpoint that is a single file. sharding/resharding.hpp has the same interface for a folder of shards.
class file_source {
 public:
  explicit file_source(const tensor_file& file) : file_(&file) {
    require_readable_version(file);
    require(internals(file).blame(check_whole_model(internals(file).index)));
  }

  const tensor_file& file_with_optimizer() const { return *file_; }

  const tensor_file& file_with_entries(std::int64_t /*table*/, const loaded_layout& /*layout*/,
                                       std::int64_t /*state_width*/) const {
    return *file_;
  }

  /// Checks the tensor of a table or of its state.
  row_source rows_for(std::int64_t /*table*/, const std::string& name, const loaded_layout& layout,
                      const any_rows& rows, row_form /*form*/) const {
    require(internals(*file_).blame(check_has_no_keys(internals(*file_).index, name)));
    return source_of(required_rows(*file_, name, layout, rows.rows, rows.dim));
  }

 private:
  const tensor_file* file_;
};

/// `mark` is the checkpoint that the model holds afterwards. commit() is called once nothing else can fail.
template <back_end Backend, class Source>
void load_tables(Backend& backend, Source& source, const named_tables& tables, const loaded_layout& given_layout,
                 const load_options& options, checkpoint_kind kind, const checkpoint_mark& mark, step_ref commit = {}) {
  const loaded_layout layout = given_layout.converting(options.convert);
  optimizer_core* const optimizer = tables.optimizer;
  const optimizer_progress progress =
      optimizer != nullptr
          ? read_progress(source.file_with_optimizer(), *optimizer, tables.rules, tables.names, options.keep_settings)
          : optimizer_progress{};
  backend.synchronize();
  const temporary_scratch freed_after(backend);
  call work(backend);
  std::vector<row_copy> copies;
  tables.for_each_static([&](std::int64_t index, const std::string& name, const any_rows& rows) {
    // Each view of a collection_view has its own copy of the layout.
    loaded_layout own = layout;
    static_cast<stored_layout&>(own) = tables.layout.stored(rows);
    copies.push_back({tables.layout.space, rows, source.rows_for(index, name, own, rows, {})});
  });
  tables.for_each_static_state([&](std::int64_t index, const std::string& name, const any_rows& state) {
    copies.push_back(
        {&optimizer->space(), state, source.rows_for(index, name, state_layout(), state, optimizer->at(index).state)});
  });
  std::deque<pending_dynamic_load<Backend>> dynamic_loads;
  tables.for_each_dynamic(
      [&](std::int64_t index, const std::string& name, dynamic_rows& table, const state_ref& state) {
        dynamic_loads.emplace_back(work, source.file_with_entries(index, layout, state.width), name, layout, table,
                                   state, kind, options.keep_settings, copies);
      });
  backend.synchronize();
  overwriter(copies).run([&] {
    commit();
    tables.for_each_static([&](std::int64_t /*index*/, const std::string& /*name*/, const any_rows& rows) {
      note_all_written(backend, log_of(rows), rows.rows);
    });
  });
  for (pending_dynamic_load<Backend>& load : dynamic_loads) load.make(backend);
  if (optimizer != nullptr) {
    restore(progress, *optimizer);
    bind_state(*optimizer, tables.model);
  }
  start_delta(backend, tables, mark);
}

template <back_end Backend>
void load_file<Backend>::run(Backend& backend, const tensor_file& file, const checkpoint_tables& tables,
                             const loaded_layout& layout, const load_options& options, checkpoint_kind kind) {
  const named_tables named(tables);
  if (kind == checkpoint_kind::delta && named.optimizer != nullptr) require_made_for(*named.optimizer, named.model);
  file_source source(file);
  // Only a layer that will be trained needs the options, and max_norm would stop a const one from serving.
  const bool sets_layer = named.layer != nullptr && *named.layer == embedding_bag_options{} &&
                          named.optimizer != nullptr && !options.keep_settings;
  const embedding_bag_options layer = sets_layer ? read_layer(file) : embedding_bag_options{};
  load_tables(backend, source, named, layout, options, kind, read_link(file, named, kind));
  if (sets_layer) *named.layer = layer;
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
