// Checkpoints, on each back end.
#include "support/back_end.hpp"

#include <embedbag/io.hpp>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "io/files.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace {

namespace layout = eb::layout;
using eb::errc;
using test::download;
using test::equal;
using test::refused;
using test::upload;

using coarse_table = eb::table<layout::bf16, test::space>;
using adam = eb::optimizer::adam<test::space>;

/// Steps whose gradients depend only on their numbers, with a learning rate that falls at the third.
template <class Model>
void train(test::back_end& be, Model& model, adam& optimizer, int first_step, int last_step) {
  for (int step = first_step; step < last_step; ++step) {
    test::random random(static_cast<std::uint64_t>(step));
    const auto ids = upload(random.ids(12, 20));
    const auto d_out = upload<test::f32_matrix>(random.values(4, 5));
    if (step == 2) optimizer.set_learning_rate(0.01 / 3);
    eb::backward_update<eb::pooling::sum>(be, optimizer, model, eb::fixed_bags(ids, 3), d_out);
    test::finish(be);
  }
}

eb::schema clicks_schema() {
  return {{{.name = "users", .rows = 3, .dim = 2, .learning_rate = 0.25},
           {.name = "größe \"x\"", .rows = 2, .dim = 3, .frozen = true},
           {.name = "items", .rows = 4, .dim = 1}},
          {{.name = "user", .table = "users"},
           {.name = "size", .table = "größe \"x\"", .pooling = eb::pooling::none{}, .max_length = 2},
           {.name = "history", .table = "items", .pooling = eb::pooling::mean{}},
           {.name = "basket", .table = "items", .pooling = eb::pooling::max{}}}};
}

/// Counts up in eighths from `first`.
template <class Rows>
void fill(const Rows& rows, float first) {
  std::vector<float> values(static_cast<std::size_t>(rows.rows() * rows.stride()));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = first + static_cast<float>(i) / 8;
  eb::detail::copy_elements<test::space, eb::memory::host>(rows.data(), values.data(), test::count(values));
}

TEST_CASE("resuming from a checkpoint gives the same bits as not stopping") {
  test::back_end be;
  const test::scratch_folder folder;
  auto table = upload<coarse_table>(test::random(1).values(20, 5));
  adam optimizer(table, {.learning_rate = 0.1}, {.seed = 0xfedcba9876543210});
  train(be, table, optimizer, 0, 4);
  eb::save_checkpoint(be, folder / "step4", table, optimizer, {.metadata = {{"epoch", "1"}}});
  const test::grid at_save = download(be, table);
  train(be, table, optimizer, 4, 8);

  coarse_table resumed(20, 5);
  adam resumed_optimizer(resumed, {});
  const eb::tensor_file file(folder / "step4");
  eb::load_checkpoint(be, file, resumed, resumed_optimizer);
  CHECK(file.metadata().at("epoch") == "1");
  CHECK(equal(test::values_of(file.view<layout::bf16>("weight")), at_save));
  train(be, resumed, resumed_optimizer, 4, 8);
  CHECK(!equal(download(be, table), at_save));
  CHECK(equal(download(be, resumed), download(be, table)));
  CHECK(equal(download(be, resumed_optimizer.state()), download(be, optimizer.state())));
  CHECK(resumed_optimizer.step() == 8);
}

TEST_CASE("a layer, a table and a strided view share one format") {
  test::back_end be;
  const test::scratch_folder folder;
  eb::embedding_bag<test::back_end, eb::pooling::mean, layout::f32> layer(upload<test::f32_table>({{1, 2}, {3, 4}}));
  eb::optimizer::sgd<test::space> sgd(layer.table(), {});
  sgd.set_step(9);
  eb::save_checkpoint(be, folder / "layer", layer, sgd);
  const eb::tensor_file file(folder / "layer");
  CHECK(file.metadata().at("embedbag.pooling") == "mean");

  test::f32_table wide(2, 3);
  eb::load_checkpoint(be, file, eb::table_view<layout::f32, test::space>(wide.data() + 1, 2, 2, 3));
  CHECK(equal(download(be, wide), {{0, 1, 2}, {0, 3, 4}}));

  sgd.set_step(10);
  eb::save_checkpoint(be, folder / "view", eb::table_view<layout::f32, test::space>(wide.data(), 2, 2, 3), sgd);
  sgd.reset();
  eb::load_checkpoint(be, eb::tensor_file(folder / "view"), layer, sgd);
  CHECK(equal(download(be, layer.table()), {{0, 1}, {0, 3}}));
  CHECK(sgd.step() == 10);
}

TEST_CASE("a table larger than the host's buffer is saved whole") {
  test::back_end be;
  const test::scratch_folder folder;
  test::f32_table large(40'000, 60);
  fill(large.view(), 0);
  eb::save_checkpoint(be, folder / "large", large);
  const eb::tensor_file file(folder / "large");
  eb::backend::host cpu;
  CHECK((test::storage_of(file.view<layout::f32>("weight")) == test::storage_of(eb::copy_to(cpu, large))));
}

TEST_CASE("version 1 of a collection's checkpoint is what is written, and is read back") {
  const std::string version_1 = EMBEDBAG_TEST_DIR "/fixtures/checkpoint_version_1.safetensors";
  test::back_end be;
  const test::scratch_folder folder;
  eb::collection<layout::f32, test::space> model(clicks_schema());
  adam optimizer(model, {.learning_rate = 0.1}, {.seed = 7});
  for (std::int64_t table = 0; table < 3; ++table) {
    fill(model.table(table), static_cast<float>(table));
    fill(optimizer.state(table), static_cast<float>(10 + table));
  }
  optimizer.set_step(123);
  eb::save_checkpoint(be, folder / "model", model, optimizer);
  const eb::tensor_file written(folder / "model");

  const eb::tensor_file file(version_1);
  // Later releases have added checksums and settings.
  CHECK(std::ranges::includes(written.metadata(), file.metadata()));
  CHECK(std::ranges::all_of(file.tensors(), [&](const eb::tensor_info& old) {
    const eb::tensor_info now = written.find(old.name).value();
    return now.dtype == old.dtype && std::ranges::equal(now.shape(), old.shape()) &&
           std::ranges::equal(now.bytes, old.bytes);
  }));

  eb::collection<layout::f32, test::space> loaded(eb::read_schema(file));
  adam loaded_optimizer(loaded, {});
  eb::load_checkpoint(be, file, loaded, loaded_optimizer);
  CHECK((loaded.schema().features() == model.schema().features()));
  CHECK(loaded.schema().table(1).frozen);
  for (std::int64_t table = 0; table < 3; ++table) {
    CHECK(equal(download(be, loaded.table(table)), download(be, model.table(table))));
    CHECK((loaded_optimizer.table_learning_rate(table) == optimizer.table_learning_rate(table)));
  }
  CHECK(equal(download(be, loaded_optimizer.state(0)), download(be, optimizer.state(0))));
  CHECK(equal(download(be, loaded_optimizer.state(2)), download(be, optimizer.state(2))));
  CHECK(test::text(loaded_optimizer.step(), ' ', loaded_optimizer.seed(), ' ', loaded_optimizer.learning_rate()) ==
        "123 7 0.1");
}

TEST_CASE("a checkpoint that does not fit changes nothing") {
  test::back_end be;
  const test::scratch_folder folder;
  const auto saved = upload<test::f32_table>({{1, 2}, {3, 4}});
  adam saved_optimizer(saved, {.learning_rate = 0.5});
  saved_optimizer.set_step(5);
  eb::save_checkpoint(be, folder / "whole", saved, saved_optimizer);
  eb::save_checkpoint(be, folder / "weights", saved);
  const std::string whole = test::contents_of(folder / "whole");

  test::f32_table table(2, 2);
  adam optimizer(table, {});
  const auto loading = [&](const std::string& bytes, auto&... into) {
    return test::outcome_of(be, [&] {
      eb::load_checkpoint(be, eb::tensor_file(test::as_bytes(bytes), eb::open_options{.verify = false}), into...);
    });
  };
  const auto with = [&](const std::string& old_text, const std::string& new_text) {
    return std::string(whole).replace(whole.find(old_text), old_text.size(), new_text);
  };
  const auto loading_both = [&](const std::string& bytes) { return loading(bytes, table, optimizer); };
  CHECK(refused(loading_both(test::contents_of(folder / "weights")), errc::bad_file, {"no optimizer state"}));
  CHECK(refused(loading_both(with("\"adam\"", "\"ftrl\"")), errc::bad_argument, {"ftrl, not of adam"}));
  CHECK(refused(loading_both(with(R"(checkpoint":"1)", R"(checkpoint":"2)")), errc::bad_file, {"version 2"}));
  CHECK(refused(loading_both(with(R"(step":"5)", R"(step":"x)")), errc::bad_file, {"embedbag.step", "\"x\""}));
  CHECK(refused(loading_both(with("\"embedbag.state.weight", "\"embedbag.state.waight")), errc::bad_argument,
                {"embedbag.state.weight"}));
  CHECK(refused(loading_both(with("[2,4]", "[4,2]")), errc::bad_shape, {"4 by 2", "2 by 4"}));
  CHECK(refused(loading_both(with(test::bytes_of<double>({0.5}), test::bytes_of<double>({-1}))), errc::bad_argument,
                {"learning_rate is -1"}));

  test::f32_table longer(3, 2);
  coarse_table coarse(2, 2);
  CHECK(refused(loading(whole, longer), errc::bad_shape, {"\"weight\" is 2 by 2", "3 by 2"}));
  CHECK(refused(loading(whole, coarse), errc::bad_argument, {"stored as f32", "bf16"}));
  CHECK(refused(loading(whole, longer, optimizer), errc::bad_shape, {"the optimizer was made for"}));
  CHECK(refused(test::outcome_of(be, [&] { eb::save_checkpoint(be, folder / "t.npy", table); }), errc::bad_argument,
                {".safetensors"}));

  CHECK(equal(download(be, table), test::grid(2, 2)));
  CHECK(optimizer.step() == 0);
  CHECK(optimizer.learning_rate() == 0.001);
}

}  // namespace
