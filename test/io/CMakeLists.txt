# Nearly all of the time to compile these goes on the headers, so they are read once, and nothing is optimised.
embedbag_glob_tests(sources *_test.cpp)
embedbag_add_tests(io_tests SOURCES ${sources})
if(TARGET io_tests)
  set_target_properties(io_tests PROPERTIES UNITY_BUILD ON)
  target_compile_options(io_tests PRIVATE -O0)
endif()
