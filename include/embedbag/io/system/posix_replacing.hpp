// Replaces a file atomically on Linux, macOS and other POSIX systems.
#pragma once

#include <embedbag/core/arithmetic.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/io/system/common.hpp>
#include <embedbag/io/system/posix_reading.hpp>

#include <fcntl.h>
#include <signal.h>  // NOLINT(modernize-deprecated-headers): kill() is not in <csignal>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL {

inline std::string machine_tag() {
  char name[256] = {};
  ::gethostname(name, sizeof(name) - 1);
  std::uint64_t hash = 0;
  for (const char letter : std::string_view(name)) hash = scramble(hash ^ static_cast<unsigned char>(letter));
  return std::to_string(hash) + '-';
}

/// It says which machine and which process writes the file.
inline std::string own_temporary_name() { return new_temporary_name(machine_tag() + std::to_string(::getpid()) + '-'); }

/// False for a process of another machine, where that cannot be known.
inline bool writer_has_died(const std::string& name) {
  const std::string prefix = std::string(temporary_prefix) + machine_tag();
  pid_t writer = 0;
  if (name.starts_with(prefix)) std::from_chars(name.data() + prefix.size(), name.data() + name.size(), writer);
  return writer > 0 && ::kill(writer, 0) != 0 && errno == ESRCH;
}

class replacement {
 public:
  ~replacement() {
    if (!temporary_name_.empty()) ::unlinkat(folder_.number(), temporary_name_.c_str(), 0);
  }

  /// The old file's permissions are kept, and so are its owner and group if this process is allowed to set them.
  status open(const std::filesystem::path& path) {
    path_ = path;
    struct stat old = {};
    const bool replaces = ::stat(path.c_str(), &old) == 0;
    const mode_t permissions = replaces ? old.st_mode & 0777U : 0666U;

    if (!folder_.adopt(::open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) || !create(permissions))
      return failure("write");
    if (replaces) {
      // These calls fail harmlessly on a file system that has no owners or modes.
      [[maybe_unused]] const bool kept = ::fchown(file_.number(), old.st_uid, old.st_gid) == 0 ||
                                         ::fchown(file_.number(), static_cast<uid_t>(-1), old.st_gid) == 0;
      ::fchmod(file_.number(), permissions);  // to undo the umask
    }
    return {};
  }

  /// Removes the files of saves that were killed. It leaves a large folder to a save that takes longer than listing it.
  void remove_leftovers(std::size_t saved_bytes) const {
    constexpr std::size_t small_folder_bytes = 16384;
    struct stat folder = {};
    struct stat own = {};
    if (::fstat(folder_.number(), &folder) != 0 || ::fstat(file_.number(), &own) != 0 ||
        std::cmp_greater(folder.st_size, small_folder_bytes + saved_bytes / 16))
      return;
    static_cast<void>(for_each_name_in(path_.parent_path(), [&](std::string_view listed) {
      if (!is_temporary_name(listed)) return;
      const std::string name(listed);
      descriptor file;
      struct stat found = {};
      if (!file.adopt(::openat(folder_.number(), name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)) ||
          ::fstat(file.number(), &found) != 0)
        return;
      // A writer locks its file, but on some network file systems only its own machine sees the lock. Both times are
      // from the file server's clock.
      const bool is_abandoned = writer_has_died(name) || own.st_mtime - found.st_mtime > longest_pause_seconds;
      if (is_abandoned && ::flock(file.number(), LOCK_SH | LOCK_NB) == 0) ::unlinkat(folder_.number(), name.c_str(), 0);
    }));
  }

  std::error_code write(std::span<const std::byte> bytes, std::size_t& done) {
    ssize_t count = 0;
    while ((count = ::write(file_.number(), bytes.data(), bytes.size())) < 0) {
      if (errno != EINTR) return last_error();
    }
    done = static_cast<std::size_t>(count);
    return {};
  }

  std::error_code rewind() { return ::lseek(file_.number(), 0, SEEK_SET) == 0 ? std::error_code() : last_error(); }

  status commit() {
    if (!make_durable(file_)) return failure("write");
    const auto link = [&](const char* name) {
      return ::linkat(AT_FDCWD, (open_files + std::to_string(file_.number())).c_str(), folder_.number(), name,
                      AT_SYMLINK_FOLLOW) == 0;
    };
    if ((temporary_name_.empty() && !claim_temporary_name(link)) ||
        ::renameat(folder_.number(), temporary_name_.c_str(), folder_.number(), path_.filename().c_str()) != 0) {
      return failure("replace");
    }
    temporary_name_.clear();
    // Some file systems cannot sync a folder, and say so with EINVAL.
    return make_durable(folder_) || errno == EINVAL ? status() : failure("sync the folder of the new");
  }

 private:
  static constexpr const char* open_files = "/proc/self/fd/";
  static constexpr int longest_pause_seconds = 3600;

  status failure(std::string_view action) const { return system_failure(action, path_, last_error()); }

  static bool make_durable(const descriptor& file) {
#ifdef F_FULLFSYNC
    if (::fcntl(file.number(), F_FULLFSYNC) == 0) return true;  // macOS's fsync stops at the drive's cache.
#endif
    return ::fsync(file.number()) == 0;
  }

  /// Takes the result of open(), and locks the new file until it is closed.
  bool adopt(int number) {
    if (file_.adopt(number)) ::flock(number, LOCK_EX | LOCK_NB);
    return file_.is_open();
  }

  bool create(mode_t permissions) {
#ifdef O_TMPFILE
    // A file with no name yet leaves nothing behind if the process is killed.
    if (::access(open_files, X_OK) == 0 &&
        adopt(::openat(folder_.number(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, permissions)))
      return true;
#endif
    return claim_temporary_name([&](const char* name) {
      return adopt(::openat(folder_.number(), name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, permissions));
    });
  }

  template <std::predicate<const char*> Claim>
  bool claim_temporary_name(const Claim& claim) {
    while (true) {
      std::string name = own_temporary_name();
      if (claim(name.c_str())) {
        temporary_name_ = std::move(name);
        return true;
      }
      if (errno != EEXIST) return false;
    }
  }

  std::filesystem::path path_;
  std::string temporary_name_;
  descriptor folder_;
  descriptor file_;
};

}  // namespace embedbag::inline EMBEDBAG_ABI::EMBEDBAG_DETAIL
