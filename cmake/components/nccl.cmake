# embedbag::nccl, which brings embedbag::cuda.
embedbag_find_component(cuda)
find_package(CUDAToolkit QUIET)
set(hints ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_TARGET_DIR} ${NCCL_ROOT} $ENV{NCCL_ROOT})
find_path(EMBEDBAG_NCCL_DIR nccl.h HINTS ${hints} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include
  DOC "The folder that holds nccl.h")
# NCCL's pip package has only the versioned name.
find_library(EMBEDBAG_NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR HINTS ${hints} ${CUDAToolkit_LIBRARY_DIR}
  PATH_SUFFIXES lib lib64)
if(NOT TARGET embedbag::cuda OR NOT EMBEDBAG_NCCL_DIR OR NOT EMBEDBAG_NCCL_LIBRARY)
  set(problem "needs the CUDA toolkit and NCCL 2.7 or later: install libnccl-dev, or set NCCL_ROOT")
  return()
endif()

embedbag_define_component(nccl embedbag::cuda ${EMBEDBAG_NCCL_LIBRARY})
target_include_directories(embedbag::nccl INTERFACE ${EMBEDBAG_NCCL_DIR})
