# embedbag::cuda. Thrust's device system stays the consumer's choice: CUDA, unless THRUST_DEVICE_SYSTEM is defined.
find_package(CUDAToolkit QUIET)
find_path(EMBEDBAG_THRUST_DIR thrust/version.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS}
  PATH_SUFFIXES cccl
  DOC "The folder that holds thrust/, for files that nvcc does not compile")
if(NOT EMBEDBAG_THRUST_DIR)
  set(problem "needs Thrust: install the CUDA toolkit or libthrust-dev, or set EMBEDBAG_THRUST_DIR")
  return()
endif()

embedbag_define_component(cuda)
target_link_libraries(embedbag::cuda INTERFACE ${CMAKE_DL_LIBS})  # NVTX loads the profiler

# nvcc brings its own Thrust.
foreach(folder IN LISTS EMBEDBAG_THRUST_DIR CUDAToolkit_INCLUDE_DIRS)
  target_include_directories(embedbag::cuda INTERFACE $<$<COMPILE_LANGUAGE:CXX>:${folder}>)
endforeach()

if(CMAKE_VERSION VERSION_LESS 3.25.2)  # These do not know that nvcc has C++20.
  target_compile_options(embedbag::cuda INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
else()
  target_compile_features(embedbag::cuda INTERFACE cuda_std_20)
endif()
