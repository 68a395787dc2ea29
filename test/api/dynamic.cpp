// Tables under raw 64-bit keys. Builds with: c++ -std=c++20 -Iinclude dynamic.cpp
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <array>
#include <cstdint>
#include <filesystem>
#include <vector>

#include "expect.hpp"

namespace eb = embedbag;

namespace {

using table_type = eb::dynamic_table<eb::layout::f32>;
using keys = std::vector<std::int64_t>;

static_assert(eb::model_like<eb::mixed_collection<eb::layout::f32>::dynamic_type>);

void one_table() {
  eb::backend::host cpu;
  table_type table(3, 2, eb::uniform{1, 1},
                   {.on_full = eb::when_full::evict_least_recent,
                    .on_miss = eb::missing_key::default_row,
                    .admit_after = 1,
                    .admission_counters = 1024,
                    .calls_in_flight = 1});
  table.reserve(cpu, 2);
  table.default_row().row(0)[1] = 9;
  const keys ids{-7, 1LL << 40, -7, 5};
  const auto batch = eb::fixed_bags(ids, 2);
  eb::matrix<float> out(2, 2);
  eb::lookup<eb::pooling::mean>(cpu, table, batch, out);
  EXPECT(table.size() == 0 && close_to(out.row(0), {0, 9}));
  eb::lookup_or_insert<eb::pooling::sum>(cpu, table, batch, out);
  EXPECT(table.size() == 3 && table.capacity() == 3 && table.dim() == 2 && close_to(out.row(0), {2, 2}));
  EXPECT(table.clock() == 1 && table.index_bytes() > 0 && table.options().admit_after == 1);
  EXPECT(table.initializer() == eb::uniform{1, 1} && table.capacity() < eb::max_dynamic_keys);
  EXPECT(table.counters() ==
         eb::dynamic_counters{.inserts = 3, .misses = 8, .evictions = 0, .refusals = 0, .deferrals = 0});

  std::vector<float> d_weights(4);
  eb::weight_gradient<eb::pooling::sum>(cpu, table, batch, out, d_weights);
  EXPECT(close_to(d_weights, {4, 4, 4, 4}));
  const eb::indexed_slices<float> grad = eb::backward<eb::pooling::sum>(cpu, table, batch, out);
  EXPECT(grad.dense_rows() == eb::any_key && close_to(grad.ids(), {-7, 5, 0x1p40}));
  eb::optimizer::sgd sgd(table, {.learning_rate = 1});
  eb::update(cpu, sgd, table, grad);
  eb::sorted_batch sorted;
  eb::sort_batch(cpu, table, batch, sorted);
  eb::backward_update<eb::pooling::sum>(cpu, sgd, table, batch, out, {.sorted = &sorted});
  eb::renorm(cpu, table, batch, {.max_norm = 10, .norm_type = 1});

  const keys asked{-7, 6};
  std::array<std::uint8_t, 2> found{};
  eb::find_rows(cpu, eb::copy_to(cpu, table), asked, out, found);
  EXPECT(close_to(found, {1, 0}) && close_to(out.row(0), {-5, -5}) && close_to(out.row(1), {0, 9}));
}

void in_bulk() {
  eb::backend::host cpu;
  table_type table(100, 2);
  eb::optimizer::adagrad adagrad(table, {.initial_accumulator = 4});
  const keys ids{30, 10, 20};
  eb::matrix<float> values(3, 2);
  number_rows(values);
  eb::assign_rows(cpu, table, ids, values);
  EXPECT(eb::erase_keys(cpu, table, keys{10, 11}) == 1);

  const eb::dynamic_entries<eb::layout::f32> entries = eb::copy_to(cpu, eb::export_entries(cpu, table, adagrad));
  EXPECT(close_to(entries.keys.elements(), {20, 30}) && close_to(entries.rows.row(0), {2, 20}) && entries.clock == 1);
  EXPECT(close_to(entries.last_used.elements(), {1, 1}) && close_to(entries.uses.elements(), {1, 1}));
  EXPECT(close_to(entries.state.row(1), {4, 4}));

  table_type other(100, 2);
  eb::optimizer::adagrad other_adagrad(other, {});
  eb::assign_entries(cpu, other, eb::export_entries(cpu, table));
  eb::assign_entries(cpu, other, entries, other_adagrad);
  EXPECT(other.size() == 2 && other.clock() == 1);
}

void mixed() {
  eb::backend::host cpu;
  eb::mixed_collection<eb::layout::f32> model(
      {{.name = "hours", .rows = 24, .dim = 1, .initializer = eb::uniform{2, 2}},
       {.name = "items", .rows = 1000, .dim = 2, .initializer = eb::uniform{1, 1}, .dynamic = eb::dynamic_options{}}},
      {{.name = "history", .table = "items"}, {.name = "hour", .table = "hours"}, {.name = "item", .table = "items"}});
  eb::initialize(cpu, model);
  const keys ids{-1, 1LL << 50, 23, -1};
  const std::array<std::int32_t, 3> lengths{2, 1, 1};
  const eb::jagged_lengths batch(ids, lengths);
  eb::matrix<float> out(1, model.schema().total_width());
  eb::lookup_or_insert(cpu, model, batch, out);
  EXPECT(close_to(out.row(0), {2, 2, 2, 1, 1}) && model.dynamic_table("items").size() == 2);

  std::vector<float> d_weights(4);
  eb::weight_gradient(cpu, model, batch, out, d_weights);
  EXPECT(close_to(d_weights, {4, 4, 4, 2}));
  const std::vector<eb::indexed_slices<float>> grads = eb::backward(cpu, model, batch, out);
  EXPECT(close_to(grads[0].ids(), {23}) && close_to(grads[1].ids(), {-1, 0x1p50}));
  eb::optimizer::sgd sgd(model, {.learning_rate = 1});
  eb::update(cpu, sgd, model, grads);
  eb::sorted_batch sorted;
  eb::sort_batch(cpu, model, batch, sorted);
  eb::backward_update(cpu, sgd, model, batch, out, {.sorted = &sorted});
  eb::renorm(cpu, model, batch, {.max_norm = 8, .norm_type = 1});
  eb::lookup(cpu, eb::copy_to(cpu, model), batch, out);
  EXPECT(close_to(out.row(0), {-7, -7, -2, -4, -4}) && close_to(model.static_table("hours").row(23), {-2}));
  EXPECT(eb::export_entries(cpu, model.dynamic_table(1), sgd, 1).keys.size() == 2);
}

void checkpoints() {
  eb::backend::host cpu;
  const auto full = std::filesystem::temp_directory_path() / "full.safetensors";
  const auto delta = std::filesystem::temp_directory_path() / "delta.safetensors";
  table_type table(2, 2, {}, {.on_full = eb::when_full::evict_least_frequent, .on_miss = eb::missing_key::skip});
  table_type copy(2, 2, {}, {.on_full = eb::when_full::error});
  eb::matrix<float> row(1, 2);
  eb::assign_rows(cpu, table, keys{7}, row);
  eb::save_checkpoint(cpu, full, table);
  eb::assign_rows(cpu, table, keys{8}, row);
  eb::save_delta(cpu, delta, table);
  eb::load_checkpoint(cpu, eb::tensor_file(full), copy);
  EXPECT(copy.size() == 1);
  eb::apply_delta(cpu, eb::tensor_file(delta), copy);
  EXPECT(copy.size() == 2);

  eb::optimizer::sgd sgd(table, {});
  eb::save_checkpoint(cpu, full, table, sgd);
  sgd.set_step(3);
  eb::save_delta(cpu, delta, table, sgd, {.metadata = {{"hour", "1"}}});
  eb::load_checkpoint(cpu, eb::tensor_file(full), copy, sgd);
  EXPECT(sgd.step() == 0);
  eb::apply_delta(cpu, eb::tensor_file(delta), copy, sgd);
  EXPECT(sgd.step() == 3);
}

}  // namespace

int main() {
  one_table();
  in_bulk();
  mixed();
  checkpoints();
}
