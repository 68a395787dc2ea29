// Writes a published file.
#pragma once

#include <embedbag/io/format/replaced_file.hpp>
#include <embedbag/io/format/row_stream.hpp>
#include <embedbag/live/folder_writer.hpp>
#include <embedbag/live/local_rows.hpp>
#include <embedbag/live/publish.hpp>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Lists a published file's tensors. They borrow this object, and fetch their rows from `Source` while the file is
/// written.
template <class Source>
class published_tables {
 public:
  published_tables(Source& source, const publish_call& arguments, executor_ref threads)
      : source_(source), layout_(arguments.layout), kernels_(arguments.kernels), cpu_({.executor = threads}) {}

  void add(file_contents& contents, std::int64_t table, const table_spec& spec, bool is_snapshot) {
    if (is_snapshot && !spec.dynamic) return add_rows(contents, table, spec, nullptr);

    const std::vector<std::int64_t>& ids = lists_.emplace_back(source_.ids(table, /*only_written=*/!is_snapshot));
    const std::vector<std::int64_t>& removed =
        lists_.emplace_back(is_snapshot ? std::vector<std::int64_t>() : source_.removed(table));
    // Writes to the default row are not logged, so every file includes it.
    const bool has_default_row = spec.dynamic && spec.dynamic->on_miss == missing_key::default_row;
    if (!is_snapshot && ids.empty() && removed.empty() && !has_default_row) return;

    contents.metadata[keyed_field + spec.name] = "1";
    contents.tensors.push_back(
        array_tensor(field_name("keys", spec.name), space_value<memory::host>, ids.data(), std::ssize(ids)));
    add_rows(contents, table, spec, &ids);
    if (!removed.empty())
      contents.tensors.push_back(array_tensor(field_name("removed", spec.name), space_value<memory::host>,
                                              removed.data(), std::ssize(removed)));
    if (!has_default_row) return;
    contents.tensors.push_back(streamed_table(
        field_name("default_row", spec.name), layout_, 1, spec.dim, [this, table, &spec](byte_sink& file) {
          if (write_converted(file, source_.default_row(table), source_.form(table), 1) != skipped)
            refuse_row(spec, "the default row", "");
        }));
  }

 private:
  /// If `ids` is null, adds all the rows of a static table.
  void add_rows(file_contents& contents, std::int64_t table, const table_spec& spec,
                const std::vector<std::int64_t>* ids) {
    const std::int64_t count = ids != nullptr ? std::ssize(*ids) : spec.rows;
    const auto write = [this, table, &spec, ids, count](byte_sink& file) {
      const std::int64_t block_rows =
          rows_per_block(std::int64_t{sizeof(std::int64_t)} + source_.form(table).row_bytes());
      std::vector<std::int64_t> some;
      for (std::int64_t first = 0; first < count; first += block_rows) {
        some.resize(static_cast<std::size_t>(smaller(block_rows, count - first)));
        for (std::int64_t item = first; std::int64_t& id : some) {
          id = ids != nullptr ? ids->data()[item] : item;
          ++item;
        }
        const std::int64_t unfit =
            write_converted(file, source_.rows(table, some), source_.form(table), std::ssize(some));
        if (unfit != skipped) refuse_row(spec, spec.dynamic ? "the row of key " : "row ", some.data()[unfit]);
      }
    };
    contents.tensors.push_back(streamed_table(spec.name, layout_, count, spec.dim, write));
  }

  /// Returns the first row that the layout cannot represent, or `skipped` if all fit. `values` is empty on a rank that
  /// does not write the file.
  std::int64_t write_converted(byte_sink& file, const std::vector<std::byte>& values, const any_rows& form,
                               std::int64_t rows) {
    if (std::ssize(values) != rows * form.row_bytes()) return skipped;
    const std::int64_t width = layout_.row_size(form.dim);
    const any_buffer converted = any_buffer::zeros({}, element_count(rows, width), layout_.dtype->bytes);
    const any_rows to = {converted.as<void>(), rows, form.dim, width, width, static_cast<int>(layout_.dtype->bytes)};
    const status outcome = convert_rows(cpu_, form.at(values.data(), rows), to, kernels_);
    if (outcome.code() == errc::bad_value) return outcome.position();
    require(outcome);
    write_rows(file, space_value<memory::host>, to);
    return skipped;
  }

  [[noreturn]] void refuse_row(const table_spec& spec, const char* row, const message_part& id) const {
    fail(errc::bad_value, {"table \"", spec.name, "\": ", row, id, " does not fit ", layout_.name,
                           ": a value is too large, or is not finite and so cannot be quantised. ",
                           "Repair the row with assign_rows, and publish again"});
  }

  Source& source_;
  stored_layout layout_;
  conversion_kernels<backend::host> kernels_;
  backend::host cpu_;
  std::deque<std::vector<std::int64_t>> lists_;
};

/// The user's part of a published file, the schema if it is a snapshot, and then `own`.
inline file_contents published_contents(const schema& described, const publish_options& options, bool is_snapshot,
                                        file_contents own = {}) {
  for (const auto& entry : options.metadata) refuse_reserved("the metadata key", entry.first);
  for (const table_spec& spec : described.tables()) refuse_reserved("the table's name", spec.name);
  for (const feature_spec& spec : described.features()) {
    if (spec.pooling.name() == std::string_view("own"))
      fail(errc::bad_argument, {"feature \"", spec.name, "\" has a pooling of your own, which a file cannot hold"});
  }
  file_contents contents{{}, options.metadata};
  for (const named_tensor& tensor : options.tensors) {
    const std::string& name = contents.tensors.emplace_back(internals(tensor)).name;
    refuse_reserved("the name", name);
    contents.metadata[field_name("form", name)] = form_text(internals(tensor).dtype, internals(tensor).shape);
    for (const table_spec& spec : described.tables()) {
      if (spec.name == name) fail(errc::bad_argument, {"tensor \"", name, "\" has the name of a table"});
    }
  }
  if (is_snapshot) add_schema(contents.metadata, described);
  contents.tensors.insert(contents.tensors.end(), own.tensors.begin(), own.tensors.end());
  contents.metadata.merge(own.metadata);
  return contents;
}

/// Publishes one file, and returns its version. Call source.begin() first. An empty `last` starts a sequence. The
/// process that writes the file calls write(version, own), where `own` is all but the user's part.
template <back_end Backend, class Source>
version_mark publish_file(Backend& backend, Source& source, const publish_call& arguments, bool is_snapshot,
                          const version_mark& last,
                          const std::function<void(const version_mark&, file_contents)>& write) {
  require(arguments.refusal);
  if (!is_snapshot && last.sequence == 0) {
    fail(errc::bad_argument,
         {"a delta must follow a snapshot of the model with the tables that it has now: call publish_snapshot first"});
  }
  // A folder's followers see only its own snapshots.
  if (!is_snapshot && arguments.folder == nullptr) source.require_layout(arguments.layout.name);
  version_mark version = last;
  if (last.sequence == 0) version.sequence = version.id = source.ask_writer(new_checkpoint_id);
  if (!is_snapshot) version = {last.sequence, last.number + 1, source.ask_writer(new_checkpoint_id)};

  const schema described = source.described();
  published_tables<Source> tables(source, arguments, threads_of(backend));
  file_contents listed;
  for (std::int64_t table = 0; table < described.table_count(); ++table)
    tables.add(listed, table, described.table(table), is_snapshot);
  add_version(listed.metadata, version);
  if (!is_snapshot) listed.metadata[published_base_field] = std::to_string(last.id);

  source.deliver(std::move(listed), [&](file_contents own) { write(version, std::move(own)); });
  source.end(version, arguments.layout.name, is_snapshot);
  return version;
}

/// Publishes a delta, a snapshot or both, as the folder needs.
template <back_end Backend, class Source>
void publish_into(Backend& backend, Source& source, const publish_call& arguments, folder_writer& folder) {
  const version_mark last = source.begin(/*is_snapshot=*/false);
  const schema described = source.described();
  const auto begin = [&] { return folder.begin(last, published_contents(described, arguments.options, false)); };
  const bool continues = source.ask_writer(begin) != 0;
  // Returns whether a snapshot is still due.
  const auto publish = [&](bool is_snapshot) {
    const auto write = [&](const version_mark& next, file_contents own) {
      write_file(folder.path(next.number, is_snapshot),
                 published_contents(described, folder.attached(is_snapshot), is_snapshot, std::move(own)));
    };
    const version_mark held = source.begin(is_snapshot);
    // A new run starts a sequence, since followers may already serve the model's version with other rows.
    const version_mark version =
        publish_file(backend, source, arguments, is_snapshot, continues ? held : version_mark{}, write);
    folder.latest = {is_snapshot, version.sequence, version.number};
    return source.ask_writer([&] { return folder.wrote(version, is_snapshot); }) != 0;
  };
  if (!continues || publish(/*is_snapshot=*/false)) publish(/*is_snapshot=*/true);
}

/// An earlier delta may be replaced, since a replica that has missed it can load a snapshot.
inline void require_not_snapshot(const std::filesystem::path& path, std::uint64_t snapshot_id) {
  auto replaced = replaced_metadata(path);
  if (replaced.contains(published_base_field) || replaced[version_id_field] != std::to_string(snapshot_id)) return;
  fail(errc::bad_argument,
       {"a new replica will need the snapshot that is in ", text_of(path), ": give the delta another path"});
}

/// Returns the file's bytes, unless it goes to a path or a folder, or another process writes it.
template <back_end Backend, class Source>
std::vector<std::byte> publish_from(Backend& backend, Source source, const publish_call& arguments) {
  const temporary_scratch freed_after(backend);
  if (arguments.folder != nullptr) {
    publish_into(backend, source, arguments, static_cast<folder_writer&>(*arguments.folder));
    return {};
  }
  memory_sink bytes;
  const version_mark last = source.begin(arguments.is_snapshot);
  publish_file(backend, source, arguments, arguments.is_snapshot, last, [&](const version_mark&, file_contents own) {
    if (arguments.path != nullptr && !arguments.is_snapshot)
      require_not_snapshot(*arguments.path, source.snapshot_id());
    file_contents contents =
        published_contents(source.described(), arguments.options, arguments.is_snapshot, std::move(own));
    arguments.path != nullptr ? write_file(*arguments.path, std::move(contents))
                              : write_contents(bytes, std::move(contents));
  });
  return std::move(bytes.contents);
}

template <back_end Backend>
std::vector<std::byte> publish_tables<Backend>::run(Backend& backend, const model_ref& model,
                                                    const publish_call& arguments) {
  return publish_from(backend, local_rows(backend, model), arguments);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
