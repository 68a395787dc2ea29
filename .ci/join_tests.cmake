# Usage, in test/:  cmake -DNAME=PATH -DSOURCES=A;B -P join_tests.cmake
# Writes PATH.cu, which holds the given test files.
include(${CMAKE_CURRENT_LIST_DIR}/../test/support/join.cmake)
embedbag_join_sources(joined ${NAME} APART SOURCES ${SOURCES})
