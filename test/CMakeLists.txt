# Tests are found by their names, and each folder gives one program:
#
#   <folder>/*_test.cpp             <folder>_tests, on the host
#   behaviour/ and cuda/*_test.cpp  openmp_tests, on Thrust's OpenMP system; cuda/ has no host program
#   the same, and cuda/*.cu         nvcc_tests, with EMBEDBAG_TEST_NVCC
#   behaviour/engine/*_test.cpp     compiled once, and linked into the programs of all back ends
#
# A folder that needs more has a CMakeLists.txt of its own, which can call the two functions below.
set(EMBEDBAG_TEST_FILTER "" CACHE STRING "Keep only the test files whose path under test/ matches this expression")
set(EMBEDBAG_TEST_TAGS "" CACHE STRING "Run only the test cases with these Catch2 tags, such as [threads]")
option(EMBEDBAG_TEST_OPENMP "Test the CUDA back end on Thrust's OpenMP system" ON)
option(EMBEDBAG_TEST_NVCC_JOINED "Give nvcc the tests as two files, which is quicker on few cores" OFF)

include(support/catch.cmake)
include(support/join.cmake)
include(support/mpi.cmake)

# Sets `result` to the files that match the patterns and pass the filter.
function(embedbag_glob_tests result)
  file(GLOB paths CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/test ${ARGN})
  if(EMBEDBAG_TEST_FILTER)
    list(FILTER paths INCLUDE REGEX "${EMBEDBAG_TEST_FILTER}")
  endif()
  list(TRANSFORM paths PREPEND ${PROJECT_SOURCE_DIR}/test/)
  set(${result} ${paths} PARENT_SCOPE)
endfunction()

# embedbag_add_tests(<name> SOURCES <file>... [LIBRARIES <target>...] [DEFINITIONS <macro>...] [MAIN <target>]
#                    [PRECOMPILE <header>...])
# One Catch2 program, run as one CTest test. With no sources it defines nothing.
function(embedbag_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" MAIN "SOURCES;LIBRARIES;DEFINITIONS;PRECOMPILE")
  if(NOT arg_SOURCES)
    return()
  endif()
  if(NOT arg_MAIN)
    set(arg_MAIN embedbag_test_main)
  endif()
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE embedbag::embedbag ${arg_MAIN} ${arg_LIBRARIES})
  target_compile_definitions(${name} PRIVATE EMBEDBAG_TEST_DIR="${PROJECT_SOURCE_DIR}/test" ${arg_DEFINITIONS})
  list(LENGTH arg_SOURCES files)
  if(files GREATER 3 AND NOT EMBEDBAG_CCACHE)  # ccache saves more, and a precompiled header ties it to one checkout.
    set(headers support/catch.hpp embedbag/embedbag.hpp ${arg_PRECOMPILE})
    list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
    target_precompile_headers(${name} PRIVATE ${headers})
  endif()
  add_test(NAME ${name} COMMAND ${name} ${EMBEDBAG_TEST_TAGS})
  set_tests_properties(${name} PROPERTIES LABELS catch SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION "No tests ran")
endfunction()

embedbag_glob_tests(engine_tests behaviour/engine/*_test.cpp)
if(engine_tests)
  set(engine_kernels support/engine/serving.cpp support/engine/training.cpp)
  set(engine_choice support/engine/choice.cpp)
  set(engine_library embedbag_engine_tests)
  add_library(${engine_library} OBJECT ${engine_kernels} support/engine/stored.cpp ${engine_tests})
  target_link_libraries(${engine_library} PRIVATE embedbag::embedbag embedbag_catch)
  target_compile_definitions(${engine_library} PRIVATE EMBEDBAG_TEST_DIR="${PROJECT_SOURCE_DIR}/test")
endif()
# These run few kernels, and take twice as long to compile if they are optimised.
set_source_files_properties(
  behaviour/checkpoint_test.cpp behaviour/dynamic_test.cpp behaviour/dynamic_models_test.cpp
  host/out_of_memory_test.cpp
  PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
embedbag_glob_tests(sources behaviour/*_test.cpp)
embedbag_add_tests(behaviour_tests SOURCES ${sources} ${engine_choice} LIBRARIES ${engine_library})

file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM folders behaviour cuda)
foreach(folder IN LISTS folders)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  else()
    embedbag_glob_tests(sources ${folder}/*_test.cpp)
    embedbag_add_tests(${folder}_tests SOURCES ${sources})
  endif()
endforeach()

embedbag_glob_tests(device_sources behaviour/*_test.cpp cuda/*_test.cpp)
list(PREPEND device_sources ${engine_kernels} ${engine_choice})

if(EMBEDBAG_TEST_OPENMP AND TARGET embedbag_cuda_on_openmp)
  embedbag_add_tests(openmp_tests
    SOURCES ${device_sources} LIBRARIES embedbag_cuda_on_openmp ${engine_library} DEFINITIONS EMBEDBAG_TEST_CUDA
    PRECOMPILE embedbag/cuda.hpp thrust/device_vector.h)
elseif(EMBEDBAG_TEST_OPENMP)
  message(WARNING "Thrust or OpenMP is missing, so the CUDA back end is not tested on the CPU")
endif()

if(EMBEDBAG_TEST_NVCC)
  add_library(embedbag_gpu_test_main STATIC support/gpu_main.cu)
  target_link_libraries(embedbag_gpu_test_main PUBLIC embedbag_catch embedbag::cuda)
  embedbag_glob_tests(nvcc_sources behaviour/*_test.cpp cuda/*_test.cpp cuda/*.cu)
  if(EMBEDBAG_TEST_NVCC_JOINED)
    embedbag_join_sources(kernels joined_engine SOURCES ${engine_kernels})
    embedbag_join_sources(cases joined_cases APART SOURCES ${nvcc_sources})
  else()
    embedbag_sources_as(cu kernels ${engine_kernels})
    embedbag_sources_as(cu cases ${nvcc_sources})
  endif()
  embedbag_add_tests(nvcc_tests
    SOURCES ${cases} ${kernels} ${engine_choice} LIBRARIES ${engine_library} MAIN embedbag_gpu_test_main
    DEFINITIONS EMBEDBAG_TEST_CUDA)
endif()
