embedbag_glob_tests(sources *_test.cpp)
embedbag_add_tests(io_tests SOURCES ${sources})
if(TARGET io_tests)
  set_target_properties(io_tests PROPERTIES UNITY_BUILD ON)  # The parsers and writers are compiled once.
endif()
