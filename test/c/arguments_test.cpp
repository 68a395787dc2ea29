// Every C function refuses null pointers, and indices, sizes and options that are out of range.
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

#include "calls.hpp"

namespace test::c {
namespace {

constexpr std::int64_t least = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();

template <class T>
constexpr bool may_be_null =
    std::is_same_v<T, const embedbag_open_options*> || std::is_same_v<T, const embedbag_dot_options*> ||
    std::is_same_v<T, const embedbag_top_k_options*> || std::is_same_v<T, embedbag_progress*>;

/// Makes the call with each pointer null, then each number far out of range, and at last as it is.
template <class... Parameters>
void spoil_each(embedbag_code (*function)(Parameters...), std::type_identity_t<Parameters>... valid) {
  std::tuple<Parameters...> arguments(valid...);
  const auto spoil = [&]<class T>(T& argument) {
    const T kept = argument;
    if constexpr (std::is_integral_v<T>) {
      for (const T number : {std::numeric_limits<T>::min(), T{-1}, std::numeric_limits<T>::max()}) {
        argument = number;
        CHECK(std::apply(function, arguments) != EMBEDBAG_OK);
      }
    } else if constexpr (!may_be_null<T>) {
      argument = nullptr;
      CHECK(std::apply(function, arguments) == EMBEDBAG_BAD_ARGUMENT);
    }
    argument = kept;
  };
  std::apply([&](auto&... each) { (spoil(each), ...); }, arguments);
  CHECK(function(valid...) == EMBEDBAG_OK);
}

/// A checkpoint with static tables only, one with keys, or a snapshot. Each takes its own paths.
model open_kind(const caller& call, const scratch_folder& folder, int kind) {
  trainer live;
  std::vector<eb::table_spec> specs = live.tables.schema().tables();
  specs[1].dynamic.reset();
  if (kind == 0)
    eb::save_checkpoint(live.cpu, folder / "file", eb::collection<f32>(specs, live.tables.schema().features()));
  if (kind == 1) eb::save_checkpoint(live.cpu, folder / "file", live.tables);
  if (kind == 2) eb::publish_snapshot<f32>(live.cpu, folder / "file", live.tables);
  return call.open(folder / "file");
}

TEST_CASE("contexts refuse bad arguments, and null handles are harmless") {
  embedbag_context* context = nullptr;
  spoil_each(embedbag_context_create, 2, &context);
  CHECK(embedbag_message(context) == std::string());
  embedbag_context_destroy(context);
  CHECK(embedbag_context_create(0, &context) == EMBEDBAG_BAD_ARGUMENT);
  CHECK_THAT(embedbag_message(context), Catch::Matchers::ContainsSubstring("null"));
  CHECK((embedbag_error_position(nullptr) == -1 && embedbag_skipped_bad_ids(nullptr) == 0));
  embedbag_context_destroy(nullptr);
  embedbag_close(nullptr);
  CHECK(embedbag_library_version() == std::to_string(EMBEDBAG_VERSION_MAJOR) + '.' +
                                          std::to_string(EMBEDBAG_VERSION_MINOR) + '.' +
                                          std::to_string(EMBEDBAG_VERSION_PATCH));
}

TEST_CASE("opening, listing and writing refuse each bad argument") {
  const scratch_folder folder;
  const std::string path = (folder / "file").string();
  trainer live;
  const caller call;
  embedbag_model* made = nullptr;
  CHECK(call.refused(embedbag_follow(call, folder.path().string().c_str(), nullptr, &made), EMBEDBAG_IO, "no files"));
  eb::publisher<f32>(folder.path())
      .publish(live.cpu, live.tables, {.tensors = {{"dense", live.sample, {2}}}, .metadata = {{"key", "value"}}});
  spoil_each(embedbag_follow, call, folder.path().string().c_str(), nullptr, &made);
  const model served(made, embedbag_close);
  spoil_each(embedbag_catch_up, call, served.get(), nullptr);

  spoil_each(embedbag_pin, call, served.get(), &made);
  embedbag_model_info info;
  embedbag_table_info table;
  embedbag_feature_info feature;
  embedbag_tensor_info tensor;
  embedbag_metadata entry;
  std::int64_t index = 0;
  spoil_each(embedbag_describe, call, made, &info);
  spoil_each(embedbag_table_at, call, made, 1, &table);
  spoil_each(embedbag_feature_at, call, made, 1, &feature);
  spoil_each(embedbag_tensor_at, call, made, 0, &tensor);
  spoil_each(embedbag_metadata_at, call, made, 0, &entry);
  spoil_each(embedbag_find_table, call, made, "ads", &index);
  spoil_each(embedbag_find_feature, call, made, "ad", &index);
  spoil_each(embedbag_find_tensor, call, made, "dense", &tensor);
  spoil_each(embedbag_find_metadata, call, made, "key", &entry);
  for (const embedbag_code code :
       {embedbag_table_at(call, made, 2, &table), embedbag_feature_at(call, made, 2, &feature),
        embedbag_tensor_at(call, made, 1, &tensor), embedbag_metadata_at(call, made, 1, &entry),
        embedbag_find_table(call, made, "ad", &index), embedbag_find_feature(call, made, "ads", &index),
        embedbag_find_tensor(call, made, "ads", &tensor),
        embedbag_find_metadata(call, made, "embedbag.published", &entry)})
    CHECK(code == EMBEDBAG_BAD_ARGUMENT);
  embedbag_close(made);

  eb::publish_snapshot<f32>(live.cpu, path, live.tables);
  const std::string snapshot = contents_of(path);
  spoil_each(embedbag_open, call, path.c_str(), nullptr, &made);
  embedbag_close(made);
  spoil_each(embedbag_open_bytes, call, snapshot.data(), std::ssize(snapshot), nullptr, &made);
  embedbag_close(made);
  spoil_each(embedbag_load_snapshot, call, served.get(), path.c_str());
  spoil_each(embedbag_load_snapshot_bytes, call, served.get(), snapshot.data(), std::ssize(snapshot));
  std::filesystem::remove(path);
  eb::publish_delta<f32>(live.cpu, path, live.tables);
  spoil_each(embedbag_apply_delta, call, served.get(), path.c_str());
  const auto delta = eb::publish_delta<f32>(live.cpu, live.tables);
  spoil_each(embedbag_apply_delta_bytes, call, served.get(), delta.data(), std::ssize(delta));
}

TEST_CASE("an option for opening is honoured or refused") {
  const scratch_folder folder;
  const caller call;
  open_kind(call, folder, 0);
  const auto is_refused = [&](const char* words, const auto& set) {
    embedbag_open_options options = {};
    set(options);
    return call.cannot_open(folder / "file", options, EMBEDBAG_BAD_ARGUMENT, words);
  };
  CHECK(is_refused("reserved", [](auto& options) { std::end(options.reserved)[-1] = 1; }));
  CHECK(is_refused("is not one of f32", [](auto& options) { options.convert_to = "q3"; }));
  CHECK(is_refused("embedbag_open_bytes", [](auto& options) { options.borrow_bytes = 1; }));
  CHECK(is_refused("embedbag_follow", [](auto& options) { options.wait_milliseconds = 1; }));
  CHECK(is_refused("packings is null", [](auto& options) { options.packing_count = 1; }));
  CHECK(is_refused("features is null", [](auto& options) { options.feature_count = 1; }));
  for (const embedbag_packing& packing : {embedbag_packing{nullptr, "q8"}, {"ads", nullptr}})
    CHECK(is_refused("is null", [&](auto& options) { options.packings = &packing, options.packing_count = 1; }));
  for (const embedbag_feature& feature : {embedbag_feature{nullptr, "ads", 0, 0, 0, 0, {}},
                                          {"ad", nullptr, 0, 0, 0, 0, {}},
                                          {"ad", "none", 0, 0, 0, 0, {}},
                                          {"ad", "ads", -1, 0, 0, 0, {}},
                                          {"ad", "ads", 0, 7, 0, 0, {}},
                                          {"ad", "ads", 0, 0, 0, 5, {}},
                                          {"ad", "ads", 0, 0, 0, 0, {0, 1}}})
    CHECK(is_refused("", [&](auto& options) { options.features = &feature, options.feature_count = 1; }));
  open_kind(call, folder, 2);
  CHECK(is_refused("a live model", [](auto& options) { options.random_access = 1; }));
}

TEST_CASE("requests refuse each bad argument") {
  const scratch_folder folder;
  const caller call;
  const model served = open_kind(call, folder, GENERATE(0, 1, 2));
  const std::int64_t samples = GENERATE(1, 2);
  const id_list ids(static_cast<std::size_t>(2 * samples), 3);
  const embedbag_batch singles = fixed(ids, 1);
  const embedbag_batch pairs = fixed(ids, 2);
  floats out = room(12 * samples);
  floats scores = room(2 * samples);
  id_list best = ids;
  spoil_each(embedbag_lookup, call, served.get(), &singles, out.data(), 12 * samples);
  spoil_each(embedbag_lookup_table, call, served.get(), 1, EMBEDBAG_SUM, &pairs, out.data(), 8 * samples);
  spoil_each(embedbag_lookup_dot, call, served.get(), &singles, out.data(), 12 * samples, nullptr, scores.data(),
             2 * samples);
  spoil_each(embedbag_lookup_dot_table, call, served.get(), 1, &pairs, out.data(), 8 * samples, nullptr, scores.data(),
             2 * samples);
  spoil_each(embedbag_top_k, call, served.get(), 1, out.data(), 8 * samples, 2, nullptr, best.data(), 2 * samples,
             scores.data(), 2 * samples);
  for (const std::int64_t error : {-1, 1}) {
    CHECK(call.refused(embedbag_lookup(call, served.get(), &singles, out.data(), 12 * samples + error),
                       EMBEDBAG_BAD_SHAPE, "by 12"));
    CHECK(call.refused(embedbag_lookup_table(call, served.get(), 1, 0, &pairs, out.data(), 8 * samples + error),
                       EMBEDBAG_BAD_SHAPE, "by 8"));
  }

  embedbag_dot_options later = {};
  std::end(later.reserved)[-1] = 1;
  CHECK(call.refused(
      embedbag_lookup_dot(call, served.get(), &singles, out.data(), 12 * samples, &later, scores.data(), 2 * samples),
      EMBEDBAG_BAD_ARGUMENT, "reserved"));
  for (const std::int64_t count : {least, std::int64_t{-1}, std::int64_t{1}, most}) {
    const embedbag_top_k_options options = {nullptr, count == 1 ? nullptr : ids.data(), count, 0, 0, {}};
    CHECK(embedbag_top_k(call, served.get(), 1, out.data(), 8, 1, &options, best.data(), 1, scores.data(), 1) !=
          EMBEDBAG_OK);
  }
}

TEST_CASE("a batch that contradicts itself is refused by every call") {
  const scratch_folder folder;
  const caller call;
  const model served = open_kind(call, folder, GENERATE(0, 1, 2));
  const id_list ids = {1, 2};
  const std::int32_t narrow[] = {0, 1, 2};
  const float weight = 1;
  floats out(12);
  floats scores(2);
  const auto is_refused = [&](const auto& spoil) {
    const id_list one_bag = {0, 2};
    const id_list two_bags = {0, 1, 2};
    embedbag_batch bag = jagged(ids, one_bag);
    embedbag_batch sample = jagged(ids, two_bags);
    spoil(bag);
    spoil(sample);
    const embedbag_top_k_options options = {&bag, nullptr, 0, 0, 0, {}};
    std::int64_t best = 0;
    return embedbag_lookup(call, served.get(), &sample, out.data(), 12) != EMBEDBAG_OK &&
           embedbag_lookup_table(call, served.get(), 1, EMBEDBAG_SUM, &bag, out.data(), 8) != EMBEDBAG_OK &&
           embedbag_lookup_dot(call, served.get(), &sample, out.data(), 12, nullptr, scores.data(), 2) != EMBEDBAG_OK &&
           embedbag_top_k(call, served.get(), 1, out.data(), 8, 1, &options, &best, 1, scores.data(), 1) != EMBEDBAG_OK;
  };
  CHECK_FALSE(is_refused([](auto& /*batch*/) {}));
  CHECK(is_refused([](auto& batch) { batch.ids = nullptr; }));
  CHECK(is_refused([](auto& batch) { batch.offsets = nullptr; }));
  CHECK(is_refused([&](auto& batch) { batch.ids32 = narrow; }));
  CHECK(is_refused([&](auto& batch) { batch.offsets32 = narrow; }));
  CHECK(is_refused([](auto& batch) { batch.bag_length = 1; }));
  CHECK(is_refused([](auto& batch) { batch.padding_id = -1; }));
  CHECK(is_refused([](auto& batch) { batch.weight_count = 2; }));
  CHECK(is_refused([&](auto& batch) { batch.weights = &weight, batch.weight_count = 1; }));
  CHECK(is_refused([](auto& batch) { std::end(batch.reserved)[-1] = 1; }));
  CHECK(is_refused([](auto& batch) { batch.id_count = 1; }));
  for (const std::int64_t size : {least, std::int64_t{-1}, std::int64_t{0}, most}) {
    CAPTURE(size);
    CHECK(is_refused([&](auto& batch) { batch.id_count = size; }));
    CHECK(is_refused([&](auto& batch) { batch.offset_count = size; }));
    CHECK(is_refused([&](auto& batch) { batch = fixed(ids, size); }));
  }
}

}  // namespace
}  // namespace test::c
