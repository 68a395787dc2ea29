#include <embedbag/eigen.hpp>
#include <embedbag/embedbag.hpp>

#include <Eigen/SparseCore>

#include <concepts>
#include <cstdint>
#include <utility>

#include "support/catch.hpp"
#include "support/failure.hpp"

namespace eb = embedbag;
using eb::eigen::as_bags;
using eb::eigen::as_map;
using eb::eigen::as_matrix;
using eb::eigen::as_table;

namespace {

template <class T>
using rows_of = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
using sparse_rows = Eigen::SparseMatrix<float, Eigen::RowMajor>;

// Element (r, c) is 10 r + c.
rows_of<float> numbered(int rows, int cols) {
  return rows_of<float>::NullaryExpr(rows, cols, [](auto r, auto c) { return static_cast<float>(10 * r + c); });
}

}  // namespace

TEST_CASE("matrices, maps, blocks, refs and transposes are borrowed where they lie") {
  rows_of<float> values = numbered(4, 5);
  const auto block = as_table(values.block(1, 2, 3, 2));
  CHECK((block.rows() == 3 && block.dim() == 2 && block.stride() == 5));
  CHECK(block.row(2).data() == &values(3, 2));
  CHECK(as_matrix(values.row(2))(0, 3) == 23);
  CHECK(as_matrix(Eigen::Map<rows_of<float>>(values.data(), 2, 10))(1, 0) == 20);
  const Eigen::Ref<const rows_of<float>> ref = values.leftCols(2);
  CHECK(as_table(ref).row(3).data() == &values(3, 0));

  Eigen::MatrixXd columns = Eigen::MatrixXd::Zero(2, 3);
  as_table(columns.transpose()).row(2)[1] = 7;
  CHECK(columns(1, 2) == 7);

  STATIC_REQUIRE(std::same_as<decltype(as_table(values)), eb::table_view<eb::layout::f32>>);
  STATIC_REQUIRE(std::same_as<decltype(as_table(std::as_const(values))), eb::table_view<const eb::layout::f32>>);
  STATIC_REQUIRE(std::same_as<decltype(as_matrix(std::as_const(values).topRows(1))), eb::matrix_view<const float>>);

  const Eigen::Map<rows_of<float>, 0, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>> spaced(values.data(), 2, 2,
                                                                                            {5, 2});
  CHECK(test::refused(test::outcome_of([&] { as_table(spaced); }), eb::errc::bad_shape, {"inner stride of 2"}));
}

TEST_CASE("tables and matrices become maps, with Eigen's own 16-bit floats") {
  eb::table<eb::layout::f16> halves(2, 3);
  as_map(halves)(1, 2) = Eigen::half(1.5F);
  CHECK(static_cast<float>(halves.row(1)[2]) == 1.5F);
  CHECK(as_table(as_map(std::as_const(halves))).data() == halves.data());

  rows_of<Eigen::bfloat16> brains = numbered(2, 2).cast<Eigen::bfloat16>();
  const eb::table_view<eb::layout::bf16> view = as_table(brains);
  CHECK(static_cast<float>(view.row(1)[1]) == 11);

  rows_of<float> values = numbered(3, 4);
  CHECK(as_map(eb::matrix_view<const float>(values.data(), 3, 2, 4)).sum() == 63);
}

TEST_CASE("a summed lookup of a sparse matrix is its product with the table") {
  sparse_rows counts(3, 4);
  counts.insert(0, 3) = 2;
  counts.insert(2, 0) = 0.5;
  counts.insert(2, 1) = -1;
  CHECK(test::refused(test::outcome_of([&] { as_bags(counts); }), eb::errc::bad_argument, {"makeCompressed()"}));
  counts.makeCompressed();

  eb::backend::host cpu;
  const rows_of<float> table = numbered(4, 2);
  rows_of<float> out = rows_of<float>::Constant(3, 3, 9);
  const auto product = [&](const eb::bags<>& batch) {
    eb::lookup<eb::pooling::sum>(cpu, as_table(table), batch, as_matrix(out.topRightCorner(batch.size(), 2)));
    return out;
  };
  CHECK((product(as_bags(counts)) == rows_of<float>{{9, 60, 62}, {9, 0, 0}, {9, -10, -10.5}}));
  CHECK((product(eb::eigen::as_unweighted_bags(counts)) == rows_of<float>{{9, 30, 31}, {9, 0, 0}, {9, 10, 12}}));
  CHECK((product(as_bags(counts.bottomRows(2))) == rows_of<float>{{9, 0, 0}, {9, -10, -10.5}, {9, 10, 12}}));

  const Eigen::Map<const sparse_rows> map(3, 4, 3, counts.outerIndexPtr(), counts.innerIndexPtr(), counts.valuePtr());
  const auto mapped = as_bags(map);
  CHECK(embedbag::detail::internals(mapped).weights == counts.valuePtr());
  const sparse_rows empty;
  CHECK(as_bags(empty).size() == 0);
}
