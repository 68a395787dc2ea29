include_directories(${CMAKE_CURRENT_SOURCE_DIR})

foreach(name clicks quickstart recommend shrink)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE embedbag::embedbag)
endforeach()
add_custom_target(run_recommend COMMAND recommend USES_TERMINAL)

if(TARGET embedbag::eigen)
  add_executable(als als.cpp)
  target_link_libraries(als PRIVATE embedbag::eigen)
else()
  message(STATUS "Eigen is not installed: leaving out the als example")
endif()

# For the GPU where there is an nvcc, and otherwise for Thrust's OpenMP system.
if(CMAKE_CUDA_COMPILER_LOADED AND TARGET embedbag::cuda)
  add_executable(train_gpu train_gpu.cu)
  target_link_libraries(train_gpu PRIVATE embedbag::cuda)
elseif(TARGET embedbag_cuda_on_openmp)
  embedbag_sources_as(cpp source train_gpu.cu)
  add_executable(train_gpu ${source})
  target_link_libraries(train_gpu PRIVATE embedbag_cuda_on_openmp)
endif()
