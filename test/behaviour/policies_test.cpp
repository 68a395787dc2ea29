// A pooling, an optimizer and layouts that the library does not ship, written as a user would write them.
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

#include "support/back_end.hpp"
#include "support/catch.hpp"
#include "support/random.hpp"

namespace user {

/// The weighted sum over 1 + Σ w², which shrinks the bags that have few ids.
struct shrunk_mean {
  static constexpr eb::combiner combines = eb::combiner::add;
  EMBEDBAG_INLINE static double divisor(const eb::bag_totals& bag) { return 1 + bag.squared_weights; }
  EMBEDBAG_INLINE static double divisor_slope(const eb::bag_totals& /*bag*/, double weight) { return 2 * weight; }
};

/// The sum over a polynomial in the bag's size. It is larger than any pooling of the library's.
struct polynomial_mean {
  static constexpr eb::combiner combines = eb::combiner::add;
  double constant = 0, linear = 0, square = 0, cube = 0;

  EMBEDBAG_INLINE double divisor(const eb::bag_totals& bag) const {
    const auto n = static_cast<double>(bag.count);
    return constant + n * (linear + n * (square + n * cube));
  }
};

struct momentum_rule {
  double learning_rate = 0.01;
  double momentum = 0.9;

  static constexpr int column_states = 1;

  template <eb::simd::pack Pack>
  EMBEDBAG_INLINE void apply(Pack& x, const Pack& g, Pack& velocity) const {
    velocity = velocity * momentum + g;
    x = x - velocity * learning_rate;
  }
};

EMBEDBAG_DEFINE_OPTIMIZER(momentum, momentum_rule);

/// Rows of floats in pages of four, which a page table finds.
struct paged : eb::layout::f32 {
  const std::int32_t* pages = nullptr;

  EMBEDBAG_INLINE float* row(float* data, std::int64_t stride, std::int64_t id) const {
    return data + (std::int64_t{pages[id / 4]} * 4 + id % 4) * stride;
  }
};

/// A byte for each value, which picks it from a codebook.
struct coded {
  using storage_type = std::uint8_t;
  using value_type = float;

  const float* book = nullptr;

  EMBEDBAG_INLINE static std::int64_t row_size(std::int64_t dim) { return dim; }

  template <eb::simd::column_span Columns>
  EMBEDBAG_INLINE eb::simd::pack_of<Columns> load(const std::uint8_t* row, std::int64_t /*dim*/, Columns at) const {
    return at.generate([&](std::int64_t column) { return book[row[column]]; });
  }
};

/// Each value is its column's block of 16. It reads one block for a whole pack, as a layout with block scales would.
struct blocked {
  using storage_type = std::uint8_t;
  using value_type = float;

  EMBEDBAG_INLINE static std::int64_t row_size(std::int64_t dim) { return (dim + 15) / 16; }

  template <eb::simd::column_span Columns>
  EMBEDBAG_INLINE static eb::simd::pack_of<Columns> load(const std::uint8_t* row, std::int64_t /*dim*/, Columns at) {
    return eb::simd::pack_of<Columns>(row[at.first / 16]);
  }
};

/// A scale, and then each value as a multiple of it.
struct relative {
  using storage_type = float;
  using value_type = float;

  EMBEDBAG_INLINE static std::int64_t row_size(std::int64_t dim) { return 1 + dim; }

  template <eb::simd::column_span Columns>
  EMBEDBAG_INLINE static eb::simd::pack_of<Columns> load(const float* row, std::int64_t /*dim*/, Columns at) {
    return at.load(row + 1) * row[0];
  }

  template <class Values>
  EMBEDBAG_INLINE static void store_row(float* row, std::int64_t dim, const Values& value_at) {
    row[0] = value_at(dim - 1);
    for (std::int64_t column = 0; column < dim; ++column) row[1 + column] = value_at(column) / row[0];
  }
};

}  // namespace user

namespace test {

TEST_CASE("a user's pooling gets its lookup and both gradients") {
  back_end be;
  const auto items = upload<f32_table>({{6, 12}, {0, 6}, {9, 9}});
  const auto ids = upload({0, 1, 2});
  const auto offsets = upload({0, 2, 2, 3});
  const auto weights = upload({1.0F, 2.0F, 1.0F});
  const eb::bags bags(ids, offsets, {.weights = weights});
  f32_matrix out(3, 2);
  eb::lookup<user::shrunk_mean>(be, items, bags, out);
  CHECK(near(download(be, out), {{1, 4}, {0, 0}, {4.5, 4.5}}));

  const auto d_out = upload<f32_matrix>(grid(3, 2, 6));
  const auto gradient = eb::backward<user::shrunk_mean>(be, items, bags, d_out);
  CHECK(near(download(be, gradient.values()), {{1, 1}, {2, 2}, {3, 3}}));
  array<float> d_weights(3);
  eb::weight_gradient<user::shrunk_mean>(be, items, bags, d_out, d_weights);
  CHECK(near(as_row(download(be, d_weights)), {{18 - 2 * 5, 6 - 4 * 5, 0}}));
}

TEST_CASE("all of a large pooling's state reaches the kernels") {
  back_end be;
  const auto items = upload<f32_table>({{6, 12}, {9, 18}});
  const auto ids = upload({0, 1});
  const auto bags = eb::fixed_bags(ids, 2);
  const user::polynomial_mean pooling{.constant = 1, .linear = 1, .square = 1, .cube = 1};
  f32_matrix out(1, 2);
  eb::lookup(be, items, bags, out, pooling);
  CHECK(near(download(be, out), {{1, 2}}));

  const auto gradient = eb::backward(be, items, bags, upload<f32_matrix>(grid(1, 2, 30)), pooling);
  CHECK(near(download(be, gradient.values()), grid(2, 2, 2)));
}

TEST_CASE("a user's optimizer keeps its state, and trains a user's paged rows") {
  back_end be;
  auto memory = upload<f32_table>(numbered_rows(12, 19));
  const auto pages = upload({2, 0});
  const eb::table_view<user::paged, space> items(memory.data(), 8, 19, {{}, pages.data()});
  const auto ids = upload({1, 6});
  const auto bags = eb::fixed_bags(ids, 2);
  f32_matrix out(1, 19);
  eb::lookup<eb::pooling::sum>(be, items, bags, out);
  CHECK(equal(download(be, out), grid(1, 19, 9 + 2)));

  user::momentum optimizer(items, {.learning_rate = 0.5, .momentum = 0.25});
  const auto d_out = upload<f32_matrix>(grid(1, 19, 4));
  for (int step = 0; step < 2; ++step) eb::backward_update<eb::pooling::sum>(be, optimizer, items, bags, d_out);
  grid wanted = numbered_rows(12, 19);
  for (std::int64_t c = 0; c < 19; ++c) {
    for (const std::int64_t row : {9, 2}) wanted(row, c) -= 0.5 * (4 + 5);
  }
  CHECK(equal(download(be, memory), wanted));
  CHECK(equal(download(be, optimizer.state()).part(6, 1), grid(1, 19, 5)));
}

TEST_CASE("a user's layout gets packs that start at multiples of their width") {
  back_end be;
  const auto blocks = upload<std::uint8_t>({1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
  const auto ids = upload({0, 0});
  for (const std::int64_t dim : {17, 40, 100, 150}) {
    grid wanted(2, dim);
    for (std::int64_t c = 0; c < dim; ++c) {
      const std::int64_t block = c / 16;
      wanted(0, c) = wanted(1, c) = static_cast<double>(block + 1);
    }
    f32_matrix out(2, dim);
    const eb::table_view<const user::blocked, space> items(blocks.data(), 1, dim);
    eb::lookup<eb::pooling::sum>(be, items, eb::fixed_bags(ids, 1), out);
    CHECK(equal(download(be, out), wanted));
  }
}

TEST_CASE("a user's codebook is looked up, and converts to floats") {
  random draw(1);
  back_end be;
  const grid entries = draw.values(1, 256);
  const auto book = upload(vector_of<float>(entries.values));
  for (const std::int64_t dim : {1, 16, 77}) {
    const std::vector<std::int64_t> picked = draw.ids(9 * dim, 256);
    const auto codes = upload(vector_of<std::uint8_t>(picked));
    const eb::table_view<const user::coded, space> items(codes.data(), 9, dim, {book.data()});
    grid decoded(9, dim);
    for (std::int64_t i = 0; i < 9 * dim; ++i) at(decoded.values, i) = entries(0, at(picked, i));

    const batch bags = fixed_batch(draw.ids(12, 9), 3);
    const auto ids = upload(bags.ids);
    f32_matrix out(4, dim);
    eb::lookup<eb::pooling::mean>(be, items, eb::fixed_bags(ids, 3), out);
    CHECK(near(download(be, out), reference::lookup(pool::mean, decoded, bags)));
    f32_table floats(9, dim);
    eb::convert(be, items, floats);
    CHECK(equal(download(be, floats), decoded));
  }
}

TEST_CASE("a copy of a collection_view keeps its layouts' state when the original is gone") {
  back_end be;
  const auto book = upload({0.5F, 2.0F});
  const auto codes = upload<std::uint8_t>({0, 1, 1, 1});
  const eb::schema schema({{.name = "items", .rows = 2, .dim = 2}}, {{.name = "item", .table = "items"}});
  using view = eb::collection_view<const user::coded, space>;
  const std::vector<eb::table_view<const user::coded, space>> tables{{codes.data(), 2, 2, {book.data()}}};
  auto original = std::make_unique<view>(schema, tables);
  const view copy = *original;
  original.reset();

  const auto ids = upload({0, 1});
  f32_matrix out(1, 2);
  eb::lookup(be, copy, eb::fixed_bags(ids, 2), out);
  CHECK(equal(download(be, out), {{2.5, 4}}));
}

TEST_CASE("a user's layout that stores whole rows is filled by convert, which gives it only finite values") {
  back_end be;
  const std::int64_t dim = GENERATE(1, 6, 77);
  grid values = random(2).values(5, dim);
  for (std::int64_t row = 0; row < 5; ++row) values(row, dim - 1) = 2;
  eb::table<user::relative, space> items(5, dim);
  eb::convert(be, upload<f32_table>(values), items);
  f32_table decoded(5, dim);
  eb::convert(be, items, decoded);
  CHECK(near(download(be, decoded), values));

  grid with_nan = values;
  with_nan(0, 0) = 7;
  with_nan(3, dim / 2) = std::numeric_limits<double>::quiet_NaN();
  const auto bad = upload<f32_table>(with_nan);
  CHECK(refused(outcome_of(be, [&] { eb::convert(be, bad, items); }), eb::errc::bad_value, {"row 3"}));
  eb::convert(be, items, decoded);
  CHECK(near(download(be, decoded), values));
}

}  // namespace test
