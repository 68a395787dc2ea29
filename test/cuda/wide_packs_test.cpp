// Lookups in quantised rows that are large enough for the kernel with wide packs.
#include <embedbag/cuda.hpp>

#include <cstdint>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"
#include "support/uploaded.hpp"

namespace test {
namespace {

using coded = eb::layout::one_of<q8, q4, q2, nbit4>;
using coded_view = eb::table_view<const coded, space>;

constexpr std::int64_t rows = 30;
constexpr std::int64_t dim = 224;  // so that some of a bag's threads have no columns
constexpr std::int64_t bag_count = eb::detail::cuda_tuning::most_deep_threads / (dim / 8) + 1;

coded_view as_coded(uploaded_rows<back_end>& table) {
  coded_view view;
  with_layout<q8, q4, q2, nbit4>(table.shape.kind, [&]<class Layout>(Layout) { view = as_table<Layout>(table); });
  return view;
}

/// Wide packs need aligned results, so a skew of 1 gives what the plain kernel does.
grid pooled(back_end& gpu, pool rule, const stored& table, const batch& bags, std::int64_t skew) {
  uploaded_rows placed(gpu, table);
  uploaded_rows out(gpu, stored(format::f32, bags.size(), dim, {.gap = 4, .skew = skew}));
  const uploaded_batch ids(gpu, bags);
  eb::lookup(gpu, as_coded(placed), ids.bags, as_matrix(out), pooling_for(rule));
  const stored results = out.download();
  CHECK(results.gaps_intact());
  return results.values();
}

/// Ragged bags, some empty, and a last one that is added in chunks.
batch ragged_bags(random& draw, bool has_options) {
  batch bags{.offsets = {0}};
  while (bags.size() < bag_count - 1) bags.offsets.push_back(bags.offsets.back() + draw.below(9));
  bags.offsets.push_back(bags.offsets.back() + 2 * eb::detail::bag_chunk_ids + 3);
  bags.ids = draw.ids(bags.offsets.back(), has_options ? rows + 3 : rows);
  if (has_options) {
    bags.weights = draw.weights(count(bags.ids));
    bags.padding_id = 2;
    bags.skip_bad_ids = true;
  }
  return bags;
}

TEST_CASE("wide packs give the bits of plain ones, in padded rows and unpadded ones", "[sanitize]") {
  const format kind = GENERATE(format::q8, format::q4, format::q2, format::nbit4);
  const bool is_padded = GENERATE(false, true);
  CAPTURE(name(kind), is_padded);
  random draw(3);
  const std::int64_t gap = is_padded ? 16 - stored(kind, 1, dim).stride % 16 : 0;
  const stored table(draw.values(rows, dim), kind, {.gap = gap});
  const batch bags = ragged_bags(draw, is_padded == (kind == format::q8));
  const pool rule = bags.weights ? pool::sqrtn : pool::mean;

  back_end gpu;
  const grid wide = pooled(gpu, rule, table, bags, 0);
  const auto skipped = static_cast<std::int64_t>(gpu.skipped_bad_ids());
  CHECK(near(wide, reference::lookup(rule, table.values(), bags)));
  CHECK(skipped == count(reference::bad_positions(bags, rows)));
  CHECK(equal(wide, pooled(gpu, rule, table, bags, 1)));
}

TEST_CASE("wide packs report a bad id", "[sanitize]") {
  random draw(4);
  batch bags = ragged_bags(draw, false);
  at(bags.ids, 1234) = rows;
  back_end gpu;
  const auto call = [&] { pooled(gpu, pool::sum, stored(draw.values(rows, dim), format::q4), bags, 0); };
  CHECK(refused(outcome_of(gpu, call), eb::errc::bad_id, {"ids[1234]"}));
}

TEST_CASE("a collection's features are shared between wide packs and plain ones", "[sanitize]") {
  random draw(5);
  back_end gpu;
  const std::vector<stored> tables{{draw.values(rows, dim), format::q4}, {draw.values(rows, 24), format::q8}};
  const eb::schema features(
      {{"wide", rows, dim}, {"narrow", rows, 24}},
      {{"0", "narrow", eb::pooling::sum{}}, {"1", "wide", eb::pooling::mean{}}, {"2", "wide", eb::pooling::max{}}});
  uploaded_rows first(gpu, tables[0]);
  uploaded_rows second(gpu, tables[1]);
  const eb::collection_view<const coded, space> model(features, {as_coded(first), as_coded(second)});
  const batch bags = ragged_bags(draw, false);
  const uploaded_batch ids(gpu, bags);
  f32_matrix out(bag_count, features.total_width());
  eb::lookup(gpu, model, std::vector(3, ids.bags), out);

  const grid got = download(gpu, out);
  std::int64_t start = 0;
  for (const pool rule : {pool::sum, pool::mean, pool::max}) {
    const grid wanted = reference::lookup(rule, tables[rule == pool::sum ? 1 : 0].values(), bags);
    grid own(wanted.rows, wanted.cols);
    for (std::int64_t row = 0; row < own.rows; ++row) {
      for (std::int64_t column = 0; column < own.cols; ++column) own(row, column) = got(row, start + column);
    }
    CHECK(near(own, wanted));
    start += own.cols;
  }
}

}  // namespace
}  // namespace test
