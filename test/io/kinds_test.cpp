// Every reader against every kind of file, whole and damaged.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/dynamic.hpp"
#include "support/random.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

using eb::errc;
using f32 = eb::layout::f32;

const std::filesystem::path fixtures = EMBEDBAG_TEST_DIR "/fixtures";

/// The keys 1, 2 and 3, with the rows 10, 20 and 30.
stacked_view three_keys(back_end& be) {
  stacked_view table(9, 1, {}, {.admit_after = 2, .admission_counters = 4});
  eb::assign_rows(be, table, keys{1, 2, 3}, upload<f32_matrix>({{10}, {20}, {30}}));
  return table;
}

/// What each reader that finds rows by their numbers makes of a table of 3 by 1.
std::vector<eb::status> read_by_number(const eb::tensor_file& file, const std::string& name) {
  back_end be;
  eb::table_view<const f32> rows;
  eb::collection<f32> model({{name, 3, 1}}, {{"feature", name}});
  return {file.try_view(name, rows), outcome_of([&] { file.load<f32>(name); }),
          outcome_of([&] { eb::view_collection<f32>(file, {{"feature", name}}); }),
          outcome_of([&] { eb::load_checkpoint(be, file, model); })};
}

std::string text_of(const eb::detail::checksum& sum) { return std::string(sum.text()); }

eb::detail::checksum plain_checksum(const std::string& bytes) {
  eb::detail::checksum total;
  const std::string padded = bytes + std::string(3, '\0');
  for (std::size_t i = 0; 4 * i < bytes.size(); ++i) {
    const std::uint64_t word = eb::detail::read_as<std::uint32_t>(&padded[4 * i]);
    total = {total.sum + word, total.weighted_sum + i * word};
  }
  return total;
}

}  // namespace

TEST_CASE("no reader takes the rows of keys for rows by number") {
  back_end be;
  const scratch_folder folder;
  stacked_view table = three_keys(be);
  eb::save_checkpoint(be, folder / "full", table);
  eb::assign_rows(be, table, keys{1, 2, 3}, upload<f32_matrix>({{11}, {21}, {31}}));
  eb::save_delta(be, folder / "delta", table);
  const eb::tensor_file full(folder / "full");
  const eb::tensor_file delta(folder / "delta");
  for (const eb::status& outcome : read_by_number(full, "weight")) {
    CHECK(refused(outcome, errc::bad_argument, {"has keys", "load_checkpoint", "dynamic_table"}));
  }
  for (const eb::status& outcome : read_by_number(delta, "weight")) {
    CHECK(refused(outcome, errc::bad_argument, {"has keys", "apply_delta"}));
  }
  for (const eb::status& outcome :
       read_by_number(eb::tensor_file(fixtures / "dynamic_version_1.safetensors"), "weight")) {
    CHECK(refused(outcome, errc::bad_argument, {"has keys"}));
  }
  CHECK(refused(outcome_of([&] { eb::read_schema(full); }), errc::bad_file, {"dynamic_table"}));
  CHECK(equal(values_of(full.load_in_key_order<f32>("weight")), {{10}, {20}, {30}}));

  eb::mixed_collection<f32> mixed(
      {{.name = "keyed", .rows = 9, .dim = 1, .dynamic = eb::dynamic_options{}}, {"fixed", 3, 1}},
      {{"feature", "keyed"}});
  eb::convert(be, table, mixed.dynamic_table("keyed"));
  eb::save_checkpoint(be, folder / "mixed", mixed);
  const eb::tensor_file both(folder / "mixed");
  for (const eb::status& outcome : read_by_number(both, "keyed"))
    CHECK(refused(outcome, errc::bad_argument, {"mixed_collection"}));
  for (const eb::status& outcome : read_by_number(both, "fixed")) CHECK(outcome.ok());
  CHECK(refused(outcome_of([&] { eb::view_collection<f32>(both); }), errc::bad_argument, {"has keys"}));
  CHECK(refused(outcome_of([&] { eb::load_checkpoint(be, both, table); }), errc::bad_file, {"mixed_collection"}));
}

TEST_CASE("a reader that meets another kind of file says which call reads it") {
  back_end be;
  const eb::tensor_file manifest(fixtures / "sharded_version_1/manifest.safetensors");
  for (const eb::status& outcome : read_by_number(manifest, "items")) {
    CHECK(refused(outcome, errc::bad_argument, {"load_sharded_checkpoint"}));
  }
  CHECK(refused(eb::tensor_file().try_open(fixtures / "sharded_version_1"), errc::io, {"load_sharded_checkpoint"}));

  const eb::tensor_file collection(fixtures / "checkpoint_version_1.safetensors");
  CHECK(refused(outcome_of([&] { collection.load<f32>(); }), errc::bad_argument, {"view_collection"}));
  stacked_view table = three_keys(be);
  CHECK(refused(outcome_of([&] { eb::load_checkpoint(be, collection, table); }), errc::bad_file, {"view_collection"}));
}

TEST_CASE("a checksum is that of the plain formula, however the bytes are cut") {
  std::string bytes(100'003, ' ');
  const keys numbers = random(3).ids(count(bytes), 256);
  for (std::int64_t i = 0; i < count(bytes); ++i) at(bytes, i) = static_cast<char>(at(numbers, i));
  for (const std::size_t cut : {0U, 1U, 16'383U, 40'002U}) {
    eb::detail::running_checksum pieces;
    pieces.add(as_bytes(bytes).first(cut));
    pieces.add(as_bytes(bytes).subspan(cut));
    CHECK(text_of(pieces.total()) == text_of(plain_checksum(bytes)));
  }
  const std::string lines = bytes.substr(0, 777 * eb::detail::cache_line_bytes);
  for (const eb::isa most : {eb::isa::portable, eb::isa::avx2, eb::isa::avx512}) {
    const eb::detail::sum_lines kernel = {as_bytes(lines)};
    CHECK(text_of(eb::detail::run_kernel<eb::detail::checksum>(eb::best_isa(most), kernel)) ==
          text_of(plain_checksum(lines)));
  }
}

TEST_CASE("a checkpoint with one bit flipped, anywhere, loads right or changes nothing") {
  back_end be;
  const scratch_folder folder;
  stacked_view table = three_keys(be);
  keyed_adagrad adagrad(table, adagrad_settings, {.seed = 55});
  adagrad.set_step(12);
  adagrad.set_table_learning_rate(0, 0.125);
  eb::save_checkpoint(be, folder / "full", table, adagrad);
  const std::string whole = contents_of(folder / "full");
  CHECK(eb::tensor_file(as_bytes(whole)).verify());

  const std::size_t data_start = 8 + eb::detail::read_as<std::uint64_t>(whole.data());
  for (std::size_t byte = 0; byte < whole.size(); ++byte) {
    INFO("byte " << byte);
    std::string damaged = whole;
    damaged[byte] = static_cast<char>(damaged[byte] ^ 1 << byte % 3);
    stacked_view loaded(9, 1, {}, table.options());
    keyed_adagrad resumed(loaded, {});
    if (outcome_of([&] { eb::load_checkpoint(be, eb::tensor_file(as_bytes(damaged)), loaded, resumed); }).ok()) {
      REQUIRE(byte < data_start);
      REQUIRE(same(snapshot_of(be, loaded, resumed), snapshot_of(be, table, adagrad)));
      REQUIRE((resumed.step() == 12 && resumed.seed() == 55 && resumed.table_learning_rate(0) == 0.125));
    } else {
      REQUIRE((loaded.size() == 0 && resumed.step() == 0));
    }
  }
}

TEST_CASE("damaged rows are refused by whatever copies or views them, and opening reads none") {
  back_end be;
  const scratch_folder folder;
  f32_table table(100'001, 3);
  eb::initialize(be, table, start_values);
  GENERATE(false, true) ? eb::save_checkpoint(be, folder / "table", table)
                        : eb::save(folder / "table", {{"weight", table}});
  f32_table loaded(100'001, 3);
  std::string bytes = contents_of(folder / "table");
  bytes.back() ^= 1;
  const eb::tensor_file file(as_bytes(bytes));
  eb::table_view<const f32> rows;
  CHECK((refused(file.try_view("weight", rows), errc::bad_file, {"checksum"}) && rows.rows() == 0));
  CHECK(
      refused(outcome_of([&] { eb::view_collection<f32>(file, {{"item", "weight"}}); }), errc::bad_file, {"checksum"}));
  CHECK(refused(outcome_of([&] { file.load<eb::layout::q8>("weight"); }), errc::bad_file, {"checksum"}));
  for (const eb::open_options& options : {eb::open_options{.random_access = true}, {.verify = false}}) {
    const eb::tensor_file unchecked(folder.write("damaged", bytes), options);
    CHECK(unchecked.try_view("weight", rows).ok());
    CHECK(refused(outcome_of([&] { unchecked.verify(); }), errc::bad_file, {"checksum"}));
  }
  CHECK(refused(eb::tensor_file().try_open(as_bytes(bytes), {.prefault = true}), errc::bad_argument, {"path"}));
  CHECK(refused(outcome_of([&] { eb::load_checkpoint(be, file, loaded); }), errc::bad_file, {"weight", "checksum"}));
  CHECK(refused(outcome_of([&] { file.load<f32>("weight"); }), errc::bad_file, {"checksum"}));
  CHECK(refused(outcome_of([&] { file.verify(); }), errc::bad_file, {"checksum"}));
  CHECK(loaded.row(0)[0] == 0);
  eb::load_checkpoint(be, eb::tensor_file(folder / "table"), loaded);
  CHECK(storage_of(loaded) == storage_of(table));
}

TEST_CASE("damage to the user's metadata is refused, in one file or in a shard of an index") {
  const scratch_folder folder;
  const f32_table table(2, 1);
  eb::save(folder / "a", {{"users", table}}, {.metadata = {{"epoch", "3"}}});
  eb::save(folder / "b", {{"items", table}});
  const auto index = folder.write("index.json", R"({"weight_map": {"users": "a", "items": "b"}})");
  CHECK(eb::tensor_file(index).verify());
  std::string bytes = contents_of(folder / "a");
  bytes[bytes.find(R"(epoch":"3)") + 8] ^= 1;
  for (const auto& path : {folder.write("a", bytes), index})
    CHECK(refused(eb::tensor_file().try_open(path), errc::bad_file, {"a: ", "checksum"}));
}

TEST_CASE("files with checksums, and from before them, stay readable") {
  back_end be;
  CHECK_FALSE(eb::tensor_file(fixtures / "checkpoint_version_1.safetensors").verify());
  const eb::tensor_file full(fixtures / "checksums.safetensors");
  const eb::tensor_file delta(fixtures / "checksums_delta.safetensors");
  CHECK((full.verify() && delta.verify()));
  stacked_view table(9, 1, {}, {.admit_after = 2, .admission_counters = 4});
  eb::load_checkpoint(be, full, table);
  eb::apply_delta(be, delta, table);
  // The delta has the first sighting of key 4.
  CHECK(equal(means(be, table, {1, 2, 3, 4}), {{10}, {20}, {30}, {0}}));
  CHECK(table.size() == 4);
}

TEST_CASE("a header that says a thing twice is refused") {
  const std::string data(4, '\0');
  const auto opened = [](const std::string& bytes) { return eb::tensor_file().try_open(as_bytes(bytes)); };
  const std::string entry = R"("dtype":"F32","shape":[1],"data_offsets":[0,4]})";
  CHECK(
      refused(opened(safetensors_file(R"({"a":{"dtype":"I32",)" + entry + "}", data)), errc::bad_file, {"one dtype"}));
  CHECK(
      refused(opened(safetensors_file(R"({"a":{"shape":[1,1],)" + entry + "}", data)), errc::bad_file, {"one shape"}));
  CHECK(refused(opened(safetensors_file(R"({"a":{"data_offsets":[0,4],)" + entry + "}", data)), errc::bad_file,
                {"one data_offsets"}));
  CHECK(refused(opened(safetensors_file(R"({"__metadata__":{"k":"1","k":"2"}})", "")), errc::bad_file, {"twice"}));
  CHECK(refused(opened(safetensors_file(R"({"__metadata__":{},"__metadata__":{}})", "")), errc::bad_file,
                {"one __metadata__"}));
  CHECK(refused(opened(npy_file("{'descr': '<i4', " + npy_dictionary("<f4", "(1,)").substr(1), data)), errc::bad_file,
                {"one descr"}));
}

TEST_CASE("a .npy file of Python 2 is read, and one of records is called what it is") {
  const grid values = numbered_rows(3, 2);
  const std::string old =
      npy_file("{'descr': u'<f4', 'fortran_order': False, 'shape': (3L, 2L), }", stored_as<float>(values));
  CHECK(equal(values_of(eb::tensor_file(as_bytes(old)).load<f32>()), values));

  const std::string records =
      npy_file("{'descr': [('id', '<i8')], 'fortran_order': False, 'shape': (1,), }", std::string(8, '\0'));
  const eb::status outcome = eb::tensor_file().try_open(as_bytes(records));
  CHECK(refused(outcome, errc::bad_file, {"structured"}));
  CHECK(std::string(outcome.message()).find("damaged") == std::string::npos);
}

}  // namespace test
