// What a save does to the file that was there, and to its folder.
#include <embedbag/io.hpp>

#include <chrono>
#include <csignal>
#include <filesystem>
#include <string>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "posix/child_process.hpp"
#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace test {
TEST_CASE("a replaced file keeps its owner, its group and its mode") {
  const scratch_folder folder;
  const auto path = folder.write("model", "old");
  // Only root can give a file away.
  const uid_t owner = ::geteuid() == 0 ? 65534 : ::geteuid();
  const gid_t group = ::geteuid() == 0 ? 65534 : ::getegid();
  if (::chown(path.c_str(), owner, group) != 0) {
    WARN("this file system has no such owner");
    return;
  }
  REQUIRE(::chmod(path.c_str(), 0640) == 0);
  eb::save(path, f32_table(2, 2));
  struct stat now = {};
  REQUIRE(::stat(path.c_str(), &now) == 0);
  CHECK((now.st_uid == owner && now.st_gid == group && (now.st_mode & 0777U) == 0640));
}

TEST_CASE("a save that is killed or runs out of space leaves the old file whole") {
  const scratch_folder folder;
  const auto path = folder / "t";
  eb::save(path, f32_table(2, 3));
  const std::string old = contents_of(path);
  const eb::table<eb::layout::f32> large(1 << 14, 64);

  SECTION("killed") {
    const int status = in_child_process([&] {
      const auto fatal = eb::detail::streamed_tensor<float>("b", {1}, [](auto&) { std::raise(SIGKILL); });
      eb::detail::write_file(path, {{eb::detail::table_tensor("a", large.view()), fatal}, {}});
      return 0;
    });
    CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
  }
  SECTION("out of space") {
    CHECK(0 == in_child_process([&] {
            const rlimit size = {1 << 20, 1 << 20};
            if (std::signal(SIGXFSZ, SIG_IGN) == SIG_ERR || ::setrlimit(RLIMIT_FSIZE, &size) != 0) return 2;
            return refused(outcome_of([&] { eb::save(path, large); }), eb::errc::io, {"cannot write", "too large"}) ? 0
                                                                                                                    : 1;
          }));
    CHECK(folder.file_count() == 1);
  }
  CHECK(contents_of(path) == old);
  eb::save(path, large);
  CHECK(eb::tensor_file(path).load<eb::layout::f32>().rows() == large.rows());
}

TEST_CASE("saving through links writes their target, even one that is not there yet") {
  const scratch_folder folder;
  std::filesystem::create_directory(folder / "versions");
  std::filesystem::create_symlink("versions/latest", folder / "current");
  std::filesystem::create_symlink("7", folder / "versions/latest");
  eb::save(folder / "current", f32_table(2, 2));
  CHECK(std::filesystem::is_symlink(folder / "current"));
  CHECK(eb::tensor_file().try_open(folder / "versions/7").ok());

  const auto mode = std::filesystem::perms(0620);
  std::filesystem::permissions(folder / "versions/7", mode);
  eb::save(folder / "current", f32_table(3, 2));
  CHECK(std::filesystem::status(folder / "versions/7").permissions() == mode);
  CHECK(eb::tensor_file(folder / "versions/7").load<eb::layout::f32>().rows() == 3);

  std::filesystem::create_symlink("loop", folder / "loop");
  CHECK(refused(outcome_of([&] { eb::save(folder / "loop", f32_table(2, 2)); }), eb::errc::io, {"links"}));
}

TEST_CASE("a save clears what killed saves left, but not the file of one that is running") {
  const scratch_folder folder;
  const auto write_old = [&](const std::string& name) {
    const auto path = folder.write(name, "half a model");
    std::filesystem::last_write_time(path, std::filesystem::last_write_time(path) - std::chrono::hours(2));
    return path;
  };
  const auto left_long_ago = write_old(".embedbag-1-0.tmp");
  const auto locked = write_old(".embedbag-2-0.tmp");
  const auto unrelated = write_old("notes.tmp");
  eb::detail::descriptor writer;
  REQUIRE((writer.adopt(::open(locked.c_str(), O_WRONLY)) && ::flock(writer.number(), LOCK_EX) == 0));
  // Another machine's lock may not show here, so neither of these is locked.
  const auto of_another_machine = folder.write(".embedbag-3-999999999-0.tmp", "half a model");
  const auto of_a_live_process = folder.write(eb::detail::own_temporary_name(), "half a model");
  REQUIRE(0 == in_child_process([&] { return folder.write(eb::detail::own_temporary_name(), "").empty() ? 1 : 0; }));
  REQUIRE(folder.file_count() == 6);

  eb::save(folder / "model", f32_table(2, 2));
  CHECK_FALSE(std::filesystem::exists(left_long_ago));
  for (const auto& kept : {locked, unrelated, of_another_machine, of_a_live_process})
    CHECK(std::filesystem::exists(kept));
  CHECK(folder.file_count() == 5);
}

}  // namespace test
