embedbag_glob_tests(sources *_test.cpp)
embedbag_add_mpi_tests(mpi_tests SOURCES ${sources})
