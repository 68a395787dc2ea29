// Momentum, the rules that go by a row's norms, and collections whose tables have different rules.
#include "support/back_end.hpp"

#include <embedbag/io.hpp>

#include <cstdint>
#include <string>
#include <vector>

#include "support/each_back_end.hpp"
#include "support/golden.hpp"
#include "support/scratch_folder.hpp"

namespace test {
namespace {

using eb::errc;
using namespace eb::optimizer;  // NOLINT(google-build-using-namespace)

// The settings of golden/make_row_rules.py.
const momentum_rule with_momentum = {.learning_rate = 0.125, .momentum = 0.75};
const momentum_rule with_nesterov = {.learning_rate = 0.125, .momentum = 0.75, .nesterov = true};
const partial_rowwise_adam_rule with_partial_adam = {0.125, 0.8, 0.9, 0.01, 0.25};
const lamb_rule with_lamb = {0.125, 0.8, 0.9, 0.01, 0.25};
const lars_rule with_lars = {.learning_rate = 0.125, .momentum = 0.75, .eta = 0.5, .weight_decay = 0.25};

using rules = by_table<momentum_rule, partial_rowwise_adam_rule, lamb_rule, lars_rule, ftrl_rule>;
using model_type = eb::mixed_collection<eb::layout::f32, space>;

template <class Rule>
grid golden_steps(back_end& be, const golden& file, const Rule& rule) {
  auto table = upload<f32_table>(file["table"]);
  basic optimizer(table, rule);
  for (int step = 0; step < golden::steps; ++step) {
    const auto ids = upload(file.integers("step_ids", step));
    const auto d_out = upload<f32_matrix>(file["step_gradients"].part(step * ids.size(), ids.size()));
    optimizer.set_learning_rate(golden::rate_at(step));
    eb::backward_update<eb::pooling::sum>(be, optimizer, table, eb::fixed_bags(ids, 1), d_out,
                                          {.refuse_non_finite = step % 3 == 0});
    finish(be);
  }
  return download(be, table);
}

/// Each table is read by a feature of its name.
eb::schema schema_of(const std::vector<eb::table_spec>& tables) {
  std::vector<eb::feature_spec> features;
  features.reserve(tables.size());
  for (const eb::table_spec& table : tables) features.push_back({table.name, table.name});
  return {tables, features};
}

/// Every feature has the same ids, and the same gradient.
template <class Optimizer>
void step_all(back_end& be, Optimizer& optimizer, model_type& model, const std::vector<std::int64_t>& ids,
              const grid& gradient) {
  const auto uploaded = upload(ids);
  const auto d_out = upload<f32_matrix>(gradient);
  const auto features = static_cast<std::size_t>(model.schema().feature_count());
  const std::vector<eb::bags<space>> batch(features, eb::fixed_bags(uploaded, 1));
  std::vector<eb::matrix_view<const float, space>> d_outs(features, d_out.view());
  f32_matrix out(count(ids), model.schema().total_width());
  eb::lookup_or_insert(be, model, batch, out);
  eb::backward_update(be, optimizer, model, batch, d_outs);
  finish(be);
}

eb::schema small_schema() {
  return schema_of(
      {{"users", 2, 2, eb::uniform{1, 1}},
       {"items", 2, 2, eb::uniform{1, 1}},
       {.name = "keys", .rows = 8, .dim = 2, .initializer = eb::uniform{1, 1}, .dynamic = eb::dynamic_options{}}});
}

rules small_rules() { return {with_momentum, {{"items", with_lamb}, {"keys", with_partial_adam}}}; }

}  // namespace

TEST_CASE("momentum, partial row-wise Adam, LAMB and LARS agree with their references over 20 steps",
          "[kernels][sanitize]") {
  const golden file("row_rules");
  const auto check = [&](back_end& be) {
    CHECK(near(golden_steps(be, file, with_momentum), file["momentum"], 3e-6));
    CHECK(near(golden_steps(be, file, with_nesterov), file["nesterov"], 3e-6));
    CHECK(near(golden_steps(be, file, with_partial_adam), file["partial_rowwise_adam"], 3e-6));
    CHECK(near(golden_steps(be, file, with_lamb), file["lamb"], 3e-6));
    CHECK(near(golden_steps(be, file, with_lars), file["lars"], 3e-6));
  };
#ifdef EMBEDBAG_TEST_CUDA
  on_cuda_if_built(check);
#else
  on_each_back_end(check);
#endif
}

TEST_CASE("each table of a collection follows its own rule") {
  const golden file("row_rules");
  const std::vector<std::string> names = {"momentum", "nesterov", "partial_rowwise_adam", "lamb", "lars"};
  std::vector<eb::table_spec> tables;
  tables.reserve(names.size());
  for (const std::string& name : names) tables.push_back({name, file["table"].rows, file["table"].cols});
  back_end be;
  model_type model(schema_of(tables));
  const auto start = upload<f32_table>(file["table"]);
  for (const std::string& name : names) eb::convert(be, start, model.static_table(name));
  const rules chosen = {with_momentum,
                        {{"lars", with_lars},
                         {"lamb", with_lamb},
                         {"nesterov", with_nesterov},
                         {"partial_rowwise_adam", with_partial_adam}}};
  basic optimizer(model, chosen);
  CHECK(decltype(optimizer)::state_size(model, chosen) == 6 * (6 * 19 + 1));
  CHECK((!optimizer.table_learning_rate(0) && optimizer.table_learning_rate(1) == 0.125));

  for (int step = 0; step < golden::steps; ++step) {
    optimizer.set_learning_rate(golden::rate_at(step));
    for (std::int64_t table = 1; table < count(names); ++table)
      optimizer.set_table_learning_rate(table, golden::rate_at(step));
    step_all(be, optimizer, model, file.integers("step_ids", step),
             file["step_gradients"].part(step * std::int64_t{4}, 4));
  }
  for (const std::string& name : names) CHECK(near(download(be, model.static_table(name)), file[name], 3e-6));
}

TEST_CASE("a row of zeros learns under LAMB and LARS, and a zero gradient moves nothing") {
  back_end be;
  model_type model(schema_of({{"lamb", 2, 2}, {"lars", 2, 2}}));
  eb::convert(be, upload<f32_table>({{0, 0}, {3, 4}}), model.static_table(0));
  eb::convert(be, upload<f32_table>({{0, 0}, {3, 4}}), model.static_table(1));
  basic optimizer(model, rules{lamb_rule{.learning_rate = 0.5}, {{"lars", lars_rule{.learning_rate = 0.5}}}});
  step_all(be, optimizer, model, {0, 1}, {{2, -6}, {0, 0}});
  CHECK(near(download(be, model.static_table(0)), {{-0.5, 0.5}, {3, 4}}));
  CHECK(near(download(be, model.static_table(1)), {{-1, 3}, {3, 4}}));
}

TEST_CASE("a table's hyperparameters can change between steps, but not its kind of rule") {
  back_end be;
  model_type model(schema_of({{"items", 1, 1}}));
  basic optimizer(model, rules{momentum_rule{1, 0.5}});
  step_all(be, optimizer, model, {0}, {{8}});
  optimizer.set_rule(0, momentum_rule{2, 0.25});
  CHECK(refused(outcome_of([&] { optimizer.set_rule(0, with_lars); }), errc::bad_argument, {"another kind"}));
  CHECK(refused(outcome_of([&] { optimizer.set_rule(0, momentum_rule{3, 1}); }), errc::bad_argument, {"momentum"}));
  step_all(be, optimizer, model, {0}, {{1}});
  CHECK(equal(download(be, model.static_table(0)), {{-8 - 2 * (0.25 * 8 + 1)}}));
}

TEST_CASE("a rule that no table could follow is refused") {
  const model_type model(
      schema_of({{"items", 1, 1}, {.name = "fixed", .frozen = true}, {.name = "slow", .learning_rate = 0.5}}));
  const auto made = [&](const rules& chosen) { return outcome_of([&] { basic(model, chosen).reset(); }); };
  CHECK(refused(made({with_lars, {{"item", with_lamb}}}), errc::bad_argument, {"no table \"item\""}));
  CHECK(refused(made({with_lars, {{"items", with_lamb}, {"items", with_lars}}}), errc::bad_argument, {"more than"}));
  CHECK(refused(made({with_lars, {{"fixed", with_lamb}}}), errc::bad_argument, {"frozen"}));
  CHECK(refused(made({with_lars, {{"slow", with_lamb}}}), errc::bad_argument, {"0.5 in the schema"}));
  CHECK(refused(made({with_lars, {{"items", lamb_rule{.beta2 = 1}}}}), errc::bad_argument, {"beta2"}));

  basic optimizer(model, rules{with_lars, {{"items", ftrl_rule{}}}});
  optimizer.set_learning_rate(0);
  CHECK(refused(outcome_of([&] { optimizer.set_table_learning_rate(0, {}); }), errc::bad_argument, {"above 0"}));
  optimizer.set_learning_rate(1);
  optimizer.set_table_learning_rate(0, {});
  CHECK(refused(outcome_of([&] { optimizer.set_learning_rate(0); }), errc::bad_argument, {"above 0"}));
}

TEST_CASE("a checkpoint keeps each table's rule, and resumes only under those") {
  back_end be;
  const scratch_folder folder;
  model_type model(small_schema());
  eb::initialize(be, model);
  basic optimizer(model, small_rules());
  step_all(be, optimizer, model, {1}, {{1, -2}});
  eb::save_checkpoint(be, folder / "model", model, optimizer);
  step_all(be, optimizer, model, {1}, {{-4, 3}});

  const std::filesystem::path fixture = EMBEDBAG_TEST_DIR "/fixtures/rules_by_table_version_1.safetensors";
  for (const std::filesystem::path& path : {folder / "model", fixture}) {
    model_type resumed(small_schema());
    rules swapped = small_rules();
    swapped.rule = with_lars;
    basic other(resumed, swapped);
    CHECK(refused(outcome_of(be, [&] { eb::load_checkpoint(be, eb::tensor_file(path), resumed, other); }),
                  errc::bad_argument, {"state of momentum, not of lars", "users"}));

    basic same(resumed, small_rules());
    eb::load_checkpoint(be, eb::tensor_file(path), resumed, same);
    step_all(be, same, resumed, {1}, {{-4, 3}});
    for (const char* name : {"users", "items"})
      CHECK(near(download(be, resumed.static_table(name)), download(be, model.static_table(name))));
    CHECK(near(download(be, eb::export_entries(be, resumed.dynamic_table("keys")).rows),
               download(be, eb::export_entries(be, model.dynamic_table("keys")).rows)));
  }
}

}  // namespace test
