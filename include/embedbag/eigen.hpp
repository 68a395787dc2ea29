// Zero-copy views of Eigen's matrices as tables, outputs and bags, and the reverse. CMake: embedbag::eigen.
#pragma once

#include <embedbag/core/bags.hpp>
#include <embedbag/core/matrix.hpp>
#include <embedbag/core/status.hpp>
#include <embedbag/table/table_view.hpp>

#include <Eigen/Core>

#include <concepts>
#include <cstdint>
#include <type_traits>
#include <utility>

#if !EIGEN_VERSION_AT_LEAST(3, 4, 0)
#error "embedbag needs Eigen 3.4 or later"
#endif

namespace embedbag::inline EMBEDBAG_ABI {
namespace EMBEDBAG_DETAIL {

/// Eigen has 16-bit floats of its own, with the same bits as ours.
template <class T, class Half, class Brain, class NewHalf, class NewBrain>
using with_halves_replaced =
    std::conditional_t<std::same_as<T, Half>, NewHalf, std::conditional_t<std::same_as<T, Brain>, NewBrain, T>>;

template <class T>
using from_eigen_scalar = with_halves_replaced<T, Eigen::half, Eigen::bfloat16, float16, bfloat16>;

template <class T>
using to_eigen_scalar = with_halves_replaced<T, float16, bfloat16, Eigen::half, Eigen::bfloat16>;

template <class T, class Model>
using const_like = std::conditional_t<std::is_const_v<Model>, const T, T>;

/// `Argument` is the type that a forwarding reference deduced.
template <class Argument, class Matrix = std::remove_cvref_t<Argument>>
constexpr void require_borrowable_rows() {
  static_assert(Matrix::IsRowMajor,
                "a row must be contiguous, and this Eigen type is column-major: declare it with Eigen::RowMajor, or "
                "pass its transpose()");
  static_assert(std::is_lvalue_reference_v<Argument> || (!std::derived_from<Matrix, Eigen::PlainObjectBase<Matrix>> &&
                                                         !requires(Matrix& owner) { owner.makeCompressed(); }),
                "a view or a batch only borrows: this temporary would be gone before it is used, so name it");
}

}  // namespace EMBEDBAG_DETAIL

namespace eigen {

/// An Eigen matrix, array, map, block or Ref.
template <class Matrix>
concept dense = std::derived_from<std::remove_cvref_t<Matrix>, Eigen::DenseBase<std::remove_cvref_t<Matrix>>> ||
                requires(Matrix& matrix) { matrix.derived().rowStride(); };

/// An Eigen SparseMatrix, a map of one, or a block of its whole rows.
template <class Matrix>
concept sparse = requires(const Matrix& matrix) {
  matrix.outerIndexPtr();
  matrix.isCompressed();
};

/// Borrows a row-major matrix of float, double, half or bfloat16, as an output or a gradient. Throws
/// errc::bad_shape if a row's elements are not adjacent.
template <dense Matrix>
EMBEDBAG_API auto as_matrix(Matrix&& matrix) {
  using type = std::remove_cvref_t<Matrix>;
  static_assert((type::Flags & Eigen::DirectAccessBit) != 0,
                "this Eigen expression has no storage to borrow: evaluate it into a matrix first");
  detail::require_borrowable_rows<Matrix>();
  using stored = std::remove_pointer_t<decltype(matrix.data())>;
  using element = detail::const_like<detail::from_eigen_scalar<std::remove_const_t<stored>>, stored>;
  if (matrix.cols() > 1 && matrix.colStride() != 1) {
    detail::fail(errc::bad_shape, {"the matrix has an inner stride of ", matrix.colStride(), ", but must have 1"});
  }
  return matrix_view<element>(reinterpret_cast<element*>(matrix.data()), matrix.rows(), matrix.cols(),
                              matrix.rows() > 1 ? matrix.rowStride() : matrix.cols());
}

/// Like as_matrix(), but returns a table_view in the layout f32, f64, f16 or bf16.
template <dense Matrix>
EMBEDBAG_API auto as_table(Matrix&& matrix) {
  return detail::as_table(as_matrix(std::forward<Matrix>(matrix)));
}

/// Borrows a row-major sparse matrix as a batch with one bag per row. The ids are the column indices, and the values
/// are ignored. Throws errc::bad_argument unless the matrix is compressed.
template <sparse Matrix>
EMBEDBAG_API bags<> as_unweighted_bags(Matrix&& matrix) {
  using type = std::remove_cvref_t<Matrix>;
  static_assert(
      !requires { typename type::SparseVector; }, "a SparseVector has no offsets: use a SparseMatrix of one row");
  detail::require_borrowable_rows<Matrix>();
  if (!matrix.isCompressed()) {
    detail::fail(errc::bad_argument, {"the sparse matrix has gaps between its rows: call makeCompressed() first"});
  }
  using indices = array_view<const typename type::StorageIndex>;
  // A block's offsets count from the start of the whole matrix.
  const indices offsets(matrix.outerIndexPtr(), matrix.rows() + 1);
  return bags<>(indices(matrix.innerIndexPtr(), offsets[matrix.rows()]), offsets);
}

/// Like as_unweighted_bags(), but uses the values as weights, so that a sum lookup computes `matrix * table`.
template <sparse Matrix>
EMBEDBAG_API bags<> as_bags(Matrix&& matrix) {
  static_assert(std::same_as<typename std::remove_cvref_t<Matrix>::Scalar, float>,
                "weights are floats: cast<float>() the sparse matrix, or use as_unweighted_bags");
  const float* weights = matrix.valuePtr();
  bags<> batch = as_unweighted_bags(std::forward<Matrix>(matrix));
  detail::bag_arrays& arrays = detail::internals(batch);
  arrays.weighted = true;
  arrays.weights = weights;
  arrays.weight_count = arrays.ids.size;
  return batch;
}

/// Borrows a matrix, or a table in a floating-point layout, as a row-major Eigen::Map.
template <class Rows>
  requires(matrix_like<Rows> || table_like<Rows>) && host_readable<typename std::remove_cvref_t<Rows>::space_type>
EMBEDBAG_API auto as_map(Rows&& rows) {
  const auto view = std::forward<Rows>(rows).view();
  using element = typename decltype(view)::element_type;
  using scalar = detail::to_eigen_scalar<std::remove_const_t<element>>;
  using plain = Eigen::Matrix<scalar, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  using map = Eigen::Map<detail::const_like<plain, element>, Eigen::Unaligned, Eigen::OuterStride<>>;
  auto* data = reinterpret_cast<detail::const_like<scalar, element>*>(view.data());
  if constexpr (table_like<Rows>) {
    static_assert(std::same_as<detail::layout_of<Rows>, layout::floating<std::remove_const_t<element>>>,
                  "Eigen can read only the layouts f32, f64, f16 and bf16: convert the table first");
    return map(data, view.rows(), view.dim(), Eigen::OuterStride<>(view.stride()));
  } else {
    return map(data, view.rows(), view.cols(), Eigen::OuterStride<>(view.stride()));
  }
}

}  // namespace eigen
}  // namespace embedbag::inline EMBEDBAG_ABI
