// One pooled lookup in a table that lies in flash, with no heap, no threads and no exceptions.
#include <embedbag_single.hpp>

#include <array>
#include <charconv>
#include <cstdint>

#include "board.hpp"
#include "model.hpp"

namespace eb = embedbag;

namespace {

bool succeeded(const eb::status& outcome) {
  if (!outcome.ok()) {
    print(outcome.message());
    print("\n");
  }
  return outcome.ok();
}

// printf's floating point would bring in a heap.
void print_hundredths(float value) {
  std::array<char, 16> text{' '};
  std::to_chars(&text[1], &text.back(), static_cast<int>(100 * value + (value < 0 ? -0.5F : 0.5F)));
  print(text.data());
}

}  // namespace

bool serve() {
  eb::tensor_file file;
  eb::table_view<const eb::layout::q8> items;
  if (!succeeded(file.try_open(model_file)) || !succeeded(file.try_view("items", items))) return false;

  eb::backend::host cpu;
  std::array<float, 8> pooled{};
  const eb::matrix_view<float> out(pooled.data(), 1, pooled.size());
  for (const std::array<std::int32_t, 2> ids : {std::array<std::int32_t, 2>{1, 4}, {1, 6}}) {  // There is no row 6.
    if (succeeded(eb::try_lookup<eb::pooling::sum>(cpu, items, eb::fixed_bags(ids, 2), out))) {
      print("sum in hundredths:");
      for (const float value : pooled) print_hundredths(value);
      print("\n");
    }
  }
  return true;
}
