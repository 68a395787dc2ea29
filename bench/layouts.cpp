// Usage: layouts [DIM]. Lookups in the layouts that other programs write, beside the library's own of the same size.
#include <embedbag/io.hpp>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "timing.hpp"

namespace eb = embedbag;
namespace layout = eb::layout;

namespace {

constexpr std::int64_t bag_count = 512;
constexpr std::int64_t bag_length = 20;
constexpr int rounds = 101;

struct contender {
  std::string name;
  std::function<void(eb::backend::host&, const eb::bags<>&, eb::matrix<float>&)> look_up;
  std::vector<double> times = {};
};

template <eb::table_like Table>
contender looking_up(std::string name, const Table& table) {
  return {std::move(name), [table](eb::backend::host& cpu, const eb::bags<>& batch, eb::matrix<float>& out) {
            eb::lookup<eb::pooling::sum>(cpu, table, batch, out);
          }};
}

/// The contenders take turns, each with new ids, so that none finds another's rows in the cache.
void race(std::vector<contender> contenders, std::int64_t rows, std::int64_t dim, eb::isa set) {
  eb::backend::host cpu({.max_isa = set});
  if (cpu.isa() != set) return;
  std::mt19937_64 random(1);
  std::vector<std::int64_t> ids(bag_count * bag_length);
  eb::matrix<float> out(bag_count, dim);
  for (int round = 0; round < rounds; ++round) {
    for (contender& one : contenders) {
      std::ranges::generate(ids, [&] { return static_cast<std::int64_t>(random() >> 1U) % rows; });
      one.times.push_back(timing::milliseconds_for([&] { one.look_up(cpu, eb::fixed_bags(ids, bag_length), out); }));
    }
  }
  std::printf("%s, %lld rows, ns for each id:\n", eb::name(set), static_cast<long long>(rows));
  for (const contender& one : contenders)
    std::printf("  %-22s %6.2f\n", one.name.c_str(), timing::median(one.times) * 1e6 / (bag_count * bag_length));
}

/// A file in memory: a table in 128 tensors with one scale, and then spare bytes. All the layouts read these bytes,
/// since memory that only one of them touched would be colder.
eb::tensor_file in_parts(std::int64_t rows, std::int64_t dim) {
  // Every layout reads this byte, and any number that is made of it, as a small normal number.
  eb::buffer<std::uint8_t> bytes(rows * (dim + 256));
  std::fill_n(bytes.data(), bytes.size(), 0x2c);
  const auto* const codes = reinterpret_cast<const layout::fp8::storage_type*>(bytes.data());
  const eb::matrix<float> scale(1, 1);
  const eb::matrix<float> padding(1, 15);  // so that the codes start a cache line
  std::vector<eb::named_tensor> tensors{{"weight_scale", scale}, {"padding", padding}};
  for (std::int64_t part = 0; part < 128; ++part) {
    tensors.emplace_back("shard_" + std::to_string(part) + ".weight",
                         eb::scaled_view(eb::table_view<const layout::fp8>(codes, rows / 128, dim), scale));
  }
  tensors.emplace_back("spare", eb::table_view<const layout::fp8>(codes, rows, dim + 256));
  const auto path = std::filesystem::temp_directory_path() / "embedbag-layouts.safetensors";
  eb::save(path, tensors);
  eb::tensor_file file(path, {.huge_pages = true});
  std::filesystem::remove(path);
  return file;
}

void compare(std::int64_t rows, std::int64_t dim) {
  const eb::tensor_file parts = in_parts(rows, dim);
  const std::span bytes = parts.find("shard_0.weight").value().bytes;
  const auto as = [&]<class Layout>(Layout /*layout*/) {
    return eb::table_view<const Layout>(reinterpret_cast<const Layout::storage_type*>(bytes.data()), rows, dim);
  };
  const auto plain = [&](auto chosen) { return looking_up(chosen.name(), as(chosen)); };
  const auto scales = [&](std::int64_t scale_rows, std::int64_t groups) {
    return eb::matrix_view<const float>(reinterpret_cast<const float*>(bytes.data() + rows * dim), scale_rows, groups);
  };
  const std::vector<contender> contenders = {
      plain(layout::q8{}),
      plain(layout::q8_0{}),
      plain(layout::q4{}),
      plain(layout::q4_0{}),
      plain(layout::iq4_nl{}),
      plain(layout::q4_k{}),
      plain(layout::q6_k{}),
      plain(layout::fp8{}),
      looking_up("fp8, one scale", eb::scaled_view(as(layout::fp8{}), scales(1, 1))),
      looking_up("the same in 128 parts", parts.view<layout::stacked<layout::scaled_fp8>>("shard_*.weight")),
      looking_up("fp8, scales by row", eb::scaled_view(as(layout::fp8{}), scales(rows, 1))),
      looking_up("int8, scales by row", eb::scaled_view(as(layout::int8{}), scales(rows, 1))),
      looking_up("int8, groups of 32", eb::scaled_view(as(layout::int8{}), scales(rows, dim / 32))),
  };
  for (const eb::isa set : {eb::isa::avx512, eb::isa::avx2, eb::isa::neon}) race(contenders, rows, dim, set);
}

}  // namespace

int main(int argc, char** argv) {
  const std::int64_t dim = argc > 1 ? std::stoi(argv[1]) : 128;
  compare(1024, dim);
  compare(4'000'000, dim);
}
