// Owners with aligned rows hold, save and load the same values as packed ones.
#include <embedbag/embedbag.hpp>
#include <embedbag/io.hpp>

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace aligned_rows_test {
namespace {

namespace eb = embedbag;
using f32 = eb::layout::f32;
using test::contents_of;

template <eb::table_like A, eb::table_like B>
bool same_rows(const A& a, const B& b) {
  for (std::int64_t id = 0; id < a.rows(); ++id) {
    if (!std::ranges::equal(a.row(id), b.row(id))) return false;
  }
  return a.rows() == b.rows();
}

TEST_CASE("a layer with aligned rows trains, copies, saves and loads as a packed one does") {
  eb::backend::host cpu;
  const test::scratch_folder folder;
  const std::vector<int> ids{4, 1, 1, 2};
  const auto batch = eb::fixed_bags(ids, 2);
  const auto trained = [&](bool align_rows, const char* name) {
    eb::embedding_bag<eb::backend::host, eb::pooling::sum, f32> layer(
        eb::table<f32>(5, 19, {.align_rows = align_rows}));
    eb::initialize(cpu, layer.table(), eb::normal{.seed = 1});
    eb::optimizer::adagrad optimizer(layer.table(), {.learning_rate = 0.5});
    eb::matrix<float> out(2, 19);
    layer.lookup(cpu, batch, out);
    layer.backward_update(cpu, optimizer, batch, out);
    eb::save_checkpoint(cpu, folder / name, layer, optimizer);
    return std::move(layer.table());
  };
  const auto packed = trained(false, "packed");
  const auto aligned = trained(true, "aligned");
  REQUIRE(aligned.stride() == 32);
  CHECK(same_rows(aligned, packed));
  CHECK(contents_of(folder / "aligned") == contents_of(folder / "packed"));

  const auto copy = eb::copy_to(cpu, aligned);
  CHECK(copy.stride() == 19);
  CHECK(same_rows(copy, packed));

  eb::table<f32> loaded(5, 19, {.align_rows = true});
  eb::load_checkpoint(cpu, eb::tensor_file(folder / "packed"), loaded);
  CHECK(same_rows(loaded, packed));
}

TEST_CASE("quantised rows that are aligned are saved packed") {
  eb::backend::host cpu;
  const test::scratch_folder folder;
  eb::table<f32> values(5, 3);
  eb::initialize(cpu, values, eb::normal{.seed = 1});
  eb::table<eb::layout::q8> aligned(5, 3, {.align_rows = true});
  eb::convert(cpu, values, aligned);
  eb::save(folder / "rows.npy", aligned);
  const eb::tensor_file file(folder / "rows.npy");
  CHECK(file.view<eb::layout::q8>().stride() == 11);
  CHECK(same_rows(file.view<eb::layout::q8>(), aligned));
}

TEST_CASE("a collection with aligned rows loads, copies and looks up as a packed one does") {
  eb::backend::host cpu;
  const test::scratch_folder folder;
  const eb::schema described({{"a", 16, 3, eb::normal{.seed = 1}}, {"b", 5, 3, eb::normal{.seed = 2}}},
                             {{"x", "a"}, {"y", "b"}});
  eb::collection<f32> packed(described);
  eb::collection<f32> aligned(described, {.align_rows = true});
  eb::initialize(cpu, packed);
  eb::save_checkpoint(cpu, folder / "packed", packed);
  eb::load_checkpoint(cpu, eb::tensor_file(folder / "packed"), aligned);
  const auto copy = eb::copy_to(cpu, aligned);
  for (const std::int64_t index : {0, 1}) {
    CHECK(aligned.table(index).stride() == 4);
    CHECK(same_rows(aligned.table(index), packed.table(index)));
    CHECK(same_rows(copy.table(index), packed.table(index)));
  }

  const std::vector<int> ids{15, 1, 4, 2};
  eb::matrix<float> wanted(1, 6);
  eb::matrix<float> got(1, 6);
  eb::lookup(cpu, packed, eb::fixed_bags(ids, 2), wanted);
  eb::lookup(cpu, aligned, eb::fixed_bags(ids, 2), got);
  CHECK(std::ranges::equal(got.row(0), wanted.row(0)));
}

TEST_CASE("a dynamic table takes entries whose rows are aligned") {
  eb::backend::host cpu;
  eb::dynamic_entries<f32> entries = {eb::buffer<std::int64_t>(3), eb::table<f32>(3, 3, {.align_rows = true}),
                                      eb::buffer<std::int64_t>(3), eb::buffer<std::int64_t>(3)};
  std::ranges::copy(std::vector{10, 20, 30}, entries.keys.data());
  std::ranges::fill(entries.uses.elements(), 1);
  eb::initialize(cpu, entries.rows, eb::normal{.seed = 1});
  eb::dynamic_table<f32> table(8, 3);
  eb::assign_entries(cpu, table, entries);
  CHECK(same_rows(eb::export_entries(cpu, table).rows, entries.rows));
}

}  // namespace
}  // namespace aligned_rows_test
