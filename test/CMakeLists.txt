# Tests are found by their names, and each folder gives one program:
#
#   <folder>/*_test.cpp                     <folder>_tests, on the host
#   behaviour/engine/ and cuda/*_test.cpp   engine_tests, which compares the host with Thrust's OpenMP system
#   all of behaviour/ and cuda/             nvcc_tests, with EMBEDBAG_TEST_NVCC; device_checker/ builds them too
#   posix/ and windows/                     only on such a system
#
# A folder that needs more has a CMakeLists.txt of its own, which can call embedbag_glob_tests and embedbag_add_tests.
set(EMBEDBAG_TEST_FILTER "" CACHE STRING "Keep only the test files whose path under test/ matches this expression")
set(EMBEDBAG_TEST_TAGS "" CACHE STRING "Run only the test cases with these Catch2 tags, such as [threads]")
option(EMBEDBAG_TEST_OPENMP "Test the CUDA back end on Thrust's OpenMP system" ON)
option(EMBEDBAG_TEST_FEW_KERNELS "Give embedbag::kernels only two layouts. The others compile where they are used" OFF)

if(EMBEDBAG_TEST_FEW_KERNELS)
  target_compile_definitions(embedbag_kernels PUBLIC EMBEDBAG_TEST_FEW_KERNELS)
endif()

include(support/catch.cmake)
include(support/libraries.cmake)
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

# embedbag_add_tests(<name> [ON_OPENMP] SOURCES <file>... [LIBRARIES <target>...])
# One Catch2 program, run as one CTest test. With no sources it defines nothing.
function(embedbag_add_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  if(arg_SOURCES)
    embedbag_add_test_program(${name} embedbag_test_main ${ARGN})
    embedbag_run_tests(${name})
  endif()
endfunction()

function(embedbag_run_tests name)
  add_test(NAME ${name} COMMAND ${name} ${EMBEDBAG_TEST_TAGS})
  # Threads that spin as they wait would take the cores from the tests beside this one.
  set_tests_properties(${name} PROPERTIES
    LABELS catch SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION "No tests ran" ENVIRONMENT OMP_WAIT_POLICY=passive)
endfunction()

if(TARGET embedbag_openmp_test_headers)
  embedbag_glob_tests(sources behaviour/engine/*_test.cpp cuda/*_test.cpp)
  embedbag_add_tests(engine_tests ON_OPENMP SOURCES ${sources})
else()
  embedbag_glob_tests(sources behaviour/engine/*_test.cpp)
  embedbag_add_tests(engine_tests SOURCES ${sources})
endif()

embedbag_glob_tests(sources behaviour/*_test.cpp)
embedbag_add_tests(behaviour_tests SOURCES ${sources})

add_custom_target(nvcc_ranks)  # what nvcc builds for MPI and NCCL, where they are found
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM folders behaviour cuda posix windows)
if(WIN32)
  list(APPEND folders windows)
else()
  list(APPEND folders posix)
endif()
foreach(folder IN LISTS folders)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  else()
    embedbag_glob_tests(sources ${folder}/*_test.cpp)
    embedbag_add_tests(${folder}_tests SOURCES ${sources})
  endif()
endforeach()

embedbag_glob_tests(sources behaviour/engine/*_test.cpp behaviour/*_test.cpp cuda/*_test.cpp cuda/*.cu)
if(EMBEDBAG_TEST_NVCC AND sources)
  embedbag_sources_as(cu sources ${sources})
  add_executable(nvcc_tests ${sources} support/gpu_main.cu)
  target_link_libraries(nvcc_tests PRIVATE embedbag_test_support embedbag::cuda)
  target_compile_definitions(nvcc_tests PRIVATE EMBEDBAG_TEST_CUDA)
  embedbag_run_tests(nvcc_tests)
endif()
