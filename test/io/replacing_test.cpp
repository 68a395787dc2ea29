// A delta must not replace a file that it builds on.
#include <embedbag/io.hpp>

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "support/catch.hpp"
#include "support/dynamic.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

using eb::layout::f32;
using mixed = eb::mixed_collection<f32>;

mixed new_model() {
  return {
      {{.name = "hours", .rows = 2, .dim = 1}, {.name = "ads", .rows = 9, .dim = 1, .dynamic = eb::dynamic_options{}}},
      {{"hour", "hours"}, {"ad", "ads"}}};
}

template <class Save>
void check_kept(const std::filesystem::path& path, std::string_view what, const Save& save) {
  const std::string before = contents_of(path);
  CHECK(refused(outcome_of([&] { save(path); }), eb::errc::bad_argument, {what, path.filename().string()}));
  CHECK(contents_of(path) == before);
}

}  // namespace

TEST_CASE("a saved delta replaces no file of its own chain, and keeps its changes") {
  back_end be;
  const scratch_folder folder;
  mixed model = new_model();
  const auto save = [&](const std::filesystem::path& path) { eb::save_delta(be, path, model); };
  const auto resume = [&] {
    model = new_model();
    eb::load_checkpoint(be, eb::tensor_file(folder / "full"), model);
    for (const char* name : {"one", "two"}) eb::apply_delta(be, eb::tensor_file(folder / name), model);
  };
  eb::save_checkpoint(be, folder / "full", model);
  save(folder / "one");
  save(folder / "two");
  if (GENERATE(false, true)) resume();

  means(be, model.dynamic_table(1), {7});
  check_kept(folder / "full", "the full checkpoint", save);
  check_kept(folder / "one", "the delta", save);
  check_kept(folder / "two", "the delta", save);
  std::filesystem::rename(folder / "full", folder / "moved");
  check_kept(folder / "moved", "the full checkpoint", save);
  std::filesystem::rename(folder / "moved", folder / "full");

  save(folder / "three");
  resume();
  eb::apply_delta(be, eb::tensor_file(folder / "three"), model);
  CHECK(snapshot_of(be, model.dynamic_table(1)).ids == keys{7});
}

TEST_CASE("a saved delta replaces any file that it does not need") {
  back_end be;
  const scratch_folder folder;
  stacked_view table(9, 1);
  eb::save_checkpoint(be, folder / "old full", table);
  eb::save_delta(be, folder / "old delta", table);
  eb::save_checkpoint(be, folder / "full", table);
  eb::save_delta(be, folder / "abandoned", table);
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), table);
  const eb::matrix<float> dense(1, 1);
  eb::save(folder / "plain", {{"w", dense}});
  std::ofstream(folder / "text") << "{not a model}";
  std::ofstream(folder / "empty").close();

  stacked_view resumed(9, 1);
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), resumed);
  for (const char* name : {"abandoned", "old full", "old delta", "plain", "text", "empty"}) {
    means(be, table, {table.size()});
    eb::save_delta(be, folder / name, table);
    eb::apply_delta(be, eb::tensor_file(folder / name), resumed);
  }
  CHECK(resumed.size() == 6);
}

TEST_CASE("a chain that an earlier release began is kept too") {
  back_end be;
  const scratch_folder folder;
  std::filesystem::copy_file(EMBEDBAG_TEST_DIR "/fixtures/dynamic_version_1.safetensors", folder / "full");
  std::filesystem::copy_file(EMBEDBAG_TEST_DIR "/fixtures/dynamic_delta_version_1.safetensors", folder / "one");
  stacked_view table(4, 2, {}, {.admit_after = 2, .admission_counters = 16});
  eb::load_checkpoint(be, eb::tensor_file(folder / "full"), table);
  eb::apply_delta(be, eb::tensor_file(folder / "one"), table);
  const auto save = [&](const std::filesystem::path& path) { eb::save_delta(be, path, table); };
  save(folder / "two");
  check_kept(folder / "full", "the full checkpoint", save);
  check_kept(folder / "one", "the delta", save);
}

TEST_CASE("a published delta does not replace the latest snapshot, and keeps its changes") {
  back_end be;
  const scratch_folder folder;
  mixed model = new_model();
  const auto publish = [&](const std::filesystem::path& path) { eb::publish_delta<f32>(be, path, model); };
  eb::publish_snapshot<f32>(be, folder / "first", model);
  eb::replica<f32> served(be, eb::tensor_file(folder / "first"));
  const auto follow = [&](const char* name) {
    publish(folder / name);
    eb::apply_delta(be, eb::tensor_file(folder / name), served);
  };
  means(be, model.dynamic_table(1), {7});
  check_kept(folder / "first", "the snapshot", publish);
  follow("delta");
  CHECK(contents_of(folder / "delta").find("embedbag.keys.ads") != std::string::npos);
  check_kept(folder / "first", "the snapshot", publish);

  eb::publish_snapshot<f32>(be, folder / "second", model);
  follow("delta");  // which has the second snapshot's version
  follow("first");
  check_kept(folder / "second", "the snapshot", publish);
  CHECK(served.version() == 3);
}

}  // namespace test
