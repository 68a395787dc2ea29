# What every Catch2 program is built on: the helpers, the host's kernels and the headers, each compiled once.

# The reference does most of the work of many tests, so it is optimised even where the code under test is not.
add_library(embedbag_test_helpers STATIC EXCLUDE_FROM_ALL
  support/grid.cpp support/random.cpp support/reference.cpp support/stored.cpp)
target_include_directories(embedbag_test_helpers PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(embedbag_test_helpers PRIVATE embedbag::embedbag)
target_compile_options(embedbag_test_helpers PRIVATE -O2)

add_library(embedbag_test_support INTERFACE)
target_link_libraries(embedbag_test_support INTERFACE embedbag::kernels embedbag_catch embedbag_test_helpers)
target_compile_definitions(embedbag_test_support INTERFACE EMBEDBAG_TEST_DIR="${PROJECT_SOURCE_DIR}/test")
# MPI may bring this flag, and a precompiled header must have had it too.
target_compile_options(embedbag_test_support INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-pthread>)

# A target that precompiles Catch2, the library and any further headers given.
function(embedbag_precompile_test_headers name)
  file(CONFIGURE OUTPUT nothing.cpp CONTENT "")
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/nothing.cpp)
  target_link_libraries(${name} PUBLIC embedbag_test_support)
  target_precompile_headers(${name} PRIVATE <support/catch.hpp> <embedbag/embedbag.hpp> <embedbag/io.hpp> ${ARGN})
endfunction()

embedbag_precompile_test_headers(embedbag_host_test_headers)
if(EMBEDBAG_TEST_OPENMP AND TARGET embedbag_cuda_on_openmp)
  embedbag_precompile_test_headers(embedbag_openmp_test_headers <embedbag/cuda.hpp>)
  target_link_libraries(embedbag_openmp_test_headers PUBLIC embedbag_cuda_on_openmp)
  target_compile_definitions(embedbag_openmp_test_headers PUBLIC EMBEDBAG_TEST_CUDA)
elseif(EMBEDBAG_TEST_OPENMP)
  message(WARNING "Thrust or OpenMP is missing, so the CUDA back end is not tested on the CPU")
endif()

# embedbag_add_test_program(<name> <target with main()> [ON_OPENMP] SOURCES <file>... [LIBRARIES <target>...])
# With ON_OPENMP, the tests get the CUDA back end on Thrust's OpenMP system.
function(embedbag_add_test_program name main)
  cmake_parse_arguments(PARSE_ARGV 2 arg ON_OPENMP "" "SOURCES;LIBRARIES")
  set(headers embedbag_host_test_headers)
  if(arg_ON_OPENMP)
    set(headers embedbag_openmp_test_headers)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${main} ${headers} ${arg_LIBRARIES})
  target_precompile_headers(${name} REUSE_FROM ${headers})
endfunction()
