// What save writes, and what it leaves when it cannot finish.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/failure.hpp"

namespace {

namespace eb = embedbag;
namespace fs = std::filesystem;
namespace layout = eb::layout;
using eb::errc;
using namespace test;  // NOLINT(google-build-using-namespace)

/// Its storage elements count up from `first`.
template <class Layout>
eb::table<Layout> counting_table(std::int64_t rows, std::int64_t dim, int first = 0) {
  eb::table<Layout> table(rows, dim);
  for (std::int64_t i = 0; i < rows * table.stride(); ++i) {
    table.data()[i] = eb::detail::element_cast<typename Layout::storage_type>(first + i);
  }
  return table;
}

TEST_CASE("a safetensors file has wider types first, from a cache line on") {
  const scratch_folder folder;
  const auto small = counting_table<layout::q4>(1, 5);
  const auto plain = counting_table<layout::f32>(2, 3);
  eb::save(folder / "model", {{"small", small}, {"plain", plain}}, {.metadata = {{"by", "me"}}});

  std::string json = R"({"__metadata__":{"by":"me","embedbag.checksum":"000000105ac192eb000001c2fbb6866d",)"
                     R"("embedbag.checksum.plain":"0000000140e0000000000003c5600000",)"
                     R"("embedbag.checksum.small":"00000000030806040000000000060504",)"
                     R"("embedbag.checksum_of_other_keys":"000000006d0079c70000000000000065",)"
                     R"("embedbag.dim.small":"5","embedbag.layout.small":"q4"},)" +
                     tensor_entry("plain", "F32", "[2,3]", 0, 24) + ',' + tensor_entry("small", "U8", "[1,7]", 24, 31) +
                     '}';
  json.resize(512 - 8, ' ');
  CHECK(contents_of(folder / "model") == safetensors_file(json, storage_of(plain) + storage_of(small)));

  const eb::tensor_file file(folder / "model");
  CHECK(file.view<layout::q4>("small").dim() == 5);
  CHECK(refused(outcome_of([&] { file.view<layout::q2>("small"); }), errc::bad_argument, {"stored as q4", "q2"}));
}

TEST_CASE("a .npy file is written when the path ends so") {
  const scratch_folder folder;
  const auto halves = counting_table<layout::f16>(2, 3);
  eb::save(folder / "t.npy", halves);
  CHECK(contents_of(folder / "t.npy") ==
        npy_file("{'descr': '<f2', 'fortran_order': False, 'shape': (2,3)}", storage_of(halves)));

  const auto packed = counting_table<layout::q4>(2, 6);
  eb::save(folder / "t.npy", packed);
  const eb::tensor_file file(folder / "t.npy");
  CHECK(file.view<layout::q4>().dim() == 6);
  CHECK(storage_of(file.view<layout::q4>()) == storage_of(packed));
}

TEST_CASE("strided views, matrices, empty tables and another file's tensors are saved") {
  const scratch_folder folder;
  const auto wide = counting_table<layout::f32>(3, 4);
  const eb::matrix_view<const float> columns(wide.data() + 1, 3, 2, 4);
  const eb::table<layout::f32> empty(0, 4);
  const auto packed = counting_table<layout::q2>(2, 5);
  const eb::table_view<const layout::one_of<layout::f32, layout::q2>> chosen = packed;
  eb::save(folder / "first", {{"columns", columns}, {"empty", empty}, {"packed", chosen}});

  const eb::tensor_file first(folder / "first");
  CHECK(equal(values_of(first.view<layout::f32>("columns")), {{1, 2}, {5, 6}, {9, 10}}));
  CHECK(equal(values_of(first.view<layout::f32>("empty")), grid(0, 4)));
  CHECK(storage_of(first.view<layout::q2>("packed")) == storage_of(packed));

  eb::save(folder / "second",
           {{"columns", *first.find("columns")}, {"empty", *first.find("empty")}, {"packed", *first.find("packed")}});
  CHECK(contents_of(folder / "second") == contents_of(folder / "first"));
}

TEST_CASE("rows that are apart pass through the buffer in several blocks") {
  constexpr std::int64_t rows = 5000;
  const scratch_folder folder;
  const auto wide = counting_table<layout::f32>(rows, 501);
  eb::save(folder / "t", eb::table_view<const layout::f32>(wide.data(), rows, 500, 501));
  const eb::tensor_file file(folder / "t");
  const auto saved = file.view<layout::f32>();
  std::int64_t right = 0;
  for (std::int64_t r = 0; r < rows; ++r) right += std::ranges::equal(saved.row(r), wide.row(r).first(500)) ? 1 : 0;
  CHECK(right == rows);
}

TEST_CASE("a collection is served in place, in the layouts that the file chooses") {
  using any = layout::one_of<layout::f16, layout::q4>;
  eb::backend::host cpu;
  const scratch_folder folder;
  const auto users = counting_table<layout::f16>(3, 2);
  eb::table<layout::q4> items(2, 1);
  const eb::float16 bias = 5.0F;
  std::memcpy(&items.row(1)[3], &bias, sizeof(bias));
  const std::vector<eb::feature_spec> features{
      {"item", "items"}, {"user", "users", eb::pooling::mean{}}, {"last", "items"}};
  const eb::collection_view<const any> model({{{"items", 2, 1}, {"users", 3, 2}}, features}, {items, users});
  eb::save_checkpoint(cpu, folder / "described", model);
  eb::save(folder / "bare", {{"users", users}, {"items", items}});

  const eb::tensor_file described(folder / "described");
  const eb::tensor_file bare(folder / "bare");
  const std::vector<std::int32_t> ids{1, 1, 0, 2, 0, 1};
  for (const auto& served : {eb::view_collection<any>(described), eb::view_collection<any>(bare, features)}) {
    CHECK((served.schema() == model.schema()));
    eb::matrix<float> out(1, 4);
    eb::lookup(cpu, served, eb::fixed_bags(ids, 2), out);
    CHECK(equal(as_row(out.row(0)), {{10, 2, 3, 5}}));
  }
  CHECK(refused(outcome_of([&] { eb::read_schema(bare); }), errc::bad_file, {"bare: ", "not a collection's"}));
  CHECK(refused(outcome_of([&] { eb::view_collection<layout::f16>(described); }), errc::bad_argument,
                {"\"items\"", "q4"}));

  std::string lying = contents_of(folder / "described");
  lying.replace(lying.find(R"(dim.items":"1)") + 12, 1, "9");
  CHECK(refused(outcome_of([&] { eb::read_schema(eb::tensor_file(as_bytes(lying), {.verify = false})); }),
                errc::bad_shape, {"5 columns"}));
}

TEST_CASE("names and metadata stay text") {
  const scratch_folder folder;
  const std::string awkward = std::string("a\":{},\\\n\t\x7f größe 😀") + '\0' + "z";
  const auto packed = counting_table<layout::q8>(1, 2);
  eb::save(folder / "t", {{awkward, packed}}, {.metadata = {{awkward, awkward}}});
  const eb::tensor_file file(folder / "t");
  CHECK(file.tensors().size() == 1);
  CHECK(file.find(awkward)->layout == "q8");
  CHECK(file.metadata().at(awkward) == awkward);
}

TEST_CASE("a refused save leaves the old file and nothing else") {
  const scratch_folder folder;
  const auto path = folder.write("t.safetensors", "old");
  const auto npy = folder.write("t.npy", "old");
  const auto table = counting_table<layout::f32>(2, 3);
  const auto saving = [](const fs::path& to, const std::vector<eb::named_tensor>& tensors,
                         const eb::save_options& options = {}) {
    return outcome_of([&] { eb::save(to, tensors, options); });
  };
  using view = eb::table_view<const layout::f32>;
  CHECK(refused(saving(path, {{"a", table}, {"a", table}}), errc::bad_argument, {"two tensors", "\"a\""}));
  CHECK(refused(saving(path, {{"ab\xff", table}}), errc::bad_argument, {"not UTF-8", "byte 2"}));
  CHECK(refused(saving(path, {{"__metadata__", table}}), errc::bad_argument, {"__metadata__"}));
  CHECK(refused(saving(path, {{"embedbag.a", table}}), errc::bad_argument, {"embedbag.a"}));
  CHECK(refused(saving(path, {}, {.metadata = {{"embedbag.dim.a", "1"}}}), errc::bad_argument, {"embedbag.dim.a"}));
  CHECK(refused(saving(path, {{"a", view(table.data(), -1, 3)}}), errc::bad_shape, {"[-1,3]"}));
  CHECK(refused(saving(path, {{"a", view(table.data(), 2, 3, 2)}}), errc::bad_shape, {"stride of 2"}));
  CHECK(refused(saving(path, {{"a", view(nullptr, 2, 3)}}), errc::bad_argument, {"null"}));

  const eb::table<layout::bf16> brain(1, 1);
  const eb::table<layout::q4> odd(1, 5);
  CHECK(refused(saving(npy, {{"a", table}}), errc::bad_argument, {"no name", ".safetensors"}));
  CHECK(refused(saving(npy, {{"", brain}}), errc::bad_argument, {"BF16"}));
  CHECK(refused(saving(npy, {{"", odd}}), errc::bad_argument, {"q4 rows are 5 wide"}));

  CHECK(refused(saving(folder / "absent/t", {}), errc::io, {"cannot write", "absent"}));
  CHECK(refused(saving(folder.path(), {}), errc::io, {"not a regular file"}));
  const auto short_tensor = eb::detail::streamed_tensor<float>("a", {2}, [](auto& file) { file.write("1234", 4); });
  CHECK(refused(outcome_of([&] { eb::detail::write_file(path, {{short_tensor}, {}}); }), errc::bad_shape, {"4 bytes"}));

  CHECK(contents_of(path) + contents_of(npy) == "oldold");
  CHECK(folder.file_count() == 2);
}

TEST_CASE("a reader of the old file goes on, and may be the source of the new one") {
  const scratch_folder folder;
  const auto old = counting_table<layout::f32>(4096, 8);
  eb::save(folder / "t", old);
  const eb::tensor_file reader(folder / "t");
  const auto rows = reader.view<layout::f32>();

  eb::save(folder / "t", eb::table_view<const layout::f32>(rows.data() + 8, 1, 2));
  CHECK(equal(values_of(eb::tensor_file(folder / "t").load<layout::f32>()), {{8, 9}}));
  CHECK(storage_of(rows) == storage_of(old));
}

}  // namespace
