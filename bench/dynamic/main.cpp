// A dynamic table beside a static one, and beside absl::flat_hash_map in front of that static one. One thread.
// Before that, the cases of stalls.hpp.
// usage: dynamic_bench [KEYS [WIDTH]]
#include <absl/container/flat_hash_map.h>

#include <embedbag/embedbag.hpp>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "stalls.hpp"

namespace eb = embedbag;

namespace {

using ids = std::vector<std::int64_t>;
using sum = eb::pooling::sum;

constexpr std::int64_t bag_length = 20;
constexpr std::int64_t batch_ids = 4096 * bag_length;

struct key_pattern {
  const char* name;
  std::int64_t (*key_of)(std::int64_t number);
};

struct contender {
  const char* name;
  bool takes_keys;
  std::function<void(const ids&)> call;
  std::vector<double> nanoseconds = {};
};

double nanoseconds_per_id(const std::function<void(const ids&)>& call, const ids& batch) {
  const auto start = std::chrono::steady_clock::now();
  call(batch);
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / batch_ids;
}

/// Contenders take turns, each on a batch of its own, so none finds its rows in the cache.
void race(std::vector<contender> contenders, std::int64_t keys, const key_pattern& pattern) {
  std::mt19937_64 random(1);
  ids batch(batch_ids);
  for (int round = 0; round < 41; ++round) {
    for (contender& each : contenders) {
      for (std::int64_t& id : batch) {
        id = std::uniform_int_distribution<std::int64_t>(0, keys - 1)(random);
        if (each.takes_keys) id = pattern.key_of(id);
      }
      each.nanoseconds.push_back(nanoseconds_per_id(each.call, batch));
    }
  }
  for (contender& each : contenders) {
    std::ranges::sort(each.nanoseconds);
    std::printf("  %-34s %6.1f ns an id (median)\n", each.name, each.nanoseconds[each.nanoseconds.size() / 2]);
  }
}

void measure(eb::table<eb::layout::f32>& fixed, const key_pattern& pattern) {
  std::printf("%s keys\n", pattern.name);
  eb::backend::host cpu;
  const std::int64_t keys = fixed.rows();
  const std::int64_t width = fixed.dim();
  eb::dynamic_table<eb::layout::f32> table(keys, width, eb::uniform{}, {.on_full = eb::when_full::evict_least_recent});
  table.reserve(cpu, keys);
  eb::matrix<float> out(batch_ids / bag_length, width);
  const auto train = [&](const ids& batch) {
    eb::lookup_or_insert<sum>(cpu, table, eb::fixed_bags(batch, bag_length), out);
  };
  // The time of inserting so many more keys.
  auto insert = [&, next = std::int64_t{0}](std::int64_t count) mutable {
    const std::int64_t last = next + count - 1;
    ids batch(batch_ids);
    double nanoseconds = 0;
    while (next <= last) {
      for (std::int64_t& key : batch) key = pattern.key_of(std::min(next++, last));
      nanoseconds += nanoseconds_per_id(train, batch) * batch_ids;
    }
    return nanoseconds / static_cast<double>(count);
  };
  std::printf("  %-34s %6.1f ns a key\n", "insert", insert(keys));
  std::printf("  %-34s %6.1f bytes a key\n", "index",
              static_cast<double>(table.index_bytes()) / static_cast<double>(table.size()));

  absl::flat_hash_map<std::int64_t, std::int32_t> map(static_cast<std::size_t>(keys));
  for (std::int32_t row = 0; row < keys; ++row) map.emplace(pattern.key_of(row), row);
  std::vector<std::int32_t> rows(batch_ids);
  const auto through_map = [&](const ids& batch, std::size_t lookahead) {
    for (std::size_t i = 0; i < batch.size(); ++i) {
      if (lookahead > 0 && i + lookahead < batch.size()) map.prefetch(batch[i + lookahead]);
      rows[i] = map.find(batch[i])->second;
    }
    eb::lookup<sum>(cpu, fixed, eb::fixed_bags(rows, bag_length), out);
  };
  eb::optimizer::rowwise_adagrad of_fixed(fixed, {});
  eb::optimizer::rowwise_adagrad of_table(table, {});
  const auto update = [&](auto& optimizer, auto& updated, const auto& batch) {
    eb::backward_update<sum>(cpu, optimizer, updated, eb::fixed_bags(batch, bag_length), out);
  };
  race(
      {{"static lookup", false,
        [&](const ids& batch) { eb::lookup<sum>(cpu, fixed, eb::fixed_bags(batch, bag_length), out); }},
       {"lookup", true, [&](const ids& batch) { eb::lookup<sum>(cpu, table, eb::fixed_bags(batch, bag_length), out); }},
       {"lookup_or_insert", true, train},
       {"flat_hash_map, static", true, [&](const ids& batch) { through_map(batch, 0); }},
       {"prefetched flat_hash_map, static", true, [&](const ids& batch) { through_map(batch, 16); }},
       {"static step", false,
        [&](const ids& batch) {
          eb::lookup<sum>(cpu, fixed, eb::fixed_bags(batch, bag_length), out);
          update(of_fixed, fixed, batch);
        }},
       {"step", true,
        [&](const ids& batch) {
          train(batch);
          update(of_table, table, batch);
        }},
       {"prefetched flat_hash_map, step", true,
        [&](const ids& batch) {
          through_map(batch, 16);
          update(of_fixed, fixed, rows);
        }}},
      keys, pattern);
  std::printf("  %-34s %6.1f ns a key\n", "insert with eviction", insert(20 * batch_ids));
}

}  // namespace

int main(int argc, char** argv) {
  const std::int64_t keys = argc > 1 ? std::stoi(argv[1]) : 10'000'000;
  stalls::measure(keys / 10);
  stalls::measure(keys);
  eb::table<eb::layout::f32> fixed(keys, argc > 2 ? std::stoi(argv[2]) : 64);
  eb::backend::host cpu;
  eb::initialize(cpu, fixed, eb::uniform{});
  // An odd multiplier and a shift mix the bits, and keep the keys distinct.
  measure(fixed, {"random", [](std::int64_t number) {
                    const std::uint64_t word = static_cast<std::uint64_t>(number) * 0xd1342543de82ef95U;
                    return static_cast<std::int64_t>((word ^ word >> 29U) * 0xaf251af3b0f025b5U);
                  }});
  measure(fixed, {"sequential", [](std::int64_t number) { return number; }});
  measure(fixed, {"multiples of 2^32 as", [](std::int64_t number) { return number << 32U; }});
}
