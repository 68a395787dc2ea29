# embedbag_benchmark(NAME SOURCE... [LINK LIBRARY...]) adds a program to the target `benchmarks`.
add_custom_target(benchmarks)
function(embedbag_benchmark name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LINK)
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE embedbag::embedbag ${arg_LINK})
  add_dependencies(benchmarks ${name})
endfunction()

# What bench/compare loads beside PyTorch.
add_library(compare MODULE
  compare/collection.cpp compare/convert.cpp compare/engine.cpp compare/floor.cpp compare/lookup.cpp
  compare/serving.cpp compare/update.cpp)
target_link_libraries(compare PRIVATE embedbag::embedbag)
set_target_properties(compare PROPERTIES CXX_VISIBILITY_PRESET hidden)
add_dependencies(benchmarks compare)

embedbag_benchmark(files files.cpp)
embedbag_benchmark(layouts layouts.cpp)
embedbag_benchmark(large_lookup build_times/large_lookup.cpp)
embedbag_benchmark(one_lookup build_times/one_lookup.cpp)
embedbag_benchmark(trainer build_times/trainer.cpp)

embedbag_find_component(c)
embedbag_benchmark(c_requests c_requests.cpp LINK embedbag::c)

find_package(benchmark QUIET)
if(benchmark_FOUND)
  embedbag_benchmark(host_bench host_bench.cpp LINK benchmark::benchmark_main)
else()
  message(STATUS "Google Benchmark is not installed: leaving out the programs that need it")
endif()

# What bench/als loads beside the `implicit` package.
if(TARGET embedbag::eigen)
  add_library(als_fit MODULE als/fit.cpp)
  target_link_libraries(als_fit PRIVATE embedbag::eigen)
  add_dependencies(benchmarks als_fit)
endif()

# What bench/fit and bench/retrieval build for themselves.
add_library(fit_convert MODULE fit/convert.cpp)
target_link_libraries(fit_convert PRIVATE embedbag::embedbag)
add_library(retrieval_search MODULE retrieval/search.cpp)
target_link_libraries(retrieval_search PRIVATE embedbag::embedbag)
add_dependencies(benchmarks fit_convert retrieval_search)

find_package(absl QUIET)
if(absl_FOUND)
  embedbag_benchmark(dynamic_bench dynamic/main.cpp LINK absl::flat_hash_map)
  embedbag_benchmark(live_bench live/main.cpp LINK absl::flat_hash_map)
  target_compile_options(live_bench PRIVATE -ftree-vectorize)  # for the plain loop that it is compared with
else()
  message(STATUS "Abseil is not installed: leaving out dynamic_bench and live_bench")
endif()

embedbag_find_component(mpi)
if(embedbag_mpi_FOUND)
  embedbag_benchmark(sharded_step sharded_step.cpp LINK embedbag::mpi)
  target_compile_definitions(sharded_step PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
endif()

# What bench/gpu loads beside PyTorch.
if(CMAKE_CUDA_COMPILER_LOADED AND TARGET embedbag::cuda)
  add_library(gpu_calls MODULE gpu/calls.cu)
  target_link_libraries(gpu_calls PRIVATE embedbag::cuda)
  target_compile_options(gpu_calls PRIVATE -O2)
  add_dependencies(benchmarks gpu_calls)
endif()
