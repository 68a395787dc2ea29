// What a dynamic table's calls cost as it gets large: rows 16 wide, on one thread.
#pragma once

#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "../timing.hpp"

namespace stalls {

namespace eb = embedbag;
using timing::median;
using timing::milliseconds_for;
using timing::resident_bytes;
using table = eb::dynamic_table<eb::layout::f32>;

constexpr std::int64_t width = 16;

inline double peak_resident_bytes() {
  rusage used = {};
  getrusage(RUSAGE_SELF, &used);
  return 1024 * static_cast<double>(used.ru_maxrss);
}

/// Notes the most that a back end has held.
struct metered_resource {
  std::size_t live = 0;
  std::size_t peak = 0;

  void* allocate(std::size_t bytes, std::size_t /*alignment*/) {
    peak = std::max(peak, live += bytes);
    return eb::allocator_ref<>().allocate(bytes);
  }
  void deallocate(void* block, std::size_t bytes, std::size_t /*alignment*/) {
    live -= bytes;
    eb::allocator_ref<>().deallocate(block, bytes);
  }
};

/// Distinct keys with mixed bits.
inline std::vector<std::int64_t> keys_from(std::int64_t first, std::int64_t count) {
  std::vector<std::int64_t> keys;
  for (std::int64_t number = first; number < first + count; ++number) {
    keys.push_back(static_cast<std::int64_t>(static_cast<std::uint64_t>(number) * 0xd1342543de82ef95U));
  }
  return keys;
}

class life {
 public:
  explicit life(std::int64_t keys)
      : keys_(keys), trainer_(keys, width, eb::uniform{}, {.on_full = eb::when_full::evict_least_recent}) {}

  void grow() {
    std::vector<double> times;
    while (trainer_.size() < keys_) times.push_back(insert(std::min<std::int64_t>(10'000, keys_ - trainer_.size())));
    std::printf("  growing: median call %.2f ms, worst %.1f times that; peak memory %.2f times the last\n",
                median(times), std::ranges::max(times) / median(times), peak_resident_bytes() / resident_bytes());
  }

  void evict() {
    std::vector<double> times;
    for (int turn = 0; turn < 101; ++turn) {
      eb::erase_keys(cpu_, trainer_, keys_from(next_ - 1, 1));
      times.push_back(insert(10));
    }
    std::printf("  10 keys with eviction, after an erasure: first %.3f ms, median %.3f\n", times[0], median(times));
  }

  void follow_with_deltas(const std::filesystem::path& path) {
    metered_resource scratch;
    eb::backend::host saver({.allocator = scratch});
    const double saving = milliseconds_for([&] { eb::save_checkpoint(saver, path, trainer_); });
    table replica(2 * keys_, width);
    const eb::tensor_file full(path);
    const double loading = milliseconds_for([&] { eb::load_checkpoint(cpu_, full, replica); });
    std::printf(
        "  full save %.0f ms, with %.1f bytes of scratch a key and %zu bytes kept; load %.0f ms, checksums %.0f\n",
        saving, static_cast<double>(scratch.peak) / static_cast<double>(keys_), scratch.live, loading,
        milliseconds_for([&] { full.verify(); }));

    // With room for them, the first delta's keys make the replica grow.
    eb::save_checkpoint(cpu_, path, replica);
    trainer_ = table(2 * keys_, width);
    eb::load_checkpoint(cpu_, eb::tensor_file(path), trainer_);
    const double resident = resident_bytes();
    std::vector<double> saves;
    std::vector<double> applications;
    for (int turn = 0; turn < 41; ++turn) {
      std::filesystem::remove(path);
      insert(100);
      saves.push_back(milliseconds_for([&] { eb::save_delta(cpu_, path, trainer_); }));
      applications.push_back(milliseconds_for([&] { eb::apply_delta(cpu_, eb::tensor_file(path), replica); }));
    }
    std::filesystem::remove(path);
    std::printf("  delta of 100 keys: save %.3f ms, apply %.3f; the first applied %.3f; memory after all %.2f times\n",
                median(saves), median(applications), applications[0], resident_bytes() / resident);
  }

  void shrink() {
    eb::expire_keys(cpu_, trainer_, trainer_.clock() - 142 - keys_ / 100'000);
    const auto per_key = [&] {
      return static_cast<double>(trainer_.index_bytes()) / static_cast<double>(trainer_.size());
    };
    const double before = per_key();
    const double took = milliseconds_for([&] { eb::shrink_to_fit(cpu_, trainer_); });
    std::printf("  the index with %lld keys left: %.0f bytes a key, and %.1f after shrink_to_fit, in %.0f ms\n",
                static_cast<long long>(trainer_.size()), before, per_key(), took);
  }

 private:
  double insert(std::int64_t count) {
    const std::vector<std::int64_t> keys = keys_from(std::exchange(next_, next_ + count), count);
    eb::matrix<float> out(1, width);
    return milliseconds_for(
        [&] { eb::lookup_or_insert<eb::pooling::sum>(cpu_, trainer_, eb::fixed_bags(keys, count), out); });
  }

  std::int64_t keys_;
  std::int64_t next_ = 0;
  eb::backend::host cpu_;
  table trainer_;
};

/// The peak of memory is the process's, so this comes before anything larger.
inline void measure(std::int64_t keys) {
  std::printf("%lld keys\n", static_cast<long long>(keys));
  life measured(keys);
  measured.grow();
  measured.evict();
  measured.follow_with_deltas(std::filesystem::temp_directory_path() /
                              ("embedbag-bench-" + std::to_string(::getpid())));
  measured.shrink();
}

}  // namespace stalls
