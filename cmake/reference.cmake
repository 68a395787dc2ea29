# The `reference` target: Doxygen's pages of the public names, in html/ of the build folder.
find_package(Doxygen QUIET)
if(DOXYGEN_FOUND)
  set(DOXYGEN_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set(DOXYGEN_STRIP_FROM_PATH ${PROJECT_SOURCE_DIR}/include)
  set(DOXYGEN_INCLUDE_PATH ${PROJECT_SOURCE_DIR}/include)
  set(DOXYGEN_FILE_PATTERNS *.hpp)
  set(DOXYGEN_EXTRACT_ALL YES)
  set(DOXYGEN_EXCLUDE_SYMBOLS detail embedbag::detail*)
  set(DOXYGEN_HAVE_DOT NO)
  set(DOXYGEN_QUIET YES)
  set(DOXYGEN_WARN_AS_ERROR FAIL_ON_WARNINGS)
  set(DOXYGEN_MACRO_EXPANSION YES)
  set(DOXYGEN_PREDEFINED EMBEDBAG_INLINE= EMBEDBAG_LAMBDA= EMBEDBAG_COLD= EMBEDBAG_HOST_DEVICE=
    "EMBEDBAG_NOT_ON_TEMPORARY(name)=")
  # Users never spell the versioned namespace.
  set(DOXYGEN_INPUT_FILTER "sed 's/::inline EMBEDBAG_[A-Z]*//g'")
  doxygen_add_docs(reference ${PROJECT_SOURCE_DIR}/include)
endif()
