// Replaces a file atomically: writes a temporary file, syncs it to disk, and only then renames it.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/format/byte_sink.hpp>
#include <embedbag/io/system/system.hpp>

#include <cstddef>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

/// Call open(), then write() any number of times, then commit(). If destroyed before commit(), it leaves the folder
/// unchanged.
class atomic_file final : public byte_sink {
 public:
  /// If `path` is a symbolic link, replaces its target and keeps the link.
  status open(const std::filesystem::path& path) {
    std::error_code problem;
    path_ = std::filesystem::absolute(path, problem);
    if (!problem) follow_links(problem);
    if (problem) return system_failure("write", path, problem);
    const std::filesystem::file_status old = std::filesystem::status(path_, problem);
    if (exists(old) && !is_regular_file(old)) return not_regular("replace", path, /*is_folder=*/false);
    return file_.open(path_);
  }

  void expect(std::size_t size) override { file_.remove_leftovers(size); }

  void rewrite_start(std::string_view bytes) override {
    flush();
    if (!failed()) write_error_ = file_.rewind();
    write_through(std::as_bytes(std::span(bytes)));
  }

  bool failed() const override { return static_cast<bool>(write_error_); }

  /// Syncs the file and renames it into place. Also reports any earlier write that failed.
  status commit() {
    flush();
    return failed() ? system_failure("write", path_, write_error_) : file_.commit();
  }

 private:
  /// Resolves symbolic links in `path_`, even if the final target does not exist yet.
  void follow_links(std::error_code& problem) {
    constexpr int most_links = 40;
    std::error_code missing;
    for (int links = 0; !problem && std::filesystem::is_symlink(path_, missing); ++links) {
      path_ = path_.parent_path() / std::filesystem::read_symlink(path_, problem);
      if (links == most_links) problem = std::make_error_code(std::errc::too_many_symbolic_link_levels);
    }
  }

  void append(std::span<const std::byte> bytes) override {
    if (pending_.size() + bytes.size() > buffer_bytes) flush();
    if (bytes.size() > buffer_bytes) {
      write_through(bytes);
    } else {
      pending_.insert(pending_.end(), bytes.begin(), bytes.end());
    }
  }

  void flush() {
    write_through(pending_);
    pending_.clear();
  }

  void write_through(std::span<const std::byte> bytes) {
    while (!bytes.empty() && !failed()) {
      std::size_t written = 0;
      write_error_ = file_.write(bytes.first(smaller(bytes.size(), longest_transfer)), written);
      bytes = bytes.subspan(written);
    }
  }

  std::filesystem::path path_;
  replacement file_;
  std::vector<std::byte> pending_;
  std::error_code write_error_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
