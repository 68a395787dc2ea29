# embedbag::eigen. No version is asked for, since Eigen 5 would refuse a request for 3.4: eigen.hpp checks it.
if(NOT TARGET Eigen3::Eigen)
  find_package(Eigen3 QUIET NO_MODULE ${embedbag_component_scope})
endif()
if(NOT TARGET Eigen3::Eigen)
  set(problem "needs Eigen 3.4 or later: install libeigen3-dev, or set Eigen3_DIR")
  return()
endif()

embedbag_define_component(eigen Eigen3::Eigen)
