# embedbag::kernels. The package holds no binary, so the consumer's compiler builds it, and only if something links it.
if(NOT CMAKE_CXX_COMPILER_LOADED)
  set(problem "needs the language CXX")
  return()
endif()

set(source ${CMAKE_CURRENT_BINARY_DIR}/embedbag_kernels.cpp)
file(CONFIGURE OUTPUT ${source} CONTENT "#include <embedbag/kernels.hpp>\n")
add_library(embedbag_kernels STATIC EXCLUDE_FROM_ALL ${source})
add_library(embedbag::kernels ALIAS embedbag_kernels)
target_link_libraries(embedbag_kernels PUBLIC embedbag::embedbag)
target_compile_definitions(embedbag_kernels PUBLIC EMBEDBAG_SEPARATE_KERNELS)
set_target_properties(embedbag_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)

# Debug information would double the time that it takes, and optimised kernels cannot be stepped through.
set(EMBEDBAG_KERNELS_OPTIONS -O2 -g0 CACHE STRING "Compiler options of embedbag::kernels, in every configuration")
# With sections, a linker that is given --gc-sections drops the kernels that a program does not use.
target_compile_options(embedbag_kernels PRIVATE -ffunction-sections -fdata-sections ${EMBEDBAG_KERNELS_OPTIONS})
