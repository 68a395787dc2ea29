// The folder of a sharded checkpoint:
//
//   manifest.safetensors          no tensors: which save is the current one, and where its tables' rows are
//   shard-<save>-<rank>.safetensors   an ordinary checkpoint of that rank's shards
//
// A save writes new shard files beside the old ones, and then replaces the manifest.
#pragma once

#include <embedbag/io/checkpoint/checkpoint.hpp>
#include <embedbag/io/checkpoint/dynamic_saving.hpp>
#include <embedbag/io/checkpoint/fields.hpp>
#include <embedbag/io/checkpoint/loading.hpp>
#include <embedbag/io/checkpoint/saving.hpp>
#include <embedbag/sharding/shard_map.hpp>

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline constexpr const char* manifest_name = "manifest.safetensors";
inline constexpr const char* save_number_field = "embedbag.shards.save";
inline constexpr const char* rank_count_field = "embedbag.shards.ranks";
inline constexpr std::int64_t shards_version = 1;

inline std::string shard_file_name(std::int64_t save, std::int64_t rank) {
  return "shard-" + std::to_string(save) + '-' + std::to_string(rank) + ".safetensors";
}

/// Returns the save number in a shard file's name, or nothing if the name is not exactly that of a shard file.
inline std::optional<std::int64_t> save_of(const std::string& name) {
  const auto number_after = [&](std::size_t dash) {
    std::uint32_t number = 0;
    if (dash != std::string::npos) std::from_chars(&name[dash] + 1, name.data() + name.size(), number);
    return std::int64_t{number};
  };
  const std::int64_t save = number_after(name.find('-'));
  return name == shard_file_name(save, number_after(name.rfind('-'))) ? std::optional(save) : std::nullopt;
}

/// Removes the shard files of unwanted saves. Any that cannot be removed are left for a later save.
template <std::predicate<std::int64_t> Unwanted>
void remove_saves(const std::filesystem::path& folder, const Unwanted& unwanted) {
  static_cast<void>(for_each_name_in(folder, [&](std::string_view name) {
    const auto save = save_of(std::string(name));
    if (std::error_code ignored; save && unwanted(*save)) std::filesystem::remove(folder / name, ignored);
  }));
}

/// Creates the folder if necessary, removes the files of interrupted saves, and returns an unused save number.
inline std::int64_t begin_save(const std::filesystem::path& folder) {
  std::error_code problem;
  std::filesystem::create_directory(folder, problem);
  if (problem) fail(system_failure("make the folder", folder, problem));
  std::int64_t last = 0;
  require(for_each_name_in(
      folder, [&](std::string_view name) { last = larger(last, save_of(std::string(name)).value_or(0)); }));
  // If the manifest cannot be read, it may refer to any of the saves, so nothing is removed.
  static_cast<void>(outcome_of([&] {
    const bool has_manifest = std::filesystem::exists(folder / manifest_name);
    std::int64_t current = 0;
    if (has_manifest) {
      const tensor_file manifest(folder / manifest_name);
      current = required_number(manifest, save_number_field);
    }
    remove_saves(folder, [&](std::int64_t save) { return save != current; });
  }));
  return last + 1;
}

inline void write_manifest(const std::filesystem::path& folder, std::int64_t save, int ranks, const schema& described,
                           const sharding_plan& plan, const save_options& options) {
  for (int rank = 0; rank < ranks; ++rank) {
    const std::filesystem::path shard = folder / shard_file_name(save, rank);
    if (std::error_code ignored; !std::filesystem::exists(shard, ignored)) {
      fail(errc::io, {"cannot see ", text_of(shard), ": all ranks must save to one file system"});
    }
  }
  file_contents contents = checkpoint_contents(options);
  contents.metadata[shards_version_field] = std::to_string(shards_version);
  contents.metadata[save_number_field] = std::to_string(save);
  contents.metadata[rank_count_field] = std::to_string(ranks);
  for (const table_placement* const found : placements_of(described, plan)) {
    const table_placement& placed = *found;
    const table_spec& spec = described.table(described.table_index(placed.table));
    contents.metadata[field_name("sharding", spec.name)] = name_of(placed.kind);
    contents.metadata[field_name("dynamic", spec.name)] = spec.dynamic ? "1" : "0";
    contents.metadata[field_name("rank", spec.name)] = std::to_string(placed.rank);
    contents.metadata[field_name("rotation", spec.name)] = std::to_string(placed.rotation);
    contents.metadata[field_name("rows", spec.name)] = std::to_string(spec.rows);
    contents.metadata[field_name("columns", spec.name)] = std::to_string(spec.dim);
  }
  write_file(folder / manifest_name, std::move(contents));
}

inline tensor_file manifest_in(const std::filesystem::path& folder) {
  if (std::error_code ignored; std::filesystem::is_regular_file(folder, ignored)) {
    const tensor_file file(folder);
    internals(file).refuse(errc::io, {"a sharded checkpoint is a folder, and ", kind_of_file(internals(file).index)});
  }
  return tensor_file(folder / manifest_name);
}

/// The current save of a folder. It maps each shard file when that is first needed.
class saved_shards {
 public:
  explicit saved_shards(const std::filesystem::path& folder) : folder_(folder), manifest_(manifest_in(folder)) {
    require_version(manifest_, shards_version_field, shards_version);
    save_ = required_number(manifest_, save_number_field);
    ranks_ = required_number<int>(manifest_, rank_count_field);
    if (ranks_ == 0) refuse(errc::bad_file, {"\"", rank_count_field, "\" is 0"});
    file(ranks_ - 1);  // Opening the last shard checks that the rank count is real.
  }

  std::int64_t save() const { return save_; }
  int ranks() const { return ranks_; }

  const tensor_file& file(std::int64_t rank) {
    auto found = files_.find(rank);
    if (found == files_.end()) {
      found = files_.emplace(rank, tensor_file(folder_ / shard_file_name(save_, rank))).first;
      require_readable_version(found->second);
      internals(found->second).files->close_descriptor();
    }
    return found->second;
  }

  /// Returns how a table was sharded, after checking that it was saved with the shape of `spec`. A dynamic table's
  /// capacity may differ.
  shard_map map_of(const table_spec& spec) const {
    const auto field = [&](const char* name) { return field_name(name, spec.name); };
    if (!manifest_.metadata().contains(field("sharding"))) {
      refuse(errc::bad_argument, {"there is no table \"", spec.name, "\""});
    }
    const bool dynamic = required_number(manifest_, field("dynamic")) != 0;
    const std::int64_t rows = required_number(manifest_, field("rows"));
    const std::int64_t dim = required_number(manifest_, field("columns"));
    if (dynamic != spec.dynamic.has_value() || dim != spec.dim || (!dynamic && rows != spec.rows)) {
      refuse(errc::bad_shape, {"table \"", spec.name, "\" is ", dynamic ? "dynamic, " : "", rows, " by ", dim,
                               ", but must be ", spec.dynamic ? "dynamic, " : "", spec.rows, " by ", spec.dim});
    }
    const auto* const kind =
        std::find(std::begin(sharding_names), std::end(sharding_names), required_text(manifest_, field("sharding")));
    const table_placement placed = {spec.name, static_cast<sharding>(kind - std::begin(sharding_names)),
                                    required_number<int>(manifest_, field("rank")),
                                    required_number<int>(manifest_, field("rotation"))};
    if (const status checked = check_placement(placed, dynamic, ranks_); !checked.ok()) {
      refuse(errc::bad_file, {"table \"", spec.name, "\": ", checked.message()});
    }
    return {placed, spec.rows, dim, ranks_};
  }

 private:
  [[noreturn]] void refuse(errc code, message_parts parts) const { internals(manifest_).refuse(code, parts); }

  std::filesystem::path folder_;
  tensor_file manifest_;
  std::int64_t save_ = 0;
  int ranks_ = 0;
  std::map<std::int64_t, tensor_file> files_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
