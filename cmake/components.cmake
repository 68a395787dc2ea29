# A component is one file in components/. It looks for its dependency on the consumer's machine and, if that is there,
# defines embedbag::<name>. The same files serve the source tree and the installed package.

# Defines embedbag::<name> if it can. Sets embedbag_<name>_FOUND, and embedbag_NOT_FOUND_MESSAGE on failure.
function(embedbag_find_component name)
  set(recipe ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/components/${name}.cmake)
  if(NOT EXISTS ${recipe})
    set(problem "does not exist")
  elseif(NOT TARGET embedbag::${name})
    include(${recipe})
  endif()

  if(TARGET embedbag::${name})
    set(embedbag_${name}_FOUND TRUE PARENT_SCOPE)
  else()
    set(embedbag_${name}_FOUND FALSE PARENT_SCOPE)
    set(embedbag_NOT_FOUND_MESSAGE "embedbag's component '${name}' ${problem}." PARENT_SCOPE)
  endif()
endfunction()

# Defines embedbag::<name> as the library plus the given targets.
function(embedbag_define_component name)
  add_library(embedbag::${name} INTERFACE IMPORTED ${embedbag_component_scope})
  target_link_libraries(embedbag::${name} INTERFACE embedbag::embedbag ${ARGN})
endfunction()
