# The target single_header writes embedbag_single.hpp in the build folder. A parent project may have a target of that
# name, so there it is only called embedbag_single_header.
set(embedbag_single_header ${PROJECT_BINARY_DIR}/embedbag_single.hpp)
file(GLOB_RECURSE embedbag_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*)
add_custom_command(OUTPUT ${embedbag_single_header}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedbag_single_header} -P ${CMAKE_CURRENT_LIST_DIR}/amalgamate.cmake
  DEPENDS ${embedbag_headers} ${CMAKE_CURRENT_LIST_DIR}/amalgamate.cmake
  VERBATIM)
add_custom_target(embedbag_single_header DEPENDS ${embedbag_single_header})
if(PROJECT_IS_TOP_LEVEL)
  add_custom_target(single_header)
  add_dependencies(single_header embedbag_single_header)
endif()
