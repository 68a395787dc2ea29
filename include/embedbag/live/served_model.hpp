// The implementation of a replica: one copy of the rows, and the version that new calls read.
#pragma once

#include <embedbag/engine/sample_plan.hpp>
#include <embedbag/live/attachments.hpp>
#include <embedbag/live/reading.hpp>
#include <embedbag/live/served_rows.hpp>
#include <embedbag/live/served_version.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

class served_model final : public served_state {
 public:
  served_model(schema tables, const loaded_layout& rows) : served_state(std::move(tables), rows) {
    for (const table_spec& spec : described.tables()) {
      const std::int64_t size = layout.row_size(spec.dim);
      forms_.push_back({{nullptr, 0, spec.dim, size, size, static_cast<int>(layout.dtype->bytes)}});
    }
    plan_ = {described, forms_.data()};
  }

  bool load_snapshot(backend::host& cpu, const tensor_file& file, bool converts, reader_wait wait) override {
    const trace_scope scope(cpu, "load_snapshot");
    require_no_pin("load_snapshot");
    const std::scoped_lock only_writer(writing_);
    const schema found = schema_of_snapshot(file);
    require_same_schema(file, found, described);
    finish_write(reader_wait::unlimited);
    require(internals(file).blame(outcome_of([&] { replace_tables(file, found, layout.converting(converts)); })));
    return finish_write(wait);
  }

  bool apply_delta(backend::host& cpu, const tensor_file& file, bool converts, reader_wait wait) override {
    const trace_scope scope(cpu, "apply_delta");
    require_no_pin("apply_delta");
    const std::scoped_lock only_writer(writing_);
    const version_mark mark = read_version(file);
    require_next_version(file, mark, shown_->mark);
    finish_write(reader_wait::unlimited);
    const status patched = outcome_of([&] { patch_tables(file, mark, layout.converting(converts)); });
    if (!patched.ok()) settle();
    require(internals(file).blame(patched));
    return finish_write(wait);
  }

  bool finish(reader_wait wait) override {
    const std::scoped_lock only_writer(writing_);
    return finish_write(wait);
  }

 private:
  struct version : shown_version {
    std::vector<table_ref> tables;
    std::vector<id_map> maps;
    std::shared_ptr<const attachments> owned_attachments = {};
  };

  void replace_tables(const tensor_file& file, const schema& found, const loaded_layout& wanted) {
    std::deque<served_rows> tables;
    auto loaded =
        std::make_unique<version>(version{{read_version(file), {}}, forms_, std::vector<id_map>(forms_.size())});
    for (std::int64_t table = 0; table < described.table_count(); ++table) {
      const table_spec& spec = found.table(table);
      published_rows snapshot = read_published(file, wanted, spec, /*is_snapshot=*/true);
      in_table(file, table, [&] { tables.emplace_back(spec, layout.row_bytes(spec.dim), std::move(snapshot)); });
      serve(*loaded, table, tables.back(), tables.back().map());
    }
    loaded->owned_attachments = std::make_shared<attachments>(attachments::copied_from(file, found.tables()));
    verify_rest(file);
    show_version(std::move(loaded));
    tables_.swap(tables);
    old_tables_.swap(tables);
  }

  void patch_tables(const tensor_file& file, const version_mark& mark, const loaded_layout& wanted) {
    for (std::int64_t table = 0; table < described.table_count(); ++table) {
      published_rows delta = read_published(file, wanted, described.table(table), /*is_snapshot=*/false);
      if (!rows_of(table).has(delta))
        in_table(file, table, [&] { patches_.emplace_back(table, rows_of(table).prepare(std::move(delta))); });
    }
    auto overlaid = std::make_unique<version>(*shown_);
    overlaid->mark = mark;
    if (attachments added = attachments::copied_from(file); !added.tensors.empty() || !added.metadata.empty())
      overlaid->owned_attachments =
          std::make_shared<attachments>(shown_->owned_attachments->updated_by(std::move(added)));
    verify_rest(file);
    plain_ = std::make_unique<version>(*overlaid);

    for (auto& [table, patch] : patches_) {
      serve(*overlaid, table, rows_of(table), rows_of(table).adopt(patch));
      serve(*plain_, table, rows_of(table), rows_of(table).map());
    }
    show_version(std::move(overlaid));
  }

  /// Does the steps of a write that must wait for the readers of the old version. Returns false if it gave up.
  bool finish_write(reader_wait wait) {
    while (old_ != nullptr) {
      if (!wait_for_readers(wait)) return false;
      old_.reset();
      if (plain_ != nullptr) {
        for (const auto& [table, patch] : patches_) rows_of(table).write(patch);
        show_version(std::move(plain_));
      } else {
        settle();
      }
    }
    return true;
  }

  /// Frees what a write needed.
  void settle() {
    patches_.clear();
    old_tables_.clear();
    for (served_rows& table : tables_) table.settle();
  }

  served_rows& rows_of(std::int64_t table) { return tables_[static_cast<std::size_t>(table)]; }

  template <std::invocable Step>
  void in_table(const tensor_file& file, std::int64_t table, const Step& step) const {
    const status outcome = outcome_of(step);
    // A message that starts with the path names the tensor itself.
    require(internals(file).is_blamed_in(outcome) ? outcome : located(table_site(described, table), outcome));
  }

  static void serve(version& next, std::int64_t table, const served_rows& rows, const id_map& map) {
    any_rows& view = next.tables.data()[table].rows;
    // The overlay's rows are followed by one more, for its default row.
    view = view.at(rows.data(), map.own_rows + (map.overlay != nullptr ? map.overlay->written + 1 : 0));
    next.maps.data()[table] = map;
  }

  void show_version(std::unique_ptr<version> next) {
    for (std::size_t table = 0; table < forms_.size(); ++table) next->tables[table].served = &next->maps[table];
    next->model =
        model_ref{.described = &described, .tables = next->tables.data(), .may_have_keys = true, .plan = &plan_};
    next->attached = next->owned_attachments.get();
    show(*next);
    old_ = std::exchange(shown_, std::move(next));
  }

  std::vector<table_ref> forms_;  // the tables, with no rows
  sample_plan plan_;
  std::mutex writing_;
  std::deque<served_rows> tables_;
  std::unique_ptr<version> shown_;

  // These belong to the write in progress.
  std::unique_ptr<version> old_;  // which calls may still be reading
  std::deque<served_rows> old_tables_;
  std::deque<std::pair<std::int64_t, table_patch>> patches_;
  std::unique_ptr<version> plain_;  // to show once the patches are written
};

inline served_state* make_served_state::run(const tensor_file& snapshot, const loaded_layout& layout) {
  return new served_model(schema_of_snapshot(snapshot), layout);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
