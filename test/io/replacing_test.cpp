// What a save does to the file that was there, and to its folder.
#include <embedbag/io.hpp>

#include <filesystem>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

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

TEST_CASE("saving through links writes their target, even one that is not there yet") {
  const scratch_folder folder;
  std::filesystem::create_directory(folder / "versions");
  std::filesystem::create_symlink("versions/latest", folder / "current");
  std::filesystem::create_symlink("7", folder / "versions/latest");
  eb::save(folder / "current", f32_table(2, 2));
  CHECK(std::filesystem::is_symlink(folder / "current"));
  CHECK(eb::tensor_file().try_open(folder / "versions/7").ok());

  std::filesystem::create_symlink("loop", folder / "loop");
  CHECK(refused(outcome_of([&] { eb::save(folder / "loop", f32_table(2, 2)); }), eb::errc::io, {"links"}));
}

TEST_CASE("a save clears what killed saves left, but not the file of one that is running") {
  const scratch_folder folder;
  const auto left = folder.write(".embedbag-1-0.tmp", "half a model");
  const auto running = folder.write(".embedbag-2-0.tmp", "half a model");
  const auto unrelated = folder.write("notes.tmp", "mine");
  eb::detail::descriptor writer;
  REQUIRE((writer.adopt(::open(running.c_str(), O_WRONLY)) && ::flock(writer.number(), LOCK_EX) == 0));
  eb::save(folder / "model", f32_table(2, 2));
  CHECK_FALSE(std::filesystem::exists(left));
  CHECK((std::filesystem::exists(running) && std::filesystem::exists(unrelated)));
}

}  // namespace test
