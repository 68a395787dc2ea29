cmake_minimum_required(VERSION 3.25)
project(embedbag_torch LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind REQUIRED CONFIG)
find_package(OpenMP REQUIRED)

nanobind_add_module(_native NOMINSIZE native/module.cpp)
target_include_directories(_native PRIVATE include)  # a link to the library's headers, which an sdist copies
target_compile_features(_native PRIVATE cxx_std_20)
target_link_libraries(_native PRIVATE OpenMP::OpenMP_CXX)
target_compile_options(_native PRIVATE -O2)  # -O3 builds for longer, and the kernels are unrolled already
install(TARGETS _native LIBRARY DESTINATION embedbag_torch)
