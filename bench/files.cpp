// Usage: files PATH. Saves a table of 4 GiB there, times that, opening it, cold lookups and checksums, and removes it.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <random>
#include <vector>

#include "timing.hpp"

namespace eb = embedbag;
using timing::milliseconds_for;

namespace {

constexpr std::int64_t rows = std::int64_t{1} << 24;
constexpr std::int64_t dim = 64;

long peak_kib() {
  rusage used = {};
  getrusage(RUSAGE_SELF, &used);
  return used.ru_maxrss;
}

void time_saving(const std::filesystem::path& path) {
  eb::table<eb::layout::f32> table(rows, dim);
  std::fill_n(table.data(), rows * dim, 1.0F);
  const long before = peak_kib();
  const double took = milliseconds_for([&] { eb::save(path, {{"items", table}}); });
  std::printf("save: %.0f ms, and the peak memory grew by %ld KiB\n", took, peak_kib() - before);
}

void time_checksums(const std::filesystem::path& path) {
  eb::backend::host cpu;
  eb::table<eb::layout::f32> table(rows / 8, dim);
  eb::initialize(cpu, table, eb::uniform{});
  eb::save_checkpoint(cpu, path, table);
  const auto load = [&](bool verify) {
    return milliseconds_for([&] { eb::load_checkpoint(cpu, eb::tensor_file(path, {.verify = verify}), table); });
  };
  std::vector<double> checked;
  std::vector<double> unchecked;
  std::vector<double> over_trained_rows;
  for (int turn = 0; turn < 18; ++turn) {
    std::fill_n(table.data(), table.rows() * dim, 0.0F);
    (turn % 2 == 0 ? checked : unchecked).push_back(load(turn % 2 == 0));
    if (turn % 2 == 0) over_trained_rows.push_back(load(true));
  }
  std::printf("load 512 MiB: %.0f ms with checksums, %.0f ms without, %.0f ms over trained rows\n",
              timing::median(checked), timing::median(unchecked), timing::median(over_trained_rows));
}

void time_opening(const std::filesystem::path& path, const eb::open_options& options) {
  std::array<double, 9> times{};
  float sum = 0;
  for (double& took : times) {
    eb::tensor_file file;
    took = milliseconds_for([&] {
      file = eb::tensor_file(path, options);
      sum += file.view<eb::layout::f32>("items").row(rows - 1)[0];
    });
  }
  std::ranges::sort(times);
  std::printf("open%s and read the last row: median %.3f ms, slowest %.3f ms of %.0f\n",
              options.verify     ? " with verify"
              : options.prefault ? " with prefault"
                                 : "",
              times[times.size() / 2], times.back(), sum);
}

long blocks_read() {
  rusage used = {};
  getrusage(RUSAGE_SELF, &used);
  return used.ru_inblock;
}

/// The two ways take turns, and the file leaves the page cache before each.
void time_cold_lookups(const std::filesystem::path& path) {
  eb::backend::host cpu;
  std::mt19937_64 random(1);
  std::vector<std::int64_t> ids(200);
  eb::matrix<float> out(10, dim);
  std::vector<double> times[2];
  std::vector<double> megabytes[2];
  std::vector<double> warm_times[2];
  for (int turn = 0; turn < 18; ++turn) {
    const int descriptor = ::open(path.c_str(), O_RDONLY);
    ::posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    ::close(descriptor);
    const eb::tensor_file file(path, {.random_access = turn % 2 == 1, .verify = false});
    for (std::int64_t& id : ids) id = static_cast<std::int64_t>(random() % rows);
    const auto look_up = [&] {
      eb::lookup<eb::pooling::sum>(cpu, file.view<eb::layout::f32>("items"), eb::fixed_bags(ids, 20), out);
    };
    const long before = blocks_read();
    times[turn % 2].push_back(milliseconds_for(look_up));
    megabytes[turn % 2].push_back(static_cast<double>(blocks_read() - before) * 512 / 1e6);
    warm_times[turn % 2].push_back(milliseconds_for(look_up));
  }
  for (const int way : {0, 1}) {
    std::printf("200 cold rows%s: %.1f ms, reading %.1f MB; again %.3f ms\n", way == 1 ? " with random_access" : "",
                timing::median(times[way]), timing::median(megabytes[way]), timing::median(warm_times[way]));
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || std::filesystem::exists(argv[1])) {
    std::fputs("usage: files PATH, where there is no file yet\n", stderr);
    return 1;
  }
  time_saving(argv[1]);
  time_opening(argv[1], {});
  time_opening(argv[1], {.verify = false});
  time_opening(argv[1], {.prefault = true, .verify = false});
  time_cold_lookups(argv[1]);
  time_checksums(argv[1]);
  std::filesystem::remove(argv[1]);
}
