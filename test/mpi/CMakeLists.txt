embedbag_glob_tests(sources *_test.cpp)
embedbag_add_mpi_tests(mpi_tests SOURCES ${sources})

if(EMBEDBAG_TEST_OPENMP AND TARGET embedbag_cuda_on_openmp)
  embedbag_glob_tests(sources device_memory.cpp)
  embedbag_add_mpi_tests(mpi_device_tests SOURCES ${sources} LIBRARIES embedbag_cuda_on_openmp)
endif()
