// The C interface opens each kind of file, and says what it has.
#include <cstring>

#include "calls.hpp"

namespace test::c {
namespace {

const std::filesystem::path fixtures = EMBEDBAG_TEST_DIR "/fixtures";
const id_list two_ids = {1, 2};

TEST_CASE("a plain file gives its tables, its tensors and its metadata") {
  const scratch_folder folder;
  const auto& items = random_table<f32>(3, 2);
  const id_list steps = {5, 6, 7, 8};
  eb::save(folder / "file", {{"items", items}, {"steps", steps, {2, 1, 2}}, {"small", random_table<q8>(3, 2)}},
           {.metadata = {{"by", "a \"trainer\""}}});
  const caller call;
  const model pinned = call.pin(call.open(folder / "file"));
  const embedbag_model_info info = call.describe(pinned);
  CHECK((info.table_count == 2 && info.feature_count == 0 && info.tensor_count == 3 && info.metadata_count == 1));
  CHECK((info.is_live == 0 && info.sequence == 0));

  const embedbag_tensor_info tensor = call.get(embedbag_find_tensor, pinned, "steps");
  CHECK(tensor.dtype == std::string("I64"));
  CHECK(id_list(tensor.shape, tensor.shape + tensor.rank) == id_list{2, 1, 2});
  REQUIRE(tensor.byte_count == 32);
  CHECK(std::memcmp(tensor.data, steps.data(), 32) == 0);
  CHECK(call.get(embedbag_tensor_at, pinned, 0).name == std::string("items"));
  CHECK(call.get(embedbag_metadata_at, pinned, 0).key == std::string("by"));
  CHECK(call.get(embedbag_find_metadata, pinned, "by").value == std::string("a \"trainer\""));

  std::int64_t index = 0;
  CHECK(call.refused(embedbag_find_table(call, pinned.get(), "steps", &index), EMBEDBAG_BAD_SHAPE, "3 dimensions"));
  const embedbag_batch batch = fixed(two_ids, 1);
  CHECK(call.refused(embedbag_lookup(call, pinned.get(), &batch, nullptr, 0), EMBEDBAG_BAD_ARGUMENT, "no features"));
  CHECK(call.refused(embedbag_apply_delta(call, pinned.get(), "delta"), EMBEDBAG_BAD_ARGUMENT, "not live"));

  const floats wanted = expected(items, eb::fixed_bags(two_ids, 2), 1, 2, eb::pooling::sum{});
  for (const auto option :
       {&embedbag_open_options::prefault, &embedbag_open_options::huge_pages, &embedbag_open_options::random_access}) {
    embedbag_open_options options = {};
    options.*option = 1;
    CHECK(call.lookup(call.open(folder / "file", options), "items", fixed(two_ids, 2), 1) == wanted);
  }
}

TEST_CASE("bytes are copied unless they are borrowed, and may be misaligned") {
  const scratch_folder folder;
  const auto& items = random_table<f32>(3, 2);
  eb::save(folder / "file", {{"items", items}, {"ids", two_ids, {2}}});
  const std::size_t shift = GENERATE(0U, 1U);
  std::string bytes = std::string(shift, ' ') + contents_of(folder / "file");
  embedbag_open_options options = {};
  options.borrow_bytes = GENERATE(0, 1);
  const caller call;
  const model served =
      call.make(embedbag_open_bytes, bytes.data() + shift, std::int64_t(bytes.size() - shift), &options);
  if (options.borrow_bytes == 0) bytes.assign(bytes.size(), 'x');

  CHECK(call.lookup(served, "items", fixed(two_ids, 1), 2) ==
        expected(items, eb::fixed_bags(two_ids, 1), 2, 2, eb::pooling::sum{}));
  const auto* const ids = static_cast<const std::int64_t*>(call.get(embedbag_find_tensor, served, "ids").data);
  const auto address = reinterpret_cast<std::uintptr_t>(ids);
  REQUIRE(address % 8 == 0);
  CHECK(ids[1] == 2);
  CHECK((address - reinterpret_cast<std::uintptr_t>(bytes.data()) < bytes.size()) ==
        (options.borrow_bytes != 0 && shift == 0));
}

TEST_CASE("NumPy's doubles are served as floats, in either order") {
  const scratch_folder folder;
  const std::vector<double> values = {1, 2, 3, 4, 5, 6};
  eb::save(folder / "c.npy", eb::table_view<const eb::layout::f64>(values.data(), 3, 2));
  const caller call;
  const model served = call.open(folder / "c.npy");
  CHECK(call.table(served, "").layout == std::string("f32"));
  CHECK(call.lookup(served, "", fixed(two_ids, 1), 2) == floats{3, 4, 5, 6});

  std::string bytes = contents_of(folder / "c.npy");
  bytes.replace(bytes.find("False"), 5, "True ");
  CHECK(call.lookup(call.open(folder.write("fortran.npy", bytes)), "", fixed(two_ids, 1), 2) == floats{2, 5, 3, 6});
}

TEST_CASE("bare bytes are a table only in the layout that the caller names") {
  const scratch_folder folder;
  const auto& items = random_table<q8>(3, 4);
  eb::save(folder / "file", {{"packed", std::span(items.data(), 36), {3, 12}}, {"plain", random_table<f32>(3, 4)}});
  const caller call;
  std::int64_t index = 0;
  CHECK(call.refused(embedbag_find_table(call, call.open(folder / "file").get(), "packed", &index),
                     EMBEDBAG_BAD_ARGUMENT, "packed in"));

  embedbag_packing packing = {"packed", "q8"};
  embedbag_open_options options = {};
  options.packings = &packing;
  options.packing_count = 1;
  const floats wanted = expected(items, eb::fixed_bags(two_ids, 1), 2, 4, eb::pooling::sum{});
  CHECK(call.lookup(call.open(folder / "file", options), "packed", fixed(two_ids, 1), 2) == wanted);
  options.convert_to = "f32";
  CHECK_THAT(call.lookup(call.open(folder / "file", options), "packed", fixed(two_ids, 1), 2),
             Catch::Matchers::Approx(wanted).margin(1e-6F));
  options.convert_to = "q4";
  CHECK(call.table(call.open(folder / "file", options), "packed").dim == 4);

  packing = {"plain", "q8"};
  CHECK(call.cannot_open(folder / "file", options, EMBEDBAG_BAD_ARGUMENT, "is stored as f32"));
  packing = {"absent", "q8"};
  CHECK(call.cannot_open(folder / "file", options, EMBEDBAG_BAD_ARGUMENT, "no tensor named \"absent\""));
}

TEST_CASE("a checkpoint's features skip their padding ids, and list them") {
  const caller call;
  const model served = call.open(fixtures / "padding_version_1.safetensors");
  const embedbag_feature_info history = call.get(embedbag_feature_at, served, 0);
  const embedbag_feature_info ad = call.get(embedbag_feature_at, served, 1);
  CHECK((history.has_padding == 1 && history.padding_id == 1 && ad.has_padding == 1 && ad.padding_id == INT64_MIN));
  CHECK(call.get(embedbag_feature_at, served, 2).has_padding == 0);
  const id_list ids = {1, 3, INT64_MIN, 2, 1, 3};
  CHECK(call.lookup(served, fixed(ids, 2), 1) == floats{3, 2, 2});
}

TEST_CASE("a checkpoint is served with its features and its keys") {
  const scratch_folder folder;
  trainer live;
  eb::save_checkpoint(live.cpu, folder / "full", live.tables, live.sgd);
  const caller call;
  const model served = call.open(folder / "full");
  const embedbag_model_info info = call.describe(served);
  CHECK((info.table_count == 2 && info.feature_count == 2 && info.tensor_count == 0 && info.metadata_count == 0));
  const embedbag_feature_info ad = call.get(embedbag_feature_at, served, call.get(embedbag_find_feature, served, "ad"));
  CHECK((ad.table == 1 && ad.first_column == 4 && ad.width == 8 && ad.max_length == 5 && ad.pooling == EMBEDBAG_MEAN));
  CHECK(call.table(served, "ads").is_dynamic == 1);
  CHECK(call.lookup(served, fixed(live.sample, 1), 1) == live.answer());
  const id_list two_samples = {3, 4, 1000, -7};
  CHECK(call.lookup(served, fixed(two_samples, 1), 2) == expected(live.tables, eb::fixed_bags(two_samples, 1), 2, 12));

  const floats query(8, 1);
  std::int64_t key = 0;
  float score = 0;
  call.ok(embedbag_top_k(call, served.get(), 1, query.data(), 8, 1, nullptr, &key, 1, &score, 1));
  CHECK(key == -7);

  eb::save_delta(live.cpu, folder / "delta", live.tables);
  CHECK(call.cannot_open(folder / "delta", {}, EMBEDBAG_BAD_ARGUMENT, "delta"));

  auto& ads = live.tables.dynamic_table("ads");
  eb::save_checkpoint(live.cpu, folder / "ads", ads);
  CHECK(call.lookup(call.open(folder / "ads"), "weight", fixed(two_samples, 2), 2) ==
        expected(ads, eb::fixed_bags(two_samples, 2), 2, 8, eb::pooling::sum{}));

  std::string bytes = contents_of(folder / "ads");
  bytes.replace(bytes.find("\"100\""), 5, "\"000\"");
  embedbag_open_options options = {};
  options.skip_checksums = 1;
  CHECK(call.cannot_open(folder.write("overfull", bytes), options, EMBEDBAG_BAD_FILE, "capacity"));
}

TEST_CASE("the files of earlier releases open, or say what they are") {
  const caller call;
  for (const std::string name : {"checkpoint", "dynamic", "mixed", "settings", "snapshot"}) {
    CAPTURE(name);
    CHECK(call.describe(call.open(fixtures / (name + "_version_1.safetensors"))).table_count > 0);
  }
  CHECK(call.table(call.open(fixtures / "dynamic_version_1.safetensors"), "weight").is_dynamic == 1);
  CHECK(call.describe(call.open(EMBEDBAG_TEST_DIR "/golden/files/model.safetensors.index.json")).tensor_count == 21);
  CHECK(call.cannot_open(fixtures / "published_delta_version_1.safetensors", {}, EMBEDBAG_BAD_ARGUMENT, "a delta"));
  CHECK(call.cannot_open(fixtures / "sharded_version_1/manifest.safetensors", {}, EMBEDBAG_BAD_ARGUMENT, "sharded"));
  CHECK(call.cannot_open(fixtures / "absent", {}, EMBEDBAG_IO, "absent"));
}

TEST_CASE("a damaged table or tensor is refused unless checksums are skipped") {
  const scratch_folder folder;
  eb::save(folder / "file", {{"items", random_table<f32>(3, 2)}, {"ids", two_ids, {2}}});
  std::string bytes = contents_of(folder / "file");
  bytes[bytes.size() - GENERATE(4U, 28U)] ^= 1;
  const caller call;
  embedbag_open_options options = {};
  CHECK(call.cannot_open(folder.write("damaged", bytes), options, EMBEDBAG_BAD_FILE, "checksum"));
  options.skip_checksums = 1;
  CHECK(call.describe(call.open(folder / "damaged", options)).table_count == 1);
}

}  // namespace
}  // namespace test::c
