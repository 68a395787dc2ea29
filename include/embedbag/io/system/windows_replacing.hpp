// Replaces a file atomically on Windows. The new file takes its permissions from the folder.
#pragma once

#include <embedbag/core/kernel32.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/system/common.hpp>
#include <embedbag/io/system/windows_reading.hpp>

#include <cstddef>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

class replacement {
 public:
  ~replacement() {
    file_.reset();
    if (std::error_code ignored; !temporary_.empty()) std::filesystem::remove(temporary_, ignored);
  }

  status open(const std::filesystem::path& path) {
    using namespace kernel32;  // NOLINT(google-build-using-namespace)
    path_ = path;
    temporary_ = path.parent_path() / new_temporary_name();
    file_ = open_file(temporary_.c_str(), generic_write | delete_access, share_read, create_new);
    return file_ ? status() : failure("write");
  }

  /// A writer does not share the right to delete its file, so only leftovers can be removed. NTFS lists their names
  /// early.
  void remove_leftovers(std::size_t saved_bytes) const {
    std::error_code problem;
    std::size_t names_left = 256 + saved_bytes / 1024;
    for (std::filesystem::directory_iterator entry(path_.parent_path(), problem), end; entry != end && names_left-- > 0;
         entry.increment(problem)) {
      if (is_temporary_name(text_of(entry->path().filename()))) std::filesystem::remove(entry->path(), problem);
    }
  }

  std::error_code write(std::span<const std::byte> bytes, std::size_t& done) {
    using namespace kernel32;  // NOLINT(google-build-using-namespace)
    dword count = 0;
    if (kernel32::write_file(file_.get(), bytes.data(), static_cast<dword>(bytes.size()), &count, nullptr) == 0)
      return last_error();
    done = count;
    return {};
  }

  std::error_code rewind() {
    return kernel32::set_file_pointer(file_.get(), 0, nullptr, 0) != 0 ? std::error_code() : kernel32::last_error();
  }

  status commit() {
    if (kernel32::flush_file_buffers(file_.get()) == 0) return failure("write");
    if (!rename(kernel32::file_info::rename_ex, replace_if_exists | posix_semantics) &&
        !rename(kernel32::file_info::rename, replace_if_exists)) {
      EMBEDBAG_TRY(replace_mapped_file());
    }
    temporary_.clear();
    return kernel32::flush_file_buffers(file_.get()) != 0 ? status() : failure("sync the new");
  }

 private:
  static constexpr kernel32::dword replace_if_exists = 1;
  static constexpr kernel32::dword posix_semantics = 2;

  /// FILE_RENAME_INFO, whose name runs on past its end.
  struct rename_info {
    kernel32::dword flags;
    void* folder;
    kernel32::dword name_bytes;
    wchar_t name[1];
  };

  status failure(std::string_view action) const { return system_failure(action, path_, kernel32::last_error()); }

  /// A mapped file can be renamed even where it cannot be replaced. Until the new file is in place, the old one has a
  /// name that no save takes for a leftover.
  status replace_mapped_file() const {
    const status refusal = failure("replace");
    const std::filesystem::path aside = std::filesystem::path(path_) += "." + std::to_string(random_word()) + ".old";
    std::error_code problem;
    std::filesystem::rename(path_, aside, problem);
    if (problem) return refusal;
    if (!rename(kernel32::file_info::rename, 0)) {
      std::filesystem::rename(aside, path_, problem);
      return refusal;
    }
    const std::filesystem::path leftover = path_.parent_path() / new_temporary_name();
    std::filesystem::rename(aside, leftover, problem);
    std::filesystem::remove(leftover, problem);
    return {};
  }

  bool rename(kernel32::file_info kind, kernel32::dword flags) const {
    const auto name = std::as_bytes(std::span(path_.native()));
    const rename_info head = {flags, nullptr, static_cast<kernel32::dword>(name.size()), {}};
    std::vector<std::byte> info(sizeof(head) + name.size());
    std::memcpy(info.data(), &head, offsetof(rename_info, name));
    std::memcpy(&info[offsetof(rename_info, name)], name.data(), name.size());
    return kernel32::set_file_information(file_.get(), kind, info.data(), static_cast<kernel32::dword>(info.size())) !=
           0;
  }

  std::filesystem::path path_;
  std::filesystem::path temporary_;
  kernel32::unique_handle file_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
