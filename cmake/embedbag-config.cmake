include(CMakeFindDependencyMacro)
find_dependency(Threads)

include(${CMAKE_CURRENT_LIST_DIR}/embedbag-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/components.cmake)

foreach(embedbag_component IN LISTS embedbag_FIND_COMPONENTS ITEMS kernels)
  embedbag_find_component(${embedbag_component})
  if(embedbag_FIND_REQUIRED_${embedbag_component} AND NOT embedbag_${embedbag_component}_FOUND)
    set(embedbag_FOUND FALSE)
    return()
  endif()
endforeach()
