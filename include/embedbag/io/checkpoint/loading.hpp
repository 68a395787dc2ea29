// Loads a full checkpoint or a delta into any local model. All checks and allocations come before the first write.
#pragma once

#include <embedbag/io/checkpoint/chain.hpp>
#include <embedbag/io/checkpoint/dynamic_loading.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Verifies the checksums of the metadata and the shared learning rate, which belong to no single table.
inline void verify_common(const tensor_file& file) {
  require(internals(file).blame(verify_metadata(internals(file).index)));
  require(internals(file).blame(verify_tensor({}, internals(file).index, shared_rate_name)));
}

/// Verifies the checksums of every tensor that a load reads for one table.
inline void verify_table(const executor_ref& threads, const tensor_file& file, const std::string& table,
                         bool with_optimizer) {
  const auto verify = [&](const std::string& name) {
    require(internals(file).blame(verify_tensor(threads, internals(file).index, name)));
  };
  for (const char* field : {"learning_rate", "keys", "last_used", "uses", "default_row", "removed", "sightings"}) {
    verify(field_name(field, table));
  }
  if (with_optimizer) verify(state_name(table));
  verify(table);
}

/// Reads a checkpoint that is a single file. sharding/resharding.hpp has the same interface for a folder of shards.
class file_source {
 public:
  row_reader read_rows;

  file_source(const tensor_file& file, bool converts) : read_rows(converts), file_(&file) {
    require_readable_version(file);
    require(internals(file).blame(check_whole_model(internals(file).index)));
  }

  const tensor_file& file_with_optimizer() const { return *file_; }

  const tensor_file& file_with_entries(std::int64_t /*table*/, const loaded_layout& /*layout*/,
                                       std::int64_t /*state_width*/) const {
    return *file_;
  }

  void verify(const executor_ref& threads, const std::vector<std::string>& tables, bool with_optimizer) const {
    verify_common(*file_);
    for (const std::string& table : tables) verify_table(threads, *file_, table, with_optimizer);
  }

  /// Checks the tensor of a table or of its state, and returns a function that copies its rows.
  std::function<void()> copy_of(std::int64_t /*table*/, const std::string& name, const loaded_layout& layout,
                                const any_space& space, const any_rows& rows, row_form /*form*/) {
    require(internals(*file_).blame(check_has_no_keys(internals(*file_).index, name)));
    const tensor_info tensor = read_rows(*file_, name, {layout, rows.rows, rows.dim, space.is_host_readable});
    return [&space, tensor, rows] { copy_stored(space, tensor, rows); };
  }

 private:
  const tensor_file* file_;
};

/// `mark` is the checkpoint that the model holds afterwards. before_writing() is called once nothing else can fail.
template <back_end Backend, class Source>
void load_tables(Backend& backend, Source& source, const named_tables& tables, const loaded_layout& layout,
                 checkpoint_kind kind, const checkpoint_mark& mark, step_ref before_writing = {}) {
  optimizer_core* const optimizer = tables.optimizer;
  const optimizer_progress progress = optimizer != nullptr
                                          ? read_progress(source.file_with_optimizer(), *optimizer, tables.names)
                                          : optimizer_progress{};
  backend.synchronize();
  const temporary_scratch freed_after(backend);
  call work(backend);
  std::vector<std::function<void()>> copies;
  tables.for_each_static([&](std::int64_t index, const std::string& name, const any_rows& rows) {
    // Each view of a collection_view has its own copy of the layout.
    loaded_layout own = layout;
    static_cast<stored_layout&>(own) = tables.layout.stored(rows);
    copies.push_back(source.copy_of(index, name, own, *tables.layout.space, rows, {}));
  });
  tables.for_each_static_state([&](std::int64_t index, const std::string& name, const any_rows& state) {
    copies.push_back(
        source.copy_of(index, name, state_layout(), optimizer->space(), state, optimizer->at(index).state));
  });
  tables.for_each_dynamic([&](std::int64_t index, const std::string& name, dynamic_rows& table,
                              const state_ref& state) {
    const tensor_file& file = source.file_with_entries(index, layout, state.width);
    const auto load =
        std::make_shared<pending_dynamic_load<Backend>>(work, file, source.read_rows, name, layout, table, state, kind);
    copies.emplace_back([load, &backend] { load->make(backend); });
  });
  source.verify(threads_of(backend), tables.names, optimizer != nullptr);

  before_writing();
  for (const std::function<void()>& copy : copies) copy();
  tables.for_each_static([&](std::int64_t /*index*/, const std::string& /*name*/, const any_rows& rows) {
    note_all_written(backend, rows.log, rows.rows);
  });
  if (optimizer != nullptr) restore(progress, *optimizer);
  start_delta(backend, tables, mark);
}

template <back_end Backend>
void load_file<Backend>::run(Backend& backend, const tensor_file& file, const checkpoint_tables& tables,
                             const loaded_layout& layout, const load_options& options, checkpoint_kind kind) {
  const named_tables named(tables);
  file_source source(file, options.convert);
  load_tables(backend, source, named, layout, kind, read_link(file, named, kind));
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
