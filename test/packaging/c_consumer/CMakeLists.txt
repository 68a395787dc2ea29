# A project that has only C.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES C)

if(WAY STREQUAL "c_find_package")
  find_package(embedbag 2.0 REQUIRED COMPONENTS c)
else()
  set(EMBEDBAG_COMPONENTS c)
  add_subdirectory(../embedbag embedbag)
endif()

add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE embedbag::c)
