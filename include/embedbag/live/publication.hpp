// What a published file says about its place in a sequence.
#pragma once

#include <embedbag/io/checkpoint/fields.hpp>
#include <embedbag/model/collection_state.hpp>

#include <cstdint>
#include <map>
#include <string>

namespace embedbag::inline EMBEDBAG_ABI {

/// Identifies a published snapshot or delta. read_publication() returns it.
struct publication {
  bool is_snapshot = false;
  /// A random number drawn for a trainer's first snapshot, and shared by everything that the trainer publishes
  /// afterwards.
  std::uint64_t sequence = 0;
  /// The number of deltas in the sequence so far, including this file if it is one.
  std::int64_t version = 0;

  bool operator==(const publication&) const = default;
};

namespace EMBEDBAG_DETAIL {

inline constexpr const char* sequence_field = "embedbag.published.sequence";
inline constexpr const char* version_number_field = "embedbag.published.number";
inline constexpr const char* version_id_field = "embedbag.published.id";

inline void add_version(std::map<std::string, std::string>& metadata, const version_mark& version) {
  metadata[published_version_field] = std::to_string(published_version);
  metadata[sequence_field] = std::to_string(version.sequence);
  metadata[version_number_field] = std::to_string(version.number);
  metadata[version_id_field] = std::to_string(version.id);
}

inline version_mark read_version(const tensor_file& file) {
  const opened_file& opened = internals(file);

  if (!file.metadata().contains(published_version_field)) {
    opened.refuse(errc::bad_file,
                  {"publish_snapshot and publish_delta did not write this; ", kind_of_file(opened.index)});
  }
  require_readable_version(file);
  return {required_number<std::uint64_t>(file, sequence_field), required_number(file, version_number_field),
          required_number<std::uint64_t>(file, version_id_field)};
}

}  // namespace EMBEDBAG_DETAIL

/// Reads only the header. Throws errc::bad_file if the file is not a published one.
EMBEDBAG_API inline publication read_publication(const tensor_file& file) {
  const detail::version_mark version = detail::read_version(file);
  return {!file.metadata().contains(detail::published_base_field), version.sequence, version.number};
}

}  // namespace embedbag::inline EMBEDBAG_ABI
