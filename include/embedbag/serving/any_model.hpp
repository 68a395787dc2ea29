// A model for serving, from whatever a file, some bytes or a folder hold.
#pragma once

#include <embedbag/live/follower.hpp>
#include <embedbag/serving/file_attachments.hpp>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// What is the same about a table in every version.
struct served_table_info {
  table_spec spec;
  const table_kernels* layout;
  std::string_view layout_name;
  /// These three are for the lookup of one bag, which is too short to work them out. They are set if the table never
  /// changes, is not opened for random access, and passes is_usual_table().
  const any_rows* usual_rows = nullptr;
  address_range addresses = {};
  pool_policies policies[3] = {};  // by combiner
};

/// Any number of threads may use it at once.
class any_model {
 public:
  feature_kernels kernels = {};

  any_model(backend::host& cpu, const std::filesystem::path& path, const serving_options& options)
      : file_(path, options.file), verifies_(options.file.verify) {
    open(cpu, options);
  }

  any_model(backend::host& cpu, std::span<const std::byte> bytes, const serving_options& options)
      : file_(bytes, options.file), verifies_(options.file.verify) {
    if (!options.borrows_bytes && !is_published()) {
      bytes_ = any_buffer({}, std::ssize(bytes), 1);
      copy_elements<memory::host, memory::host>(bytes_.as<std::byte>(), bytes.data(), std::ssize(bytes));
      file_ = tensor_file(std::span<const std::byte>(bytes_.as<std::byte>(), bytes.size()), options.file);
    }
    open(cpu, options);
  }

  any_model(backend::host& cpu, const std::filesystem::path& folder, const serving_options& options,
            std::chrono::milliseconds wait)
      : converts_(true) {
    require_live_options(options);
    if (options.file.prefault || options.file.huge_pages || !options.file.verify || !options.file.find_scales)
      fail(errc::bad_argument, {"a folder's files are always copied and checked, so it takes no options for files"});
    const auto choose = [&](std::string_view stored) { return layout_for(stored, options).stored; };
    followed_folder followed = entry<follow_folder>()(cpu, folder, choose, {.wait = wait});
    live_ = std::move(followed.model);
    follower_ = std::move(followed.reader);
    describe_live();
  }

  /// Null unless the model is live.
  const served_state* live() const { return live_.get(); }
  /// The only version of a model that is not live.
  const shown_version& stored() const { return stored_; }
  /// Null if there are no features.
  const schema* described() const { return described_; }
  std::int64_t table_count() const { return std::ssize(tables_); }

  const schema& features() const {
    if (described_ == nullptr)
      fail(errc::bad_argument, {"the file has no features: name some when you open it, or look up one table"});
    return *described_;
  }

  const served_table_info& table(std::int64_t index) const {
    if (index < 0 || index >= table_count()) refuse_table(index);
    return tables_[static_cast<std::size_t>(index)];
  }

  std::int64_t table_index(std::string_view name) const {
    if (described_ != nullptr) return described_->table_index(name);
    const auto found = std::ranges::find_if(tables_, [&](const auto& table) { return table.spec.name == name; });
    if (found == tables_.end()) refuse_as_table(file_, name);
    return found - tables_.begin();
  }

  /// Says why, if this name is left out of the tensors because it has scales.
  void require_unscaled(std::string_view name) const {
    const std::optional<tensor_info> tensor = file_.find(name);
    if (tensor && needs_scales(*tensor))
      fail(errc::bad_argument, {"tensor \"", name, "\" has codes whose scales are apart: read it as a table"});
  }

  /// `source` is a path or bytes.
  template <class Source>
  void write(backend::host& cpu, const Source& source, bool is_snapshot) {
    if (live() == nullptr) fail(errc::bad_argument, {"the model is not live: open a published snapshot or a folder"});
    const tensor_file file(source, {.verify = verifies_});
    is_snapshot ? live_->load_snapshot(cpu, file, converts_) : live_->apply_delta(cpu, file, converts_);
  }

  follow_report catch_up(backend::host& cpu) {
    if (follower_.get() == nullptr) fail(errc::bad_argument, {"the model does not follow a folder"});
    follow_report report = follower_->catch_up(cpu, *live_.get());
    // Nobody has seen the report of the opening, so its problems are still news.
    if (has_reported_.exchange(1) == 0 && !report.problems.empty()) report.is_news = true;
    return report;
  }

 private:
  [[noreturn]] EMBEDBAG_COLD void refuse_table(std::int64_t index) const {
    fail(errc::bad_argument, {"there is no table ", index, ": there are ", table_count()});
  }

  static const served_layout& layout_for(std::string_view stored, const serving_options& options) {
    return options.convert_to != nullptr ? *options.convert_to : served_layout_named(served_as(stored));
  }

  static void require_live_options(const serving_options& options) {
    if (!options.packings.empty() || !options.features.empty() || !options.tables.empty() || options.file.random_access)
      fail(errc::bad_argument, {"a live model is in memory, and has its own layout and features, so it takes no "
                                "packings, features, tables or random_access"});
  }

  bool is_published() const { return file_.metadata().contains(published_version_field); }

  void open(backend::host& cpu, const serving_options& options) {
    if (!is_published()) return open_in_place(cpu, options);
    require_live_options(options);
    const std::string_view stored = layout_of_file(file_, schema_of_snapshot(file_));
    converts_ = options.convert_to != nullptr || served_as(stored) != stored;
    live_ = owned(entry<make_served_state>()(file_, layout_for(stored, options).stored));
    live_->load_snapshot(cpu, file_, converts_);
    file_ = {};
    describe_live();
  }

  void describe_live() {
    const served_layout& layout = served_layout_named(live_->layout.name);
    described_ = &live_->described;
    kernels = layout;
    for (const table_spec& spec : described_->tables()) tables_.push_back({spec, &layout, layout.stored.name});
  }

  void open_in_place(backend::host& cpu, const serving_options& options) {
    const file_tables& found = file_tables_.emplace(file_, options, cpu.isa());
    stored_ = {{}, found.model, &attachments_.emplace(file_, found)};
    described_ = found.model.described;
    kernels = found.kernels;
    for (const table_ref* ref = found.model.tables; const table_spec& spec : found.specs) {
      const any_rows& rows = ref++->rows;
      const auto& kept = *static_cast<const table_layout*>(rows.layout);
      served_table_info& table = tables_.emplace_back(served_table_info{spec, kept.kernels, kept.name});
      if (spec.dynamic || rows.request_pages != nullptr || !is_usual_table(rows, {})) continue;
      table.usual_rows = &rows;
      if (!rows.is_paged) table.addresses = address_range::of(rows.data, rows.rows * rows.pitch());
      for (const combiner kind : {combiner::add, combiner::max, combiner::min})
        table.policies[static_cast<int>(kind)] = table.layout->pooler.policies(cpu.isa(), rows, kind);
    }
  }

  any_buffer bytes_;
  tensor_file file_;
  std::optional<file_tables> file_tables_;
  std::optional<file_attachments> attachments_;
  shown_version stored_ = {};

  owned<served_state> live_ = owned<served_state>();
  owned<follower_state> follower_ = owned<follower_state>();
  bool verifies_ = true;
  bool converts_ = false;
  std::atomic<int> has_reported_ = 0;

  const schema* described_ = nullptr;
  std::vector<served_table_info> tables_;
};

/// A model, and the version that calls on it read.
struct model_view {
  any_model* model;
  /// Null for the newest version of a live model.
  const shown_version* version;

  const any_model* operator->() const { return model; }

  /// Returns function(shown_version).
  template <class Function>
  auto read(const Function& function) const {
    std::optional<served_state::hold> newest;
    return function(version != nullptr ? *version : *newest.emplace(*model->live()));
  }

  const shown_attachments& attached() const {
    if (version == nullptr)
      fail(errc::bad_argument, {"a live model's tensors and metadata change with its version: read them from a pin"});
    return *version->attached;
  }
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
