// Usage: files PATH. Saves a table of 4 GiB there, times that, opening it and checksums, and removes it.
#include <embedbag/io.hpp>

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <filesystem>

namespace eb = embedbag;

namespace {

constexpr std::int64_t rows = std::int64_t{1} << 24;
constexpr std::int64_t dim = 64;

template <class Work>
double milliseconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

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
  const auto load = [&] {
    std::array<double, 9> times{};
    for (double& took : times) took = milliseconds_for([&] { eb::load_checkpoint(cpu, eb::tensor_file(path), table); });
    std::ranges::sort(times);
    return times[times.size() / 2];
  };
  eb::save(path, {{"weight", table}});
  const double without = load();
  eb::save_checkpoint(cpu, path, table);
  std::printf("load 512 MiB: %.0f ms with checksums, %.0f ms without\n", load(), without);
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
              options.prefault ? " with prefault" : "", times[times.size() / 2], times.back(), sum);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || std::filesystem::exists(argv[1])) {
    std::fputs("usage: files PATH, where there is no file yet\n", stderr);
    return 1;
  }
  time_saving(argv[1]);
  time_opening(argv[1], {});
  time_opening(argv[1], {.prefault = true});
  time_checksums(argv[1]);
  std::filesystem::remove(argv[1]);
}
