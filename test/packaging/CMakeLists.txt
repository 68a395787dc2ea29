# Each way of getting the library, tried by a small project outside the checkout.
set(ways find_package add_subdirectory fetch_content pkg_config)
if(TARGET embedbag_cuda_on_openmp)
  list(APPEND ways cuda_on_openmp)
endif()
if(Eigen3_DIR AND TARGET embedbag::mpi)
  list(APPEND ways eigen_and_mpi)
endif()
if(EMBEDBAG_TEST_NVCC)
  list(APPEND ways cuda_with_nvcc)
endif()

foreach(way IN LISTS ways)
  if(NOT EMBEDBAG_TEST_FILTER OR "packaging/${way}" MATCHES "${EMBEDBAG_TEST_FILTER}")
    add_test(NAME packaging_${way}
      COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${way} "-DEMBEDBAG_THRUST_DIR=${EMBEDBAG_THRUST_DIR}"
        "-DEigen3_DIR=${Eigen3_DIR}")
    set_tests_properties(packaging_${way} PROPERTIES ENVIRONMENT CXX=${CMAKE_CXX_COMPILER} SKIP_RETURN_CODE 77)
  endif()
endforeach()
