embedbag_glob_tests(sources *_test.cpp)
embedbag_add_mpi_tests(mpi_tests SOURCES ${sources})

if(TARGET mpi_tests AND sources MATCHES shard_checkpoint AND NOT EMBEDBAG_TEST_TAGS)
  embedbag_add_mpi_run(mpi_killed_save 3 mpi_tests [.killed])
  embedbag_add_mpi_run(mpi_after_killed_save 2 mpi_tests [.after_kill])
  set_tests_properties(mpi_killed_save PROPERTIES FIXTURES_SETUP killed_save PASS_REGULAR_EXPRESSION "signal 25")
  set_tests_properties(mpi_after_killed_save PROPERTIES FIXTURES_REQUIRED killed_save)
endif()

if(EMBEDBAG_TEST_OPENMP AND TARGET embedbag_cuda_on_openmp)
  embedbag_glob_tests(sources device_memory.cpp shard*_test.cpp)
  embedbag_add_mpi_tests(mpi_device_tests
    SOURCES ${sources} LIBRARIES embedbag_cuda_on_openmp DEFINITIONS EMBEDBAG_TEST_CUDA)
endif()

# The models are tiny, and the programs take far longer to optimise than to run.
foreach(target mpi_tests mpi_device_tests)
  if(TARGET ${target})
    target_compile_options(${target} PRIVATE -O0)
  endif()
endforeach()
