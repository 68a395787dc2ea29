// Requests through the C interface give the bits of the same requests in C++.
#include "calls.hpp"

namespace test::c {
namespace {

namespace layout = eb::layout;

TEMPLATE_TEST_CASE("a table is served in the layout that its file has", "", f32, layout::f16, layout::bf16, layout::fp8,
                   q8, layout::q4, layout::q2, layout::nbit8, layout::nbit4, layout::nbit2) {
  const scratch_folder folder;
  const auto& items = random_table<TestType>(50, 20);
  eb::save(folder / "file", {{"items", items}});
  const caller call;
  const model served = call.open(folder / "file");
  const embedbag_table_info info = call.table(served, "items");
  CHECK(info.layout == std::string(TestType::name()));
  CHECK((info.rows == 50 && info.dim == 20 && info.is_dynamic == 0));

  const id_list ids = {4, 49, 0, 4, 17, 30};
  for (embedbag_pooling number = 0;
       const char* name : {"sum", "mean", "mean_by_count", "sqrtn", "max", "min", "none"}) {
    for (const std::int64_t length : {6, 2}) {
      const std::int64_t rows = number == EMBEDBAG_UNPOOLED ? 6 : 6 / length;
      CHECK(call.lookup(served, "items", fixed(ids, length), rows, number) ==
            expected(items, eb::fixed_bags(ids, length), rows, 20, eb::pooling::any::named(name)));
    }
    ++number;
  }

  const floats queries = call.lookup(served, "items", fixed(ids, 3), 2);
  const eb::matrix_view<const float> query_rows(queries.data(), 2, 20);
  const embedbag_batch batch = fixed(ids, 3);
  eb::backend::host cpu;
  floats scores = room(6);
  floats wanted = room(6);
  call.ok(embedbag_lookup_dot_table(call, served.get(), 0, &batch, queries.data(), 40, nullptr, scores.data(), 6));
  eb::lookup_dot(cpu, items, eb::fixed_bags(ids, 3), query_rows, wanted);
  CHECK(scores == wanted);

  id_list best(6);
  id_list wanted_best(6);
  call.ok(embedbag_top_k(call, served.get(), 0, queries.data(), 40, 3, nullptr, best.data(), 6, scores.data(), 6));
  eb::top_k(cpu, query_rows, items, wanted_best, eb::matrix_view<float>(wanted.data(), 2, 3));
  CHECK(best == wanted_best);
  CHECK(scores == wanted);

  eb::save(folder / "wide", {{"items", random_table<f32>(50, 20)}});
  embedbag_open_options converting = {};
  converting.convert_to = TestType::name();
  CHECK(call.lookup(call.open(folder / "wide", converting), "items", fixed(ids, 3), 2) == queries);
}

TEST_CASE("every form of a batch is read as in C++") {
  const scratch_folder folder;
  const auto& items = random_table<f32>(10, 5);
  eb::save(folder / "file", {{"items", items}});
  const caller call;
  const model served = call.open(folder / "file");
  const id_list ids = {1, 9, 0, 77, 3};
  const std::vector<std::int32_t> ids32(ids.begin(), ids.end());
  const id_list offsets = GENERATE(id_list{0, 5}, id_list{0, 2, 2, 5});
  const std::vector<std::int32_t> offsets32(offsets.begin(), offsets.end());
  const floats weights = {1, 2, 3, 4, 5};
  const std::int64_t bags = std::ssize(offsets) - 1;

  embedbag_batch batch = jagged(ids, offsets);
  floats out = room(bags * 5);
  CHECK(call.refused(embedbag_lookup_table(call, served.get(), 0, EMBEDBAG_SUM, &batch, out.data(), bags * 5),
                     EMBEDBAG_BAD_ID, "table \"items\": ids[3] is 77"));
  CHECK(embedbag_error_position(call) == 3);

  eb::bag_options<> options = {.on_bad_id = eb::bad_id::skip};
  batch.skip_bad_ids = 1;
  const auto check = [&] {
    CHECK(call.lookup(served, "items", batch, bags, EMBEDBAG_MEAN) ==
          expected(items, eb::bags(ids, offsets, options), bags, 5, eb::pooling::mean{}));
  };
  check();
  CHECK(embedbag_skipped_bad_ids(call) == 1);
  batch.has_padding = 1;
  options.padding_id = 0;
  check();
  options.padding_id = batch.padding_id = 9;
  check();
  batch.weights = weights.data();
  batch.weight_count = 5;
  options.weights = weights;
  check();
  batch.ids = nullptr;
  batch.ids32 = ids32.data();
  check();
  batch.offsets = nullptr;
  batch.offsets32 = offsets32.data();
  check();
  batch.offsets_are_starts = 1;
  --batch.offset_count;
  check();

  const embedbag_batch empty = {};
  call.ok(embedbag_lookup_table(call, served.get(), 0, EMBEDBAG_SUM, &empty, nullptr, 0));
}

TEMPLATE_TEST_CASE("the features of one file may read tables of different layouts", "", q8, layout::q2) {
  const scratch_folder folder;
  eb::save(folder / "file", {{"a", random_table<f32>(30, 16)}, {"b", random_table<TestType>(30, 9)}});
  const embedbag_feature features[] = {{"first", "b", 0, EMBEDBAG_MEAN, 0, 0, {}},
                                       {"second", "b", 0, EMBEDBAG_MAX, 1, 8, {}},
                                       {"third", "a", 0, EMBEDBAG_SUM, 1, 8, {}},
                                       {"fourth", "b", 0, EMBEDBAG_SUM, 1, 21, {}}};
  embedbag_open_options options = {};
  options.features = features;
  options.feature_count = 4;
  const caller call(3);
  const model served = call.open(folder / "file", options);
  const eb::tensor_file file(folder / "file");
  const auto in_cpp =
      eb::view_collection<layout::one_of<f32, TestType>>(file, {{"first", "b", eb::pooling::mean{}},
                                                                {"second", "b", eb::pooling::max{}, {}, 8},
                                                                {"third", "a", {}, {}, 8},
                                                                {"fourth", "b", {}, {}, 21}});

  const std::int64_t samples = GENERATE(1, 3000);
  id_list ids;
  id_list offsets = {0};
  for (std::int64_t bag = 0; bag < 4 * samples; ++bag) {
    for (std::int64_t id = 0; id <= bag % 3; ++id) ids.push_back((7 * bag + id) % 30);
    offsets.push_back(std::ssize(ids));
  }
  const embedbag_batch batch = jagged(ids, offsets);
  const floats out = call.lookup(served, batch, samples);
  CHECK(out == expected(in_cpp, eb::bags(ids, offsets), samples, 43));

  floats scores = room(batch.id_count);
  floats wanted = room(batch.id_count);
  call.ok(embedbag_lookup_dot(call, served.get(), &batch, out.data(), samples * 43, nullptr, scores.data(),
                              batch.id_count));
  eb::backend::host cpu;
  eb::lookup_dot(cpu, in_cpp, eb::bags(ids, offsets), eb::matrix_view<const float>(out.data(), samples, 43), wanted);
  CHECK(scores == wanted);

  CHECK(call.lookup(served, "a", batch, 4 * samples) ==
        expected(in_cpp.table("a"), eb::bags(ids, offsets), 4 * samples, 16, eb::pooling::sum{}));

  ids.back() = 30;
  floats unused = out;
  CHECK(call.refused(embedbag_lookup(call, served.get(), &batch, unused.data(), samples * 43), EMBEDBAG_BAD_ID,
                     "\"fourth\""));
}

TEST_CASE("top_k leaves out excluded ids, and keeps to its candidates even if there are none") {
  const scratch_folder folder;
  const floats values = {1, 2, 3, 4, 5};
  eb::save(folder / "file.npy", eb::table_view<const f32>(values.data(), 5, 1));
  const caller call;
  const model served = call.open(folder / "file.npy");
  embedbag_top_k_options options = {};
  const auto best = [&] {
    id_list ids(2);
    floats scores = room(2);
    call.ok(embedbag_top_k(call, served.get(), 0, values.data(), 1, 2, &options, ids.data(), 2, scores.data(), 2));
    return ids;
  };
  CHECK(best() == id_list{4, 3});
  const id_list seen = {4};
  const embedbag_batch exclude = fixed(seen, 1);
  options.exclude = &exclude;
  CHECK(best() == id_list{3, 2});
  options.has_candidates = 1;
  CHECK(best() == id_list{-1, -1});
  const id_list candidates = {0, 4, 1};
  options = {&exclude, candidates.data(), 3, 0, 0, {}};
  CHECK(best() == id_list{1, 0});
}

}  // namespace
}  // namespace test::c
