// Aligned rows and huge pages. Builds with: c++ -std=c++20 -Iinclude placement.cpp
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <filesystem>
#include <memory_resource>
#include <vector>

#include "expect.hpp"

namespace eb = embedbag;
using f32 = eb::layout::f32;

int main() {
  std::pmr::monotonic_buffer_resource memory;
  eb::table<f32> items(5, 3, {.align_rows = true});
  EXPECT(items.stride() == 4);
  EXPECT(eb::table<f32>(5, 3, eb::table_options{.align_rows = true, .allocator = memory}).stride() == 4);
  EXPECT(eb::table<f32>(5, 3, f32{}, {.align_rows = true}).stride() == 4);
  EXPECT(eb::table<f32>(5, 3, {.allocator = memory}).stride() == 3);
  EXPECT(eb::table<f32>(5, 3, eb::table_options<eb::memory::host>{}).stride() == 3);

  const eb::schema described({{"items", 5, 3}}, {{"seen", "items"}});
  const eb::collection<f32> model(described, {.align_rows = true, .allocator = memory});
  const eb::collection<f32> listed({{"items", 5, 3}}, {{"seen", "items"}}, {.align_rows = true});
  EXPECT(model.table(0).stride() == 4 && listed.table(0).stride() == 4);

  // Braces that stand for an allocator are not taken for options.
  EXPECT(eb::table<f32>(5, 3, f32{}, {}).stride() == 3);
  EXPECT(eb::table<f32>(5, 3, {}, {}).stride() == 3);
  EXPECT(eb::table<f32>(5, 3, {memory}).stride() == 3);
  const eb::collection<f32> packed(described, {});
  const eb::collection<f32> packed_list({{"items", 5, 3}}, {{"seen", "items"}}, {});
  EXPECT(packed.table(0).stride() == 3 && packed_list.table(0).stride() == 3);

  number_rows(items);
  const auto path = std::filesystem::temp_directory_path() / "embedbag-api-placement.safetensors";
  eb::save(path, {{"items", items}});
  const eb::tensor_file file(path, eb::open_options{.prefault = false, .huge_pages = true});
  std::filesystem::remove(path);
  EXPECT(close_to(file.view<f32>("items").row(4), {4, 40, 0}));

  // These are too small to hold a huge page.
  EXPECT(!eb::move_to_huge_pages(items));
  EXPECT(!eb::move_to_huge_pages(file.view<f32>("items")));
  EXPECT(!eb::move_to_huge_pages(model));
  EXPECT(!eb::move_to_huge_pages(eb::collection_view<const f32>(described, {items})));
}
