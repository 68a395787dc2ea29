// error: this Eigen type is column-major
#include <embedbag/eigen.hpp>

auto view(Eigen::MatrixXf& columns) { return embedbag::eigen::as_table(columns); }
