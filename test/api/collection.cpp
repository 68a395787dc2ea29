// Many tables in one call. Builds with: c++ -std=c++20 -Iinclude collection.cpp
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <array>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "expect.hpp"

namespace eb = embedbag;

namespace {

using model_type = eb::collection<eb::layout::f32>;

static_assert(eb::collection_like<model_type> && eb::collection_matrices<std::vector<eb::matrix<float>>>);
static_assert(eb::jagged_batch<eb::jagged_lengths<>> && eb::collection_batch<std::vector<eb::bags<>>>);
static_assert(eb::slices_per_table<std::vector<eb::indexed_slices<float>>>);

model_type numbered_model() {
  model_type model({{.name = "items", .rows = 5, .dim = 2},
                    {.name = "shops", .rows = 3, .dim = 2, .initializer = eb::uniform{1, 1}, .learning_rate = 2}},
                   {{.name = "history", .table = "items", .pooling = eb::pooling::mean{}},
                    {.name = "shop", .table = "shops", .pooling = eb::pooling::any::named("sum")},
                    {.name = "last", .table = "items", .pooling = eb::pooling::none{}, .max_length = 2}});
  eb::backend::host cpu;
  eb::initialize(cpu, model);
  auto items = model.table("items");
  number_rows(items);
  return model;
}

// One sample: history {1, 3}, shop {2}, last {3}.
constexpr std::array<std::int64_t, 4> ids{1, 3, 2, 3};
constexpr std::array<std::int32_t, 4> offsets{0, 2, 3, 4};
constexpr std::array<std::int32_t, 3> lengths{2, 1, 1};

void one_wide_matrix() {
  eb::backend::host cpu;
  const model_type model = numbered_model();
  const eb::schema& schema = model.schema();
  EXPECT(schema.first_column(schema.feature_index("last")) == 4 && schema.width(2) == 4 && schema.table_of(1) == 1);

  eb::matrix<float> out(1, schema.total_width());
  eb::lookup(cpu, model, eb::bags(ids, offsets), out);
  EXPECT(close_to(out.row(0), {2, 20, 1, 1, 3, 30, 0, 0}));

  eb::collection<eb::layout::q8> small(schema);
  eb::convert(cpu, eb::copy_to(cpu, model), small);
  using mixed = eb::layout::one_of<eb::layout::f32, eb::layout::q8>;
  const eb::collection_view<const mixed> served(schema, {model.table("items"), small.table("shops")});
  EXPECT(eb::try_lookup(cpu, served, eb::jagged_lengths(ids, lengths), out).ok());
  EXPECT(close_to(out.row(0), {2, 20, 1, 1, 3, 30, 0, 0}));
}

void a_part_for_each_feature() {
  eb::backend::host cpu;
  const model_type model = numbered_model();
  const std::array<std::int32_t, 2> pair{1, 2};
  const std::array batches{eb::fixed_bags(pair, 2), eb::fixed_bags(pair, 1), eb::fixed_bags(pair, 2)};
  std::array outs{eb::matrix<float>(1, 2), eb::matrix<float>(2, 2), eb::matrix<float>(2, 2)};
  eb::lookup(cpu, model, batches, outs);
  EXPECT(close_to(outs[0].row(0), {1.5, 15}) && close_to(outs[2].row(1), {2, 20}));

  for (auto& d_out : outs) fill_with_ones(d_out);
  std::vector<std::vector<float>> d_weights(3, std::vector<float>(2));
  eb::weight_gradient(cpu, model, batches, outs, d_weights,
                      eb::weight_gradient_options{.feature_requires_grad = {false, true, true}});
  EXPECT(close_to(d_weights[0], {0, 0}) && close_to(d_weights[2], {11, 22}));
}

void training() {
  eb::backend::host cpu;
  model_type model = numbered_model();
  const eb::bags batch(ids, offsets);
  eb::matrix<float> d_out(1, 8);
  fill_with_ones(d_out);

  model_type dense(model.schema());
  eb::backward(cpu, model, batch, d_out, dense);
  EXPECT(close_to(dense.table("items").row(3), {1.5, 1.5}));

  const std::vector<eb::indexed_slices<float>> grads = eb::backward(cpu, model, batch, d_out);
  EXPECT(close_to(grads[0].ids(), {1, 3}) && close_to(grads[1].ids(), {2}));
  eb::optimizer::sgd sgd(model, {.learning_rate = 1});
  eb::update(cpu, sgd, model, grads);

  eb::sorted_batch sorted;
  eb::sort_batch(cpu, model, batch, sorted);
  eb::backward_update(cpu, sgd, model, batch, d_out, {.sorted = &sorted});
  EXPECT(close_to(model.table(0).row(3), {0, 27}) && close_to(model.table(1).row(2), {-3, -3}) && sgd.step() == 2);

  eb::renorm(cpu, model, batch, eb::renorm_options{.max_norm = 9});
  EXPECT(close_to(model.table(0).row(3), {0, 9}));
}

void arrays_of_fbgemm() {
  eb::backend::host cpu;
  const std::vector<float> weights{0, 1, 2, 3, 4, 5, 6};  // 2 rows of 2, then 3 rows of 1
  const std::array<std::int64_t, 3> weights_offsets{0, 4, 0};
  const std::array<std::int32_t, 4> d_offsets{0, 2, 3, 5};
  const std::array<std::int64_t, 4> hash_size_cumsum{0, 2, 0, 5};
  const auto model = eb::collection_from_fbgemm(weights, weights_offsets, d_offsets, hash_size_cumsum, 0);

  const std::array<std::int64_t, 3> one_each{1, 2, 0};
  eb::matrix<float> out(1, 5);
  eb::lookup(cpu, model, eb::fixed_bags(one_each, 1), out);
  EXPECT(model.table_count() == 2 && close_to(out.row(0), {2, 3, 6, 0, 1}));
}

void frozen_table() {
  eb::backend::host cpu;
  const eb::table_spec words{.name = "words", .rows = 4, .dim = 2, .frozen = true};
  const eb::feature_spec text{.name = "text", .table = "words"};
  const model_type model(eb::schema({words}, {text}));
  const eb::schema& schema = model.schema();
  EXPECT(schema.table(schema.table_index("words")) == words && schema.feature(0) == text);
  EXPECT(schema.tables().size() == 1 && schema.table_count() == 1 && schema.feature_count() == 1);

  const eb::jagged_lengths batch(ids, lengths, {.padding_id = 1});
  std::vector<eb::indexed_slices<float>> grads(1);
  eb::backward(cpu, model, batch, eb::matrix<float>(batch.size(), 2), grads);
  EXPECT(batch.id_count() == 4 && grads[0].size() == 0);
}

void files() {
  eb::backend::host cpu;
  const model_type model = numbered_model();
  const auto path = std::filesystem::temp_directory_path() / "collection.safetensors";
  eb::save_checkpoint(cpu, path, model);
  const eb::tensor_file file(path);
  model_type loaded(eb::read_schema(file));
  eb::load_checkpoint(cpu, file, loaded);
  EXPECT(loaded.schema().features() == model.schema().features() && close_to(loaded.table(0).row(4), {4, 40}));

  const auto served = eb::view_collection<eb::layout::f32>(file);
  const auto part = eb::view_collection<eb::layout::f32>(file, {{.name = "shop", .table = "shops"}});
  EXPECT(served.schema() == loaded.schema() && part.table("shops").data() == served.table(1).data());
}

}  // namespace

int main() {
  one_wide_matrix();
  a_part_for_each_feature();
  training();
  arrays_of_fbgemm();
  frozen_table();
  files();
}
