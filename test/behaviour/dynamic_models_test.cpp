// Mixed collections, and the checkpoints of those and of dynamic tables.
#include <embedbag/io.hpp>

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/dynamic.hpp"
#include "support/random.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

using eb::errc;
using mixed = eb::mixed_collection<eb::layout::f32, space>;

constexpr std::int64_t samples = 70;  // so that blocks of ids straddle the features
constexpr std::int64_t vocabulary = 40;

/// The same tables, with "items" and "tags" static or dynamic. Key k starts as row k does.
eb::schema shop(const std::optional<eb::dynamic_options>& dynamic, std::int64_t rows = vocabulary) {
  return {{{"items", rows, 3, eb::normal{0, 1, 1}, false, 0.25, dynamic},
           {"hours", vocabulary, 2, eb::normal{0, 1, 2}},
           {"tags", rows, 5, eb::normal{0, 1, 3}, false, std::nullopt, dynamic}},
          {{"history", "items", eb::pooling::mean{}},
           {"hour", "hours"},
           {"best", "tags", eb::pooling::max{}},
           {"recent", "items", eb::pooling::none{}, 3}}};
}

struct shop_batch {
  array<std::int64_t> ids;
  array<std::int64_t> offsets;

  eb::bags<space> bags() const { return {ids, offsets, {.padding_id = 7, .has_spare_room = true}}; }
};

shop_batch random_batch(random& draw, std::int64_t bags_each = samples) {
  keys offsets = {2};
  for (std::int64_t bag = 0; bag < 4 * bags_each; ++bag) offsets.push_back(offsets.back() + draw.below(4));
  return {upload(draw.ids(offsets.back() + 2, vocabulary)), upload(offsets)};
}

/// One step whose gradient is the output, which it returns.
grid train(back_end& be, mixed& model, keyed_adagrad& adagrad, const shop_batch& batch, bool through_slices = false) {
  f32_matrix out(batch.bags().size() / 4, model.schema().total_width());
  eb::lookup_or_insert(be, model, batch.bags(), out);
  if (through_slices) {
    eb::update(be, adagrad, model, eb::backward(be, model, batch.bags(), out));
  } else {
    eb::backward_update(be, adagrad, model, batch.bags(), out);
  }
  return download(be, out);
}

struct trainer {
  mixed model;
  keyed_adagrad adagrad{model, adagrad_settings};

  trainer(back_end& be, const eb::schema& described) : model(described) { eb::initialize(be, model); }
};

verdict same_tables(back_end& be, const trainer& got, const trainer& wanted) {
  for (const std::int64_t table : {0, 2}) {
    const verdict found = same(snapshot_of(be, got.model.dynamic_table(table), got.adagrad, table),
                               snapshot_of(be, wanted.model.dynamic_table(table), wanted.adagrad, table));
    if (!found) return found;
  }
  if (got.adagrad.step() != wanted.adagrad.step()) return {"another step"};
  if (!equal(download(be, got.adagrad.state(1)), download(be, wanted.adagrad.state(1)))) return {"other static state"};
  return equal(download(be, got.model.static_table(1)), download(be, wanted.model.static_table(1)));
}

TEST_CASE("dynamic tables in a collection train to the same bits as static ones", "[dynamic][sanitize]") {
  back_end be;
  trainer keyed(be, shop(eb::dynamic_options{}, eb::max_dynamic_keys));
  trainer fixed(be, shop(std::nullopt));
  random draw(1);
  for (int call = 0; call < 8; ++call) {
    const shop_batch batch = random_batch(draw, call < 4 ? call : samples);
    CHECK(equal(train(be, keyed.model, keyed.adagrad, batch, call % 2 == 0),
                train(be, fixed.model, fixed.adagrad, batch, call % 2 == 0)));
  }
  CHECK(keyed.model.dynamic_table("items").size() == vocabulary - 1);
  CHECK(keyed.model.dynamic_table("items").clock() == 8);

  const shop_batch batch = random_batch(draw, 9);
  const auto d_out = upload<f32_matrix>(draw.values(9, fixed.model.schema().total_width()));
  const auto got = eb::backward(be, keyed.model, batch.bags(), d_out);
  const auto wanted = eb::backward(be, fixed.model, batch.bags(), d_out);
  finish(be);
  for (std::size_t table = 0; table < got.size(); ++table) {
    CHECK(download(be, got[table].ids()) == download(be, wanted[table].ids()));
    CHECK(equal(download(be, got[table].values()), download(be, wanted[table].values())));
  }
}

TEST_CASE("a mixed collection refuses a call as a whole", "[dynamic]") {
  back_end be;
  trainer own(be, shop(eb::dynamic_options{}, 2));
  const auto attempt = [&](const keys& ids, const keys& offsets) {
    const shop_batch batch = {upload(ids), upload(offsets)};
    const eb::status outcome = outcome_of(be, [&] { train(be, own.model, own.adagrad, batch); });
    CHECK(own.model.dynamic_table(0).size() + own.model.dynamic_table(0).clock() + own.adagrad.step() == 0);
    return outcome;
  };
  CHECK(refused(attempt({-1, -1, -1, -1}, {0, 1, 2, 3, 4}), errc::bad_id, {"\"hour\"", "ids[1] is -1"}));
  CHECK(refused(attempt({1, 1, 1, 2, 3}, {0, 1, 2, 5, 5}), errc::too_large, {"table \"tags\"", "3 new keys"}));
  CHECK(refused(attempt({1, 1, 1, 1}, {0, 0, 0, 0, 4}), errc::bad_offsets, {"\"recent\"", "max_length"}));

  CHECK(refused(outcome_of(be, [&] { own.model.static_table("items"); }), errc::bad_argument, {"is dynamic"}));
  CHECK(refused(outcome_of(be, [&] { own.model.dynamic_table("hours"); }), errc::bad_argument, {"is static"}));
  CHECK(refused(outcome_of(be, [&] { eb::collection<eb::layout::f32, space>(own.model.schema()); }), errc::bad_argument,
                {"\"items\"", "mixed_collection"}));
  CHECK(refused(outcome_of(be, [] { shop(eb::dynamic_options{.calls_in_flight = 0}); }), errc::bad_argument,
                {"\"items\"", "calls_in_flight"}));
}

TEST_CASE("a frozen dynamic table takes no keys and no updates", "[dynamic]") {
  back_end be;
  const eb::schema open = shop(eb::dynamic_options{});
  std::vector<eb::table_spec> tables = open.tables();
  tables[2].frozen = true;
  trainer own(be, {tables, open.features()});
  means(be, own.model.dynamic_table(2), {1, 2, 3});
  const snapshot before = snapshot_of(be, own.model.dynamic_table(2));
  random draw(2);
  for (const bool through_slices : {false, true}) train(be, own.model, own.adagrad, random_batch(draw), through_slices);
  CHECK(same(snapshot_of(be, own.model.dynamic_table(2)), before));
  CHECK(own.model.dynamic_table(2).counters().misses > 3);
}

TEST_CASE("training resumes from a checkpoint to the bit, sightings included", "[dynamic][io]") {
  back_end be;
  const scratch_folder folder;
  const eb::schema described = shop(eb::dynamic_options{eb::when_full::evict_least_frequent, {}, 2, 256}, 12);
  trainer original(be, described);
  trainer resumed(be, described);
  random draw(3);
  for (int call = 0; call < 12; ++call) train(be, original.model, original.adagrad, random_batch(draw, 4));
  for (int call = 0; call < 5; ++call) train(be, resumed.model, resumed.adagrad, random_batch(draw, 4));
  eb::save_checkpoint(be, folder / "full", original.model, original.adagrad);
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), resumed.model, resumed.adagrad);
  for (int call = 0; call < 12; ++call) {
    REQUIRE(same_tables(be, resumed, original));
    const shop_batch batch = random_batch(draw, 4);
    for (trainer* each : {&original, &resumed}) train(be, each->model, each->adagrad, batch);
  }
}

TEST_CASE("a copy that applies each delta stays equal, through evictions and a reset optimizer", "[dynamic][io]") {
  back_end be;
  const scratch_folder folder;
  const eb::schema described = shop(eb::dynamic_options{eb::when_full::evict_least_recent}, 16);
  trainer original(be, described);
  trainer copy(be, described);
  eb::save_checkpoint(be, folder / "full", original.model, original.adagrad);
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), copy.model, copy.adagrad);
  random draw(4);
  for (int round = 0; round < 14; ++round) {
    CAPTURE(round);
    for (int call = 0; call < round % 4; ++call) train(be, original.model, original.adagrad, random_batch(draw, 2));
    if (round % 3 == 0) erase(be, original.model.dynamic_table(0), draw.ids(9, vocabulary));
    if (round % 5 == 3) original.adagrad.reset();
    const std::filesystem::path delta = folder / std::to_string(round);
    eb::save_delta(be, delta, original.model, original.adagrad);
    eb::apply_delta(be, eb::tensor_file(delta), copy.model, copy.adagrad);
    REQUIRE(same_tables(be, copy, original));
  }
  CHECK(original.model.dynamic_table(0).counters().evictions > 0);
}

TEST_CASE("a bulk call with a collection's optimizer asks for the table's number", "[dynamic]") {
  back_end be;
  // The number is 0 by default, and table 0 may be static, of another shape, or just another table.
  const eb::dynamic_options dynamic;
  const auto first = GENERATE_COPY(eb::table_spec{.name = "first", .rows = 9, .dim = 2},
                                   eb::table_spec{.name = "first", .rows = 9, .dim = 3, .dynamic = dynamic},
                                   eb::table_spec{.name = "first", .rows = 9, .dim = 2, .dynamic = dynamic});
  mixed model({first, {.name = "ads", .rows = 9, .dim = 2, .dynamic = eb::dynamic_options{.keep_evicted = true}}},
              {{"ad", "ads"}});
  keyed_adagrad adagrad(model, adagrad_settings);
  stacked_view& ads = model.dynamic_table("ads");
  means(be, ads, {7});
  const auto entries = eb::export_entries(be, ads, adagrad, model.schema().table_index("ads"));
  CHECK(entries.keys.size() == 1);
  const auto asks_for_number = [&](const auto& call) {
    return refused(outcome_of(be, call), first.dynamic && first.dim == 2 ? errc::bad_argument : errc::bad_shape,
                   {"pass the table's number"});
  };
  CHECK(asks_for_number([&] { (void)eb::export_entries(be, ads, adagrad); }));
  CHECK(asks_for_number([&] { (void)eb::take_evicted(be, ads, adagrad); }));
  CHECK(asks_for_number([&] { eb::assign_entries(be, ads, entries, adagrad); }));
  CHECK(asks_for_number([&] { eb::shrink_to_fit(be, ads, adagrad); }));
}

keys keys_in(const eb::tensor_file& file, const std::string& name) {
  const eb::tensor_info tensor = file.find(name).value();
  keys found;
  while (count(found) < tensor.extents[0])
    found.push_back(eb::detail::read_as<std::int64_t>(&tensor.bytes[8 * found.size()]));
  return found;
}

TEST_CASE("a delta holds only what changed, and applies only in its turn", "[dynamic][io]") {
  back_end be;
  const scratch_folder folder;
  stacked_view table(9, 2, start_values);
  keyed_adagrad adagrad(table, adagrad_settings);
  CHECK(refused(outcome_of(be, [&] { eb::save_delta(be, folder / "1", table); }), errc::bad_argument, {"had none"}));
  means(be, table, {1, 2, 3, 4, 5});
  eb::save_checkpoint(be, folder / "other", table);
  eb::save_checkpoint(be, folder / "0", table);
  means(be, table, {-6, 7});
  erase(be, table, {7, 3, 2});
  means(be, table, {2});
  means(be, std::as_const(table), {1});
  const auto five = upload<std::int64_t>({5});
  eb::renorm(be, table, eb::fixed_bags(five, 1), {.max_norm = 0.01});
  CHECK(refused(outcome_of(be, [&] { eb::save_delta(be, folder / "absent/1", table); }), errc::io));
  CHECK(refused(outcome_of(be, [&] { eb::save_delta(be, folder / "1", table, adagrad); }), errc::bad_argument,
                {"without the optimizer"}));
  eb::save_delta(be, folder / "1", table);
  eb::save_delta(be, folder / "2", table);
  const eb::tensor_file first(folder / "1");
  const eb::tensor_file second(folder / "2");
  CHECK(keys_in(first, "embedbag.keys.weight") == keys{-6, 2, 5});
  CHECK(keys_in(first, "embedbag.removed.weight") == keys{3});
  CHECK(keys_in(second, "embedbag.keys.weight").empty());

  stacked_view served(5, 2);
  const auto load = [&](const char* name) { eb::load_checkpoint(be, eb::tensor_file(folder / name), served); };
  const auto check = [&](std::string_view words, const std::function<void()>& call) {
    const snapshot before = snapshot_of(be, served);
    CHECK(refused(outcome_of(be, call), errc::bad_argument, {words}));
    CHECK(same(snapshot_of(be, served), before));
  };
  check("had none", [&] { eb::apply_delta(be, first, served); });
  check("use apply_delta", [&] { load("1"); });
  load("other");
  check("another chain", [&] { eb::apply_delta(be, first, served); });
  load("0");
  erase(be, served, {1});
  check("has changed", [&] { eb::apply_delta(be, first, served); });
  load("0");
  check("use load_checkpoint", [&] { eb::apply_delta(be, eb::tensor_file(folder / "0"), served); });
  check("in order", [&] { eb::apply_delta(be, second, served); });
  eb::apply_delta(be, first, served);
  check("in order", [&] { eb::apply_delta(be, first, served); });
  eb::apply_delta(be, second, served);
  CHECK(same(snapshot_of(be, served), snapshot_of(be, table)));
}

TEST_CASE("rows pass through a file in many blocks", "[dynamic][io]") {
  back_end be;
  const scratch_folder folder;
  stacked_view table(9, 100'000, start_values);
  stacked_view loaded(9, 100'000);
  means(be, table, {3, 4, 5});
  means(be, table, {1, 2});
  eb::save_checkpoint(be, folder / "full", table);
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), loaded);
  CHECK(same(snapshot_of(be, loaded), snapshot_of(be, table)));
}

TEST_CASE("training that resumes from a delta admits the keys that it would have without the stop", "[dynamic][io]") {
  back_end be;
  const scratch_folder folder;
  const eb::dynamic_options options = {.admit_after = 3, .admission_counters = 256};
  stacked_view going(1000, 2, start_values, options);
  const auto see = [&](stacked_view& table, std::uint32_t first, std::uint32_t last) {
    for (std::uint32_t seed = first; seed < last; ++seed) means(be, table, random(seed).ids(20, 100));
  };
  see(going, 0, 3);
  eb::save_checkpoint(be, folder / "full", going);
  see(going, 3, 8);
  eb::save_delta(be, folder / "delta", going);

  stacked_view resumed(1000, 2, start_values, options);
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), resumed);
  eb::apply_delta(be, eb::tensor_file(folder / "delta"), resumed);
  see(going, 8, 14);
  see(resumed, 8, 14);
  CHECK(going.size() > 10);
  CHECK(same(snapshot_of(be, resumed), snapshot_of(be, going)));
}

const std::filesystem::path full_fixture = EMBEDBAG_TEST_DIR "/fixtures/dynamic_version_1.safetensors";
const std::filesystem::path delta_fixture = EMBEDBAG_TEST_DIR "/fixtures/dynamic_delta_version_1.safetensors";

TEST_CASE("version 1 of a full and of a delta checkpoint stays readable", "[dynamic][io]") {
  back_end be;
  stacked_view table(4, 2, {}, {.admit_after = 2, .admission_counters = 16});
  keyed_adagrad adagrad(table, {});
  eb::load_checkpoint(be, eb::tensor_file(full_fixture), table, adagrad);
  CHECK(same(snapshot_of(be, table, adagrad),
             {{-9, 4, 1LL << 40}, {1, 1, 1}, {1, 1, 1}, {{1, 2}, {3, 4}, {5, 6}}, grid(3, 2, 9), 2}));
  CHECK(equal(download(be, table.default_row()), {{7, 8}}));
  stacked_view seen_before = eb::copy_to(be, table);
  means(be, seen_before, {77});
  CHECK(seen_before.size() == 4);

  eb::apply_delta(be, eb::tensor_file(delta_fixture), table, adagrad);
  CHECK(same(snapshot_of(be, table, adagrad),
             {{-9, 77, 1LL << 40}, {3, 3, 1}, {2, 1, 1}, {{-3, -2}, {-4, -4}, {5, 6}}, {{25, 25}, {25, 25}, {9, 9}}, 3},
             1e-6));
  CHECK(adagrad.step() == 1);
  CHECK(adagrad.learning_rate() == 5);
}

TEST_CASE("a checkpoint that does not fit, or is damaged, changes nothing", "[dynamic][io]") {
  back_end be;
  const scratch_folder folder;
  const auto load_into = [&](std::int64_t capacity, std::int64_t dim, const std::filesystem::path& path) {
    stacked_view table(capacity, dim, start_values);
    means(be, table, {1});
    const snapshot before = snapshot_of(be, table);
    const eb::status outcome = outcome_of(be, [&] { eb::load_checkpoint(be, eb::tensor_file(path), table); });
    CHECK(same(snapshot_of(be, table), before));
    return outcome;
  };
  const auto with_first = [&](const char* tensor, std::int64_t value) {
    std::string bytes = contents_of(full_fixture);
    const eb::tensor_file file(eb::array_view(reinterpret_cast<const unsigned char*>(bytes.data()), count(bytes)));
    std::memcpy(const_cast<std::byte*>(file.find(tensor)->bytes.data()), &value, sizeof(value));
    return folder.write("damaged", bytes);
  };
  CHECK(refused(load_into(2, 2, full_fixture), errc::too_large, {"3 keys", "capacity is 2"}));
  CHECK(refused(load_into(4, 3, full_fixture), errc::bad_shape, {"3 by 2"}));
  CHECK(refused(load_into(4, 2, with_first("embedbag.keys.weight", 4)), errc::bad_file, {"[1] is 4", "ascend"}));
  CHECK(refused(load_into(4, 2, with_first("embedbag.uses.weight", 0)), errc::bad_file, {"uses[0] is 0"}));
  CHECK(refused(load_into(4, 2, with_first("embedbag.last_used.weight", 3)), errc::bad_file, {"last_used[0] is 3"}));
  CHECK(refused(load_into(4, 2, EMBEDBAG_TEST_DIR "/fixtures/checkpoint_version_1.safetensors"), errc::bad_file,
                {"not the checkpoint of a dynamic table"}));
}

}  // namespace
}  // namespace test
