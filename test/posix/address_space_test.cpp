// Memory and address space follow what a model holds, not its capacity.
#include <embedbag/io.hpp>

#include <cstdint>
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include <sys/resource.h>
#include <unistd.h>

#include "posix/child_process.hpp"
#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/published.hpp"

namespace test {
namespace {

using f32 = eb::layout::f32;
using mixed = eb::mixed_collection<f32>;

constexpr std::int64_t mebibyte = 1 << 20;

struct process_size {
  std::int64_t addresses = 0;
  std::int64_t resident = 0;
};

/// Zeros where the system does not say.
process_size measure_process() {
  process_size pages;
  std::ifstream("/proc/self/statm") >> pages.addresses >> pages.resident;
  return {pages.addresses * ::getpagesize(), pages.resident * ::getpagesize()};
}

/// A sanitizer or an emulator has memory of its own.
bool can_measure() {
  const process_size size = measure_process();
  return size.addresses > 0 && size.addresses < 8192 * mebibyte;
}

bool allow_more_addresses(std::int64_t bytes) {
  const auto most = static_cast<rlim_t>(measure_process().addresses + bytes);
  const rlimit limit = {most, most};
  return ::setrlimit(RLIMIT_AS, &limit) == 0;
}

mixed vast_model() {
  return {
      {{.name = "ads", .rows = 100'000'000, .dim = 64, .initializer = eb::normal{}, .dynamic = eb::dynamic_options{}}},
      {{"ad", "ads"}}};
}

void insert(back_end& be, mixed& model, std::int64_t first, std::int64_t keys) {
  std::vector<std::int64_t> ids(static_cast<std::size_t>(keys));
  std::iota(ids.begin(), ids.end(), first);
  f32_matrix out(1, 64);
  eb::lookup_or_insert(be, model, eb::fixed_bags(ids, keys), out);
}

}  // namespace

TEST_CASE("a replica of a nearly empty table needs few addresses, and grows with its deltas") {
  if (!can_measure()) return;
  CHECK(0 == in_child_process([] {
          if (!allow_more_addresses(200 * mebibyte)) return 2;
          back_end be;
          mixed model = vast_model();
          insert(be, model, 0, 1000);
          const file_bytes snapshot = eb::publish_snapshot<f32>(be, model);
          eb::replica<f32> served(be, eb::tensor_file(snapshot));
          for (std::int64_t keys = 1000; keys < 50'000; keys *= 2) {
            insert(be, model, keys, keys);
            const file_bytes delta = eb::publish_delta<f32>(be, model);
            eb::apply_delta(be, eb::tensor_file(delta), served);
          }
          return served_rows(served, 0, 999).values == served_rows(model, 0, 999).values &&
                         served_rows(served, 63'000, 65'000).values == served_rows(model, 63'000, 65'000).values
                     ? 0
                     : 1;
        }));
}

TEST_CASE("a table grows to fill most of the addresses that it may have") {
  if (!can_measure()) return;
  CHECK(0 == in_child_process([] {
          if (!allow_more_addresses(400 * mebibyte)) return 2;
          back_end be;
          mixed model = vast_model();
          // 256 MiB of rows, and 32 of index.
          return outcome_of([&] {
                   for (std::int64_t first = 0; first < mebibyte; first += 4096) insert(be, model, first, 4096);
                 }).ok()
                     ? 0
                     : 1;
        }));
}

TEST_CASE("a replica gives back the room that a large delta took") {
  if (!can_measure()) return;
  back_end be;
  eb::collection<f32> model({{.name = "items", .rows = 65'536, .dim = 256}}, {{"item", "items"}});
  const file_bytes snapshot = eb::publish_snapshot<f32>(be, model);
  eb::replica<f32> served(be, eb::tensor_file(snapshot));
  model.table(0).data()[0] = 7;
  const file_bytes whole = eb::publish_delta<f32>(be, model);
  REQUIRE(count(whole) > 64 * mebibyte);
  const std::int64_t before = measure_process().resident;
  eb::apply_delta(be, eb::tensor_file(whole), served);
  CHECK(measure_process().resident - before < 20 * mebibyte);
  CHECK(served_rows(served, 0, 0)(0, 0) == 7);
}

}  // namespace test
