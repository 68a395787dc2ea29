// fp8 and int8 tensors beside their scales, and tables in many tensors.
#include <embedbag/io.hpp>

#include <cmath>
#include <cstdint>
#include <fstream>
#include <span>
#include <string>
#include <vector>

#include "io/published.hpp"

namespace eb = embedbag;

namespace test {
namespace {

using eb::errc;
using eb::layout::f32;
using eb::layout::fp8;
using eb::layout::int8;
using scaled = eb::layout::one_of<eb::layout::scaled_int8, eb::layout::scaled_fp8>;
// One type serves most cases, since each is many kernels to compile.
using stack = eb::layout::stacked<scaled>;

/// Rows of 1, 2, 4 and -8.
raw_tensor codes(const std::string& name, std::int64_t rows = 2, const std::string& dtype = "F8_E4M3") {
  std::string bytes;
  for (std::int64_t row = 0; row < rows; ++row) bytes += dtype == "I8" ? "\x01\x02\x04\xf8" : "\x38\x40\x48\xd0";
  return {name, dtype, text('[', rows, ",4]"), bytes};
}

raw_tensor floats(const std::string& name, const std::string& shape, const std::vector<float>& values) {
  return {name, "F32", shape, bytes_of(values)};
}

/// The values of codes() with a scale for each row.
grid times(const std::vector<double>& scales) {
  grid values(count(scales), 4);
  for (std::int64_t i = 0; i < count(values.values); ++i)
    at(values.values, i) = at(scales, i / 4) * (i % 4 == 3 ? -8 : 1 << i % 4);
  return values;
}

void check_stack(const std::vector<raw_tensor>& tensors, const std::string& name, const grid& wanted) {
  const std::string bytes = file_of(tensors);
  check_table<stack>(eb::tensor_file(as_bytes(bytes)), name, wanted);
}

void check_refused(const std::vector<raw_tensor>& tensors, const std::string& name, errc code,
                   std::initializer_list<std::string_view> words) {
  const std::string bytes = file_of(tensors);
  const eb::tensor_file file(as_bytes(bytes));
  CHECK(refused(outcome_of([&] { file.load<f32>(name); }), code, words));
  CHECK(refused(outcome_of([&] { file.view<stack>(name); }), code, words));
}

TEST_CASE("a table is scaled by the tensor beside it, in each spelling, shape and type") {
  const std::string dtype = GENERATE("F8_E4M3", "I8");
  const raw_tensor table = codes("e.weight", 2, dtype);
  for (const char* name : {"e.weight_scale", "e.weight_scale_inv", "e.scale_weight"}) {
    for (const char* shape : {"[]", "[1]", "[1,1]"})
      check_stack({table, floats(name, shape, {0x1p-10F})}, table.name, times({0x1p-10, 0x1p-10}));
  }
  const grid by_row = {{0.5, 4}};
  for (const raw_tensor& scales :
       std::vector<raw_tensor>{{"e.weight_scale", "F32", "[2]", stored_as<float>(by_row)},
                               {"e.weight_scale", "F64", "[2,1]", stored_as<double>(by_row)},
                               {"e.weight_scale", "F16", "[2]", stored_as<eb::float16>(by_row)},
                               {"e.weight_scale", "BF16", "[2]", stored_as<eb::bfloat16>(by_row)},
                               {"e.weight_scale", "F8_E8M0", "[2]", "\x7e\x81"}}) {
    // The odd byte misaligns the scales.
    check_stack({table, {"odd", "U8", "[1]", "x"}, scales}, table.name, times(by_row.values));
  }
  check_stack({table, floats("e.weight_scale", "[2,2]", {1, 2, 3, 4})}, table.name, {{1, 2, 8, -16}, {3, 6, 16, -32}});
}

TEST_CASE("no reader ignores a scale") {
  const std::string bytes = file_of({codes("w"), floats("w_scale", "[2]", {2, 3}), codes("b", 2, "I8"),
                                     floats("b_scale", "[]", {2}), codes("plain", 2, "I8")});
  const eb::tensor_file file(as_bytes(bytes));
  CHECK((file.find("w")->layout == "scaled_fp8" && file.find("w")->scale == "w_scale"));
  const auto is_refused = [](const auto& call) { return refused(outcome_of(call), errc::bad_argument, {"_scale\""}); };
  CHECK(is_refused([&] { file.view<fp8>("w"); }));
  CHECK(is_refused([&] { file.view<int8>("b"); }));
  CHECK(is_refused([&] { file.view<eb::layout::one_of<f32, fp8, int8>>("b"); }));
  CHECK(is_refused([&] { eb::view_collection<fp8>(file, {{"feature", "w"}}); }));
  CHECK(equal(values_of(file.load<fp8>("w")), times({2, 3})));
  CHECK(refused(outcome_of([&] { file.view<eb::layout::scaled_int8>("plain"); }), errc::bad_argument, {"int8"}));
  CHECK(file.view<eb::layout::one_of<f32, int8>>("plain").dim() == 4);

  eb::backend::host cpu;
  eb::matrix<float> out(1, 8);
  const std::vector<int> ids{1, 0};
  eb::lookup(cpu, eb::view_collection<scaled>(file, {{"first", "w"}, {"second", "b"}}), eb::fixed_bags(ids, 1), out);
  CHECK(equal(as_row(out.row(0)), {{3, 6, 12, -24, 2, 4, 8, -16}}));
}

TEST_CASE("scaled codes are saved only with their scales, and both are checked") {
  const scratch_folder folder;
  const auto path = folder / "out.safetensors";
  const std::string bytes = file_of({codes("w"), floats("w_scale", "[2]", {2, 3})});
  const eb::tensor_file file(as_bytes(bytes));
  const eb::named_tensor scales("w_scale", *file.find("w_scale"));
  for (const std::vector<eb::named_tensor>& tensors : std::vector<std::vector<eb::named_tensor>>{
           {{"w", *file.find("w")}}, {{"renamed", *file.find("w")}, scales}, {{"w", file.view<scaled>("w")}}}) {
    CHECK(refused(outcome_of([&] { eb::save(path, tensors); }), errc::bad_argument, {"is scaled"}));
  }
  CHECK(refused(outcome_of([&] { eb::save(folder / "out.npy", file.view<scaled>("w")); }), errc::bad_argument));

  eb::save(path, {{"w", *file.find("w")}, scales});
  check_table<stack>(eb::tensor_file(path), "w", times({2, 3}));
  std::string damaged = contents_of(path);
  damaged[damaged.size() - 9] ^= 1;
  const eb::tensor_file changed(as_bytes(damaged));
  CHECK(refused(outcome_of([&] { changed.view<scaled>("w"); }), errc::bad_file, {"w_scale", "checksum"}));
  CHECK(refused(outcome_of([&] { changed.load<f32>("w"); }), errc::bad_file, {"w_scale", "checksum"}));

  const std::string alone = file_of({codes("w")}, R"({"embedbag.layout.w":"scaled_fp8","embedbag.dim.w":"4"})");
  CHECK(
      refused(outcome_of([&] { (void)eb::tensor_file(as_bytes(alone)).load<f32>("w"); }), errc::bad_file, {"missing"}));
}

TEST_CASE("scales whose meaning is uncertain are refused by name") {
  const raw_tensor table = codes("e.weight", 4, "I8");
  const raw_tensor scale = floats("e.weight_scale", "[]", {2});
  for (const char* name : {"e.SCB", "e.scale", "e.scales", "e.weight.absmax", "e.weight_scale_2", "e.weight_scaler"})
    check_refused({table, floats(name, "[]", {2})}, table.name, errc::bad_argument, {name});
  check_refused({codes("e.weight_quantized", 4, "I8"), scale}, "e.weight_quantized", errc::bad_argument, {scale.name});
  check_refused({codes("embeddings", 4, "I8"), floats("scales", "[]", {2})}, "embeddings", errc::bad_argument,
                {"\"scales\""});
  for (const char* name : {"e.weight_zero_point", "e.weight_g_idx", "e.weight_scale_inv"})
    check_refused({table, scale, floats(name, "[]", {2})}, table.name, errc::bad_argument, {name});
  for (const raw_tensor& scales : {floats(scale.name, "[2,2]", {1, 2, 3, 4}), floats(scale.name, "[1,2]", {1, 2}),
                                   floats(scale.name, "[4,3]", std::vector<float>(12)), floats(scale.name, "[4,0]", {}),
                                   raw_tensor{scale.name, "U8", "[4]", "abcd"}}) {
    check_refused({table, scales}, table.name, errc::bad_argument, {scale.name});
  }
  for (const char* dtype : {"U8", "F8_E5M2"})
    check_refused({codes(table.name, 4, dtype), scale}, table.name, errc::bad_argument, {scale.name});
  // Blocks of 8 columns would have two scales here too.
  check_refused({{"w", "I8", "[1,12]", std::string(12, 1)}, floats("w_scale_inv", "[1,2]", {1, 2})}, "w",
                errc::bad_argument, {"w_scale_inv"});
}

TEST_CASE("a name that ends in _scale is another table's in a checkpoint, or beside floats") {
  const std::string checkpoint = file_of({codes("w"), codes("w_scale")}, R"({"embedbag.checkpoint":"1"})");
  CHECK(equal(values_of(eb::tensor_file(as_bytes(checkpoint)).load<f32>("w")), times({1, 1})));
  const std::string wide = file_of({floats("w", "[1]", {5}), floats("w_scale", "[1]", {2})});
  CHECK(equal(values_of(eb::tensor_file(as_bytes(wide)).load<f32>("w")), {{5}}));
}

TEST_CASE("a saved table keeps its values, whatever its neighbours are named") {
  const scratch_folder folder;
  const auto path = folder / "out.safetensors";
  const std::string bytes = file_of({codes("w"), codes("b", 2, "I8"), floats("other", "[2]", {2, 3})});
  const eb::tensor_file file(as_bytes(bytes));
  const std::string ending = GENERATE("_scale", ".scales");
  const auto check = [&](const eb::named_tensor& table) {
    eb::save(path, {table, {"t" + ending, *file.find("other")}});
    CHECK(equal(values_of(eb::tensor_file(path).load<f32>("t")), times({1, 1})));
  };
  check({"t", file.view<int8>("b")});
  check({"t", *file.find("w")});
  check({"t", file.view<fp8>("w")});
  const eb::tensor_file saved(path);
  CHECK(saved.view<fp8>("t").rows() == 2);

  const auto scales = file.load<f32>("other");
  const eb::matrix_view<const float> by_row(scales.data(), 2, 1);
  eb::save(path, {{"t", eb::scaled_view(file.view<fp8>("w"), by_row)}, {"t_scale", by_row}});
  CHECK(equal(values_of(eb::tensor_file(path).load<f32>("t")), times({2, 3})));
}

TEST_CASE("a table that only seems to have scales is read as it was saved, on request") {
  const scratch_folder folder;
  const std::string bytes =
      file_of({codes("w"), floats("w_scale", "[3]", {2, 3, 4}), codes("s"), floats("s_scale", "[2]", {2, 3})},
              R"({"embedbag.layout.s":"scaled_fp8","embedbag.dim.s":"4"})");
  CHECK(refused(outcome_of([&] { (void)eb::tensor_file(as_bytes(bytes)).load<f32>("w"); }), errc::bad_argument,
                {"set find_scales to false (in C, set skip_scales)"}));
  const std::string fitting = file_of({codes("w"), floats("w_scale", "[2]", {2, 3})});
  const eb::tensor_file paired(as_bytes(fitting));
  CHECK(refused(outcome_of([&] { (void)paired.view<fp8>("w"); }), errc::bad_argument,
                {"is scaled by", "set find_scales to false (in C, set skip_scales)"}));
  std::ofstream(folder / "part.safetensors", std::ios::binary) << bytes;
  std::ofstream(folder / "index.json") << R"({"weight_map":{"w":"part.safetensors","w_scale":"part.safetensors",)"
                                          R"("s":"part.safetensors","s_scale":"part.safetensors"}})";
  const auto check = [](const eb::tensor_file& file) {
    CHECK(file.view<fp8>("w").rows() == 2);
    CHECK(equal(values_of(file.load<f32>("w")), times({1, 1})));
    CHECK(equal(values_of(file.load<f32>("s")), times({2, 3})));
  };
  check(eb::tensor_file(as_bytes(bytes), {.find_scales = false}));
  for (const char* name : {"part.safetensors", "index.json"})
    check(eb::tensor_file(folder / name, {.find_scales = false}));
}

TEST_CASE("a load finds the scales of each block of rows") {
  std::vector<float> scales(300'000);
  std::iota(scales.begin(), scales.end(), 0.0F);
  const std::string bytes = file_of({codes("w", count(scales)), floats("w_scale", "[300000]", scales)});
  CHECK(equal(values_of(eb::tensor_file(as_bytes(bytes)).load<f32>("w")), times(vector_of<double>(scales))));
}

TEST_CASE("parts of any size are stacked in the order of their numbers, each with its own scales") {
  std::vector<raw_tensor> tensors;
  std::vector<double> wanted;
  for (int part = 0; part < 12; ++part) {
    const std::int64_t rows = part == 5 ? 3000 : part % 4;
    std::vector<float> scales(static_cast<std::size_t>(part % 3 == 0 ? 1 : rows));
    std::iota(scales.begin(), scales.end(), static_cast<float>(wanted.size() + 1));
    for (std::int64_t row = 0; row < rows; ++row) wanted.push_back(at(scales, row % count(scales)));
    tensors.insert(tensors.begin(), codes(text("t.shard_", part, ".weight"), rows));
    tensors.push_back(floats(text("t.shard_", part, ".weight_scale"), text('[', scales.size(), ']'), scales));
  }
  check_stack(tensors, "t.shard_*.weight", times(wanted));
}

TEST_CASE("parts in several files share a scale that is in another") {
  const scratch_folder folder;
  folder.write("a", file_of({codes("t.shard_1.weight", 1)}));
  folder.write("b", file_of({codes("t.shard_0.weight", 2)}));
  folder.write("c", file_of({floats("t.weight_scale", "[1]", {0.25})}));
  const auto index =
      folder.write("index", R"({"weight_map":{"t.shard_1.weight":"a","t.shard_0.weight":"b","t.weight_scale":"c"}})");
  const eb::tensor_file file(index, {.random_access = GENERATE(false, true)});
  check_table<stack>(file, "t.shard_*.weight", times({0.25, 0.25, 0.25}));
  check_table<stack>(file, "t.shard_0.weight", times({0.25, 0.25}));
  CHECK(file.describe("t.shard_*.weight").parts == 2);
  CHECK(refused(outcome_of([&] { file.view<fp8>("t.shard_1.weight"); }), errc::bad_argument, {"t.weight_scale"}));
  CHECK(refused(outcome_of([&] { file.view<scaled>("t.shard_*.weight"); }), errc::bad_argument, {"layout::stacked"}));
}

TEST_CASE("a stack of plain parts is saved as one tensor") {
  const scratch_folder folder;
  const std::string bytes = file_of({floats("p1", "[1,2]", {5, 6}), floats("p0", "[2,2]", {1, 2, 3, 4})});
  const eb::tensor_file file(as_bytes(bytes));
  eb::save(folder / "one.npy", file.view<eb::layout::stacked<f32>>("p*"));
  CHECK(equal(values_of(eb::tensor_file(folder / "one.npy").load<f32>()), {{1, 2}, {3, 4}, {5, 6}}));
}

TEST_CASE("a view of some rows finds their scales, unless it is cut where they cannot be found") {
  const std::string bytes = file_of({codes("p0", 3), floats("p0_scale", "[3]", {1, 2, 3})});
  const eb::tensor_file file(as_bytes(bytes));
  eb::backend::host cpu;
  const std::vector<int> ids = {0, 1};
  const auto look_up = [&]<class View>(const View& whole, const auto* start, std::int64_t dim, eb::matrix<float>& out) {
    const View part(start, 2, dim, whole.stride(), whole.layout());
    const auto batch = eb::fixed_bags(std::span(ids).first(static_cast<std::size_t>(out.rows())), 1);
    return eb::try_lookup<eb::pooling::sum>(cpu, part, batch, out);
  };
  const auto rows = file.view<scaled>("p0");
  const auto parts = file.view<stack>("p*");
  eb::matrix<float> out(GENERATE(1, 2), 2);
  REQUIRE(look_up(rows, rows.row_data(1), 2, out).ok());
  const auto loaded = file.load<f32>("p0");
  CHECK(out(0, 1) == loaded.row(1)[1]);
  CHECK(look_up(parts, parts.row_data(0), 2, out).ok());
  CHECK(refused(look_up(rows, rows.row_data(1) + 1, 2, out), errc::bad_argument, {"first column"}));
  CHECK(refused(look_up(parts, parts.row_data(1), 2, out), errc::bad_argument, {"first row"}));
}

TEST_CASE("parts that do not make one table are refused by name") {
  check_refused({codes("p0"), codes("p2")}, "p*", errc::bad_file, {"part 1 ", "missing"});
  check_refused({codes("p1"), codes("p2")}, "p*", errc::bad_file, {"part 0 ", "missing"});
  check_refused({codes("p0"), codes("p1"), codes("p01")}, "p*", errc::bad_file, {"\"p01\"", "both part 1"});
  check_refused({codes("p0"), {"p1", "F8_E4M3", "[1,2]", "ab"}}, "p*", errc::bad_shape, {"\"p1\" is fp8 and 2 wide"});
  check_refused({codes("p0"), codes("p1", 2, "I8")}, "p*", errc::bad_shape, {"\"p1\" is I8"});
  check_refused({codes("p0"), codes("p1"), floats("p1_scale", "[]", {2})}, "p*", errc::bad_shape, {"scaled_fp8"});
  check_refused({codes("p0"), {"p1", "F8_E4M3", "[1,1,4]", "abcd"}}, "p*", errc::bad_shape, {"\"p1\" has 3"});
  check_refused({codes("p0"), codes("px")}, "q*", errc::bad_argument, {"no tensor named \"q*\""});
  check_refused({codes("s0.weight"), floats("weight_scale", "[2]", {1, 2})}, "s*.weight", errc::bad_argument,
                {"\"weight_scale\""});
}

}  // namespace
}  // namespace test
