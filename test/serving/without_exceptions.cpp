// The serving path, built with -fno-exceptions -fno-rtti: it reports errors, and its lookups do not allocate.
#include <embedbag_single.hpp>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <new>

#include "api/expect.hpp"
#include "serving/halves.hpp"

namespace eb = embedbag;

namespace {

std::int64_t allocations = 0;

void* counted(std::size_t size, std::size_t alignment) {
  ++allocations;
  return std::aligned_alloc(alignment, (size / alignment + 1) * alignment);
}

}  // namespace

// The standard library's other forms of new and delete call these.
void* operator new(std::size_t size) { return counted(size, alignof(std::max_align_t)); }
void* operator new(std::size_t size, std::align_val_t to) { return counted(size, static_cast<std::size_t>(to)); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*to*/) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*size*/, std::align_val_t /*to*/) noexcept { std::free(block); }

void serve_without_exceptions(const std::filesystem::path& path) {
  eb::tensor_file file;
  eb::table_view<const eb::layout::q8> items;
  EXPECT(file.try_open(path / "absent").code() == eb::errc::io);
  EXPECT(file.try_open(__FILE__).code() == eb::errc::bad_file);
  EXPECT(file.try_open(path / "absent", {.huge_pages = true}).code() == eb::errc::io);
  EXPECT(file.try_open(path, {.huge_pages = true}).ok());
  EXPECT(file.try_open(path, {.prefault = true}).ok());
  EXPECT(file.try_view("other", items).code() == eb::errc::bad_argument);
  EXPECT(file.try_view("items", items).ok());
  EXPECT(allocations > 0);

  static std::array<std::int64_t, 100'000> ids;
  static std::array<float, 100'000> pooled;
  const auto batch = eb::fixed_bags(ids, 2);
  const eb::matrix_view<float> out(pooled.data(), batch.size(), 2);
  eb::thread_pool pool(2);
  const std::int64_t before = allocations;
  for (const eb::executor_ref threads : {eb::executor_ref(), eb::executor_ref(pool)}) {
    eb::backend::host cpu({.executor = threads});
    ids.fill(3);
    EXPECT(eb::try_lookup<eb::pooling::sum>(cpu, items, batch, out).ok() && close_to(out.row(49'999), {6, 60}, 1e-3));
    ids[70'001] = 5;
    EXPECT(eb::try_lookup<eb::pooling::sum>(cpu, items, batch, out).position() == 70'001);
  }
  EXPECT(allocations == before);

  // This file now has its own copies of calls that throw, and the linker may give them to the other file.
  const eb::tensor_file again(path);
  eb::backend::host cpu;
  ids.fill(0);
  eb::lookup<eb::pooling::sum>(cpu, again.view<eb::layout::q8>("items"), batch, out);
}
