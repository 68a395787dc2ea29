// What is particular to files on Windows. <windows.h> comes first, with its macros, as in many programs.
#include <windows.h>
// The blank line keeps that order.

#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>
#include <embedbag/sharding.hpp>
#include <embedbag/trace.hpp>

#include <filesystem>

#undef near  // The library has coped with it, but the tests have a function of that name.

#include "support/catch.hpp"
#include "support/failure.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

namespace eb = embedbag;
namespace kernel32 = eb::detail::kernel32;
using table = eb::table<eb::layout::f32>;

static_assert(kernel32::mem_commit == MEM_COMMIT && kernel32::mem_reserve == MEM_RESERVE &&
              kernel32::mem_release == MEM_RELEASE && kernel32::mem_large_pages == MEM_LARGE_PAGES);
static_assert(kernel32::page_readonly == PAGE_READONLY && kernel32::page_readwrite == PAGE_READWRITE &&
              kernel32::file_map_read == FILE_MAP_READ);
static_assert(kernel32::generic_read == GENERIC_READ && kernel32::generic_write == GENERIC_WRITE &&
              kernel32::delete_access == DELETE);
static_assert(kernel32::share_read == FILE_SHARE_READ && kernel32::share_write == FILE_SHARE_WRITE &&
              kernel32::share_delete == FILE_SHARE_DELETE);
static_assert(kernel32::create_new == CREATE_NEW && kernel32::open_existing == OPEN_EXISTING &&
              kernel32::file_type_disk == FILE_TYPE_DISK);
static_assert(kernel32::mem_decommit == MEM_DECOMMIT && kernel32::error_handle_eof == ERROR_HANDLE_EOF &&
              sizeof(kernel32::overlapped) == sizeof(OVERLAPPED));
static_assert(static_cast<int>(kernel32::file_info::rename) == FileRenameInfo);

/// Opens a file as most programs do, so that nobody may delete or replace it.
kernel32::unique_handle held(const std::filesystem::path& path) {
  return kernel32::open_file(path.c_str(), GENERIC_READ, FILE_SHARE_READ, OPEN_EXISTING);
}

TEST_CASE("a save clears what killed saves left, but not the file of one that is running") {
  const scratch_folder folder;
  const auto left = folder.write(".embedbag-1.tmp", "half a model");
  eb::detail::atomic_file running;
  REQUIRE(running.open(folder / "other").ok());
  eb::save(folder / "model", table(2, 2));
  CHECK_FALSE(std::filesystem::exists(left));
  CHECK(running.commit().ok());
  CHECK(folder.file_count() == 2);
}

TEST_CASE("a file that another program holds is not replaced, and nothing is left beside it") {
  const scratch_folder folder;
  const auto path = folder.write("model", "old");
  const kernel32::unique_handle holder = held(path);
  REQUIRE(holder);
  CHECK(refused(outcome_of([&] { eb::save(path, table(2, 2)); }), eb::errc::io, {"cannot replace", "model"}));
  CHECK(contents_of(path) == "old");
  CHECK(folder.file_count() == 1);
}

TEST_CASE("a mapped file is replaced, and its old copy is gone after the next save") {
  const scratch_folder folder;
  eb::save(folder / "model", table(2, 2));
  {
    const eb::tensor_file reader(folder / "model");
    eb::save(folder / "model", table(3, 2));
    CHECK(eb::tensor_file(folder / "model").load<eb::layout::f32>().rows() == 3);
    CHECK(reader.view<eb::layout::f32>().row(1)[1] == 0);
  }
  eb::save(folder / "model", table(4, 2));
  CHECK(folder.file_count() == 1);
}

TEST_CASE("a device is not taken for a file") {
  CHECK(refused(eb::tensor_file().try_open("NUL"), eb::errc::io, {"not a regular file"}));
}

TEST_CASE("a large table needs no right to large pages") {
  table large(1 << 18, 16);
  large.row(large.rows() - 1)[15] = 3;
  CHECK_FALSE(eb::move_to_huge_pages(large));
  CHECK(large.row(large.rows() - 1)[15] == 3);
}

}  // namespace
}  // namespace test
