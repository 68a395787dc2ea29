// Runs the program that the variable SHRINK names, and reads what it wrote.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

namespace eb = embedbag;
using Catch::Matchers::ContainsSubstring;
using eb::layout::f32;
using floats = std::vector<float>;

struct workshop {
  scratch_folder folder;

  /// Returns what the program printed.
  std::string shrink(const std::string& arguments) const {
    const std::string command = "cd '" + folder.path().string() + "' && \"$SHRINK\" " + arguments + " >printed 2>&1";
    const bool failed = std::system(command.c_str()) != 0;  // NOLINT(cert-env33-c, concurrency-mt-unsafe)
    const std::string printed = contents_of(folder / "printed");
    CHECK(failed == printed.starts_with("error: "));
    return printed;
  }

  floats values(const std::string& name, const std::string& file = "out") const {
    const auto table = eb::tensor_file(folder / file).load<f32>(name);
    return {table.data(), table.data() + table.rows() * table.dim()};
  }

  std::string layout(const std::string& name) const {
    const eb::tensor_file file(folder / "out");
    return std::string(file.describe(name).layout);
  }

  bool has(const std::string& name) const {
    const eb::tensor_file file(folder / "out");
    return file.find(name).has_value();
  }
};

template <class Layout = f32, class Element = float>
eb::table_view<const Layout> rows_of(const std::vector<Element>& values, std::int64_t dim) {
  return {values.data(), std::ssize(values) / dim, dim};
}

eb::table<f32> random_table(std::int64_t rows, std::int64_t dim, double deviation) {
  eb::backend::host cpu;
  eb::table<f32> table(rows, dim);
  eb::initialize(cpu, table, eb::normal{.stddev = deviation});
  return table;
}

TEST_CASE_METHOD(workshop, "GGUF's tables are converted, and the others are reported") {
  CHECK_THAT(shrink(EMBEDBAG_TEST_DIR "/golden/blocks.gguf out f32"), ContainsSubstring("\"Q5_K\" is not converted"));
  for (const std::string name : {"Q8_0", "Q4_0", "IQ4_NL", "Q4_K", "Q6_K"})
    CHECK_THAT(values(name), Catch::Matchers::Approx(values(name + ".values")).margin(1e-5F));
  CHECK(has("Q5_K"));
  CHECK_THAT(shrink(EMBEDBAG_TEST_DIR "/golden/blocks.gguf out f32 Q5_K"), ContainsSubstring("error: "));
}

TEST_CASE_METHOD(workshop, "scales are applied and dropped, or stay with a table that is copied") {
  const std::vector<std::int8_t> codes{1, 2, 3, -4};
  const floats scales{0.5F, 2};
  const eb::named_tensor plain("embeddings", rows_of<eb::layout::int8>(codes, 2));
  eb::save(folder / "in", {plain, {"weight", codes, {2, 2}}, {"weight_scale", rows_of(scales, 1)}});
  CHECK_THAT(shrink("in out f16"), ContainsSubstring("2 converted, 0 copied"));
  CHECK(values("weight") == floats{0.5F, 1, 6, -8});
  CHECK(values("embeddings") == floats{1, 2, 3, -4});
  CHECK_THAT(shrink("in out f16 embeddings"), ContainsSubstring("1 converted, 2 copied"));
  CHECK(values("weight") == floats{0.5F, 1, 6, -8});
  CHECK_THAT(shrink("in out f16 weight_scale"), ContainsSubstring("scales a table that is copied"));

  // Beside plain floats it is no scale, and must not become one.
  eb::save(folder / "in", {{"weight", rows_of(scales, 1)}, {"weight_scale", rows_of(scales, 1)}});
  shrink("in fp8 fp8");
  CHECK(values("weight", "fp8") == scales);
  shrink("fp8 out f16 weight_scale");
  CHECK(values("weight") == scales);
}

TEST_CASE_METHOD(workshop, "a published file with keys is refused, with the reason") {
  CHECK_THAT(shrink(EMBEDBAG_TEST_DIR "/fixtures/snapshot_version_1.safetensors out"), ContainsSubstring("publish it"));
}

TEST_CASE_METHOD(workshop, "parts are joined in the order of their numbers, across blocks") {
  const auto whole = random_table(11 * 1500, 64, 1);
  std::vector<eb::named_tensor> parts;
  for (std::int64_t part = 10; part >= 0; --part)
    parts.emplace_back("shard_" + std::to_string(part),
                       eb::table_view<const f32>(whole.row(part * 1500).data(), 1500, 64));
  eb::save(folder / "in", parts);
  CHECK_THAT(shrink("in out f32 'shard_*'"), ContainsSubstring("1 converted, 0 copied"));
  const bool is_equal = values("shard_*") == floats(whole.data(), whole.data() + whole.rows() * 64);
  CHECK(is_equal);
}

TEST_CASE_METHOD(workshop, "the output fits in the given size, with the least error") {
  const auto large = random_table(400, 32, 1);
  const auto tiny_values = random_table(40, 32, 1e-3);
  eb::save(folder / "in", {{"large", large}, {"tiny_values", tiny_values}});
  for (const std::string name : {"q2", "q4", "f32"}) {
    shrink("in out " + name);
    const auto size = std::filesystem::file_size(folder / "out");
    shrink("in out --size " + std::to_string(size));
    CHECK(layout("large") + layout("tiny_values") == name + name);
    const std::string printed = shrink("in out --size " + std::to_string(size - 1));
    if (name == "q2") {
      CHECK_THAT(printed, ContainsSubstring("the smallest possible file has " + std::to_string(size)));
    } else {
      CHECK(std::filesystem::file_size(folder / "out") < size);
    }
  }
  shrink("in out q4,q8 --size=10.5kB");
  CHECK(layout("large") + layout("tiny_values") == "q4q8");
  for (const std::string size : {"0", "-1", "MB", "3,5MB", "30MX", "nan", "1e30"})
    CHECK_THAT(shrink("in out --size " + size), ContainsSubstring("--size is '" + size + "'"));

  eb::save(folder / "in", {{"shard_0.weight", large}, {"shard_1.weight", tiny_values}});
  shrink("in out q4,q8 --size=10.5kB");
  CHECK(layout("shard_*.weight") == "q4");
}

TEST_CASE_METHOD(workshop, "a layout that cannot hold a row is not chosen, and is refused by the row's number") {
  auto table = random_table(20'000, 64, 1);
  table.row(19'999)[0] = 1e9F;
  eb::save(folder / "in", table);
  CHECK_THAT(shrink("in out q4"), ContainsSubstring("row 19999"));
  CHECK(!std::filesystem::exists(folder / "out"));
  shrink("in out q4,q8 --size 1GiB");
  CHECK(layout("") == "q8");
}

TEST_CASE_METHOD(workshop, "word vectors keep their words, and no input or other file is replaced") {
  const std::string text = "{ 0.5 1\nNew York 2 3\n\xFF 4 5\n{ 6 7\n";
  folder.write("in.txt", text);
  CHECK_THAT(shrink("in.txt first f32"), ContainsSubstring("repeat an earlier row's word, and are kept: 1"));
  shrink("first out f16");
  CHECK(values("vectors") == floats{0.5F, 1, 2, 3, 4, 5, 6, 7});
  const eb::tensor_file file(folder / "out");
  const std::span words = file.find("words").value_or(eb::tensor_info{}).bytes;
  CHECK(std::string(reinterpret_cast<const char*>(words.data()), words.size()) == "{\nNew York\n\xFF\n{\n");

  CHECK_THAT(shrink("in.txt out.npy"), ContainsSubstring("no room for words"));
  CHECK_THAT(shrink("first ./first"), ContainsSubstring("is an input"));
  CHECK_THAT(shrink("first in.txt"), ContainsSubstring("exists, and is not safetensors"));
  CHECK(contents_of(folder / "in.txt") == text);
  std::filesystem::copy(folder / "first", folder / "part.safetensors");
  folder.write("index.json", R"({"weight_map": {"vectors": "part.safetensors"}})");
  CHECK_THAT(shrink("index.json part.safetensors"), ContainsSubstring("is an input"));
}

}  // namespace
}  // namespace test
