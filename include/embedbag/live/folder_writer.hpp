// The implementation of a publisher: which file to write next, what to attach to it, and which files to delete.
#pragma once

#include <embedbag/live/attachments.hpp>
#include <embedbag/live/folder_files.hpp>
#include <embedbag/live/publisher.hpp>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <set>
#include <utility>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Its decisions follow from the files that are in the folder, so it makes up for any that were lost or never written.
class folder_writer final : public publisher_state {
 public:
  folder_writer(const std::filesystem::path& folder, const publisher_options& options)
      : folder_(fixed_folder(folder)), options_(options) {
    if (options.deltas_per_snapshot < 1)
      fail(errc::bad_argument, {"deltas_per_snapshot is ", options.deltas_per_snapshot, ", but must be at least 1"});
    if (options.deltas_kept < 0)
      fail(errc::bad_argument, {"deltas_kept is ", options.deltas_kept, ", but must not be negative"});
  }

  /// Starts a call on a model that was last published as `model`. Returns whether a delta can continue the run.
  bool begin(const version_mark& model, file_contents given) {
    remember(std::move(given));
    std::error_code problem;
    std::filesystem::create_directories(folder_, problem);
    if (problem) fail(system_failure("make the folder", folder_, problem));
    require(list_published(folder_, files_));
    if (last_.sequence != 0) require_no_successor();

    // A call that failed only after it had renamed its file may have left a version that the model does not know of.
    const bool is_ahead = !files_.empty() && files_.back() > folder_file{run_, last_.number, true};
    const bool continues = last_.sequence != 0 && model == last_ && !is_ahead;
    next_run_ = continues ? run_ : run_id{next_run_number(), writer_};
    for (const folder_file& file : files_) known_writers_.insert(file.run.writer);
    files_.reserve(files_.size() + 2);
    return continues;
  }

  std::filesystem::path path(std::int64_t version, bool is_snapshot) const {
    return folder_ / folder_file{next_run_, version, is_snapshot}.name();
  }

  /// What the next file must carry. It borrows the tensors from this object.
  publish_options attached(bool is_snapshot) const {
    const attachments& carried = is_snapshot ? all_ : unsent_;
    publish_options options;
    for (const tensor_info& tensor : carried.tensors) options.tensors.emplace_back(std::string(tensor.name), tensor);
    for (const auto& [key, value] : carried.metadata) options.metadata.emplace(key, value);
    return options;
  }

  /// Call it once a file is durable. Returns whether a snapshot is due.
  bool wrote(const version_mark& version, bool is_snapshot) {
    run_ = next_run_;
    last_ = version;
    unsent_ = {};
    files_.push_back({run_, version.number, is_snapshot});
    if (!is_snapshot && !has_recent_snapshot()) return true;
    remove_covered();
    return false;
  }

 private:
  /// The clock keeps the numbers rising when a trainer starts on an empty disk, and a copy elsewhere has the old runs.
  std::uint64_t next_run_number() const {
    const std::uint64_t last = larger(run_.number, files_.empty() ? 0 : files_.back().run.number);
    if (last == UINT64_MAX) fail(errc::too_large, {text_of(folder_), " has a run with the last number that there is"});
    return larger(last + 1, static_cast<std::uint64_t>(larger(std::time(nullptr), 0)));
  }

  /// Only what a file can hold is remembered, so that a refused name does not fail every later call too.
  void remember(file_contents given) {
    memory_sink bytes;
    write_contents(bytes, std::move(given));
    const tensor_file file(bytes.contents, {.verify = false, .find_scales = false});
    const attachments added = attachments::copied_from(file);
    attachments all = all_.updated_by(added);
    unsent_ = unsent_.updated_by(added);
    all_ = std::move(all);
  }

  /// In a folder that was emptied, a successor whose clock is behind can have a lower number.
  void require_no_successor() const {
    const bool has_own_files = has_run(files_, run_);
    for (const folder_file& file : files_) {
      if (file.run.writer != writer_ &&
          (file.run > run_ || !(has_own_files || known_writers_.contains(file.run.writer)))) {
        fail(errc::bad_argument,
             {"another publisher has taken over ", text_of(folder_), " with run ", file.run.number,
              ", so followers no longer read this one: stop this trainer, or give it another folder"});
      }
    }
  }

  /// Whether a new follower can reach the last version from a snapshot, through few enough deltas.
  bool has_recent_snapshot() const {
    const auto has = [&](std::int64_t version, bool is_snapshot) {
      return std::binary_search(files_.begin(), files_.end(), folder_file{run_, version, is_snapshot});
    };
    for (std::int64_t version = last_.number; last_.number - version < options_.deltas_per_snapshot; --version) {
      if (has(version, /*is_snapshot=*/true)) return true;
      if (!has(version, /*is_snapshot=*/false)) break;
    }
    return false;
  }

  /// Keeps all from the last snapshot but one, even if that is an earlier run's, in case the last is damaged. A file
  /// that cannot be removed is left for a later call.
  void remove_covered() const {
    auto snapshots = std::count_if(files_.begin(), files_.end(), [](const auto& file) { return file.is_snapshot; });
    for (const folder_file& file : files_) {
      if (file.is_snapshot) --snapshots;
      if (snapshots < 2) break;
      const bool is_recent_delta =
          !file.is_snapshot && file.run == run_ && last_.number - file.version < options_.deltas_kept;
      if (std::error_code ignored; !is_recent_delta) std::filesystem::remove(folder_ / file.name(), ignored);
    }
  }

  std::filesystem::path folder_;
  publisher_options options_;
  std::uint32_t writer_ = static_cast<std::uint32_t>(random_word());
  std::set<std::uint32_t> known_writers_;  // of the runs that this publisher came after
  run_id run_;                             // of the last file written
  version_mark last_;
  run_id next_run_;
  std::vector<folder_file> files_;
  attachments all_;
  attachments unsent_;
};

inline publisher_state* make_publisher_state::run(const std::filesystem::path& folder,
                                                  const publisher_options& options) {
  return new folder_writer(folder, options);
}

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
