// An optimizer's settings and its table, what a checkpoint restores, spare ids and unchecked files.
// Builds with: c++ -std=c++20 -Iinclude settings.cpp
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <array>
#include <filesystem>

#include "expect.hpp"

namespace eb = embedbag;

int main() {
  eb::backend::host cpu;
  eb::table<eb::layout::f32> items(3, 2);
  number_rows(items);
  eb::optimizer::momentum momentum(items, {});
  momentum.set_rule({.learning_rate = 0.5, .momentum = 0.25});
  momentum.set_rounding(eb::rounding::nearest);

  auto copy = eb::copy_to(cpu, items);
  momentum.rebind(copy);
  const std::array ids{2, 1};
  const std::array offsets{0, 1};
  eb::matrix<float> d_out(1, 2);
  fill_with_ones(d_out);
  eb::backward_update<eb::pooling::sum>(cpu, momentum, copy, eb::bags(ids, offsets, {.has_spare_room = true}), d_out);
  EXPECT(close_to(copy.row(2), {1.5, 19.5}) && close_to(copy.row(1), {1, 10}));

  const auto path = std::filesystem::temp_directory_path() / "settings.safetensors";
  eb::save_checkpoint(cpu, path, copy, momentum);
  {
    const eb::tensor_file file(path, {.verify = false});
    eb::optimizer::momentum resumed(items, {.momentum = 0.75});
    eb::load_checkpoint(cpu, file, items, resumed, {.keep_settings = true});
    EXPECT(resumed.rule().momentum == 0.75);
    eb::load_checkpoint(cpu, file, items, resumed);
    EXPECT(resumed.rule().momentum == 0.25);
  }
  std::filesystem::remove(path);
}
