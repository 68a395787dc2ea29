embedbag_glob_tests(sources *_test.cpp)
embedbag_add_mpi_tests(mpi_tests SOURCES ${sources})

if(TARGET mpi_tests AND sources MATCHES shard_checkpoint AND NOT EMBEDBAG_TEST_TAGS)
  embedbag_add_mpi_run(mpi_killed_save 3 mpi_tests [.killed])
  embedbag_add_mpi_run(mpi_after_killed_save 2 mpi_tests [.after_kill])
  set_tests_properties(mpi_killed_save PROPERTIES FIXTURES_SETUP killed_save PASS_REGULAR_EXPRESSION "signal 25")
  set_tests_properties(mpi_after_killed_save PROPERTIES FIXTURES_REQUIRED killed_save)
endif()

if(TARGET embedbag_openmp_test_headers)
  embedbag_glob_tests(sources device_memory.cpp shard*_test.cpp)
  embedbag_add_mpi_tests(mpi_device_tests ON_OPENMP SOURCES ${sources})
endif()
