embedbag_glob_tests(sources *_test.cpp)
embedbag_add_tests(examples_tests SOURCES ${sources})
if(TARGET examples_tests)
  target_include_directories(examples_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples)
endif()

# Runs an example on its own made-up data, with any further arguments, and looks for `pattern` in what it prints.
function(embedbag_test_example name pattern)
  if(TARGET ${name} AND (NOT EMBEDBAG_TEST_FILTER OR "examples/${name}" MATCHES "${EMBEDBAG_TEST_FILTER}"))
    add_test(NAME example_${name} COMMAND ${name} ${ARGN})
    set_tests_properties(example_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${pattern}")
  endif()
endfunction()

set(programs als clicks languages_train online_server online_trainer recommend shrink tutorial_serve tutorial_train)
foreach(name IN LISTS programs)
  if(TARGET ${name} AND (NOT EMBEDBAG_TEST_FILTER OR "examples/${name}" MATCHES "${EMBEDBAG_TEST_FILTER}"))
    add_test(NAME example_${name}_usage COMMAND sh -c "$0 --help && ! $0 -x && ! $0 file --unknown && echo refused"
      $<TARGET_FILE:${name}>)
    set_tests_properties(example_${name}_usage PROPERTIES PASS_REGULAR_EXPRESSION
      "^usage: .*unexpected argument -x\n.*unexpected argument --unknown\n.*refused\n$")
  endif()
endforeach()

embedbag_test_example(quickstart "step 4: out")
# Knowing each listener's genre gives a recall near 0.55, and popularity 0.03.
embedbag_test_example(recommend "\nrecall@20 0\\.[4-6][0-9]*\npopularity recall@20 0\\.0")
embedbag_test_example(als "\nrecall@20 0\\.[4-6][0-9]*\npopularity recall@20 0\\.0.* linear_solver\n" --trace als.json)
if(TEST example_als)
  add_test(NAME example_als_options COMMAND als --factors 16 --regularization 0.001 --unobserved-weight 0.03 --epochs 3)
  set_tests_properties(example_als_options PROPERTIES PASS_REGULAR_EXPRESSION
    "\n16 factors, regularization 0\\.001, unobserved weight 0\\.03\n.*epoch  3 of 3: .*\nrecall@20 0\\.[3-6]")
endif()
embedbag_test_example(shrink " 3 +2  f32 +q4 +24 +15 .* users\n.*3 converted, 0 copied"
  ${PROJECT_SOURCE_DIR}/test/fixtures/checkpoint_version_1.safetensors shrunk.safetensors q4)
if(TEST example_shrink)
  add_test(NAME example_shrink_keys COMMAND shrink ${PROJECT_SOURCE_DIR}/test/fixtures/checksums.safetensors keyed.safetensors f16)
  add_test(NAME example_shrink_index COMMAND shrink ${PROJECT_SOURCE_DIR}/test/golden/files/model.safetensors.index.json
    joined.safetensors nbit4 nbit.exact)
  set_tests_properties(example_shrink_index PROPERTIES
    PASS_REGULAR_EXPRESSION " 8 +48  f32 +nbit4 +1536 +224 .*1 converted, 20 copied: 15034 bytes")
  add_executable(shrunk_keys shrunk_keys.cpp)
  target_link_libraries(shrunk_keys PRIVATE embedbag_test_support)
  add_test(NAME example_shrink_keys_load COMMAND shrunk_keys keyed.safetensors)
  set_tests_properties(example_shrink_keys PROPERTIES FIXTURES_SETUP shrunk)
  set_tests_properties(example_shrink_keys_load PROPERTIES FIXTURES_REQUIRED shrunk)
  embedbag_add_tests(shrink_runs SOURCES shrink_runs.cpp)
  add_dependencies(shrink_runs shrink)
  set_property(TEST shrink_runs APPEND PROPERTY ENVIRONMENT SHRINK=$<TARGET_FILE:shrink>)
endif()
if(TARGET tutorial_train AND (NOT EMBEDBAG_TEST_FILTER OR "examples/tutorial" MATCHES "${EMBEDBAG_TEST_FILTER}"))
  add_test(NAME example_tutorial COMMAND sh -c "$0 --save tutorial.safetensors &&
    $1 tutorial.safetensors tutorial-q4.safetensors q4 && $2 tutorial-q4.safetensors jazz-1 jazz-2 &&
    $2 tutorial-q4.safetensors"
    $<TARGET_FILE:tutorial_train> $<TARGET_FILE:shrink> $<TARGET_FILE:tutorial_serve>)
  string(REPEAT "jazz-[0-9]+ [0-9.]+\n" 5 five_of_the_genre)
  string(REPEAT "[^\n]+ 0\\.00\n" 5 five_for_no_history)
  set_tests_properties(example_tutorial PROPERTIES
    PASS_REGULAR_EXPRESSION "\nrecall@20 0\\.[4-6].*\n${five_of_the_genre}${five_for_no_history}")
endif()
# Knowing the kinds of reader and ad gives an AUC near 0.85, and no single feature more than 0.5.
embedbag_test_example(clicks "\nauc 0\\.8")
if(TEST example_clicks)
  add_test(NAME example_clicks_dynamic COMMAND clicks --dynamic --trace clicks.json)
  set_tests_properties(example_clicks_dynamic PROPERTIES PASS_REGULAR_EXPRESSION "\nauc 0\\.8.* insert\n")
endif()
if(TARGET online_server AND (NOT EMBEDBAG_TEST_FILTER OR "examples/online" MATCHES "${EMBEDBAG_TEST_FILTER}"))
  add_test(NAME example_online
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/online $<TARGET_FILE:online_trainer> $<TARGET_FILE:online_server>)
endif()
if(NOT CMAKE_CUDA_COMPILER_LOADED)
  embedbag_test_example(als_gpu "\nrecall@20 0\\.[4-6]")
  embedbag_test_example(train_gpu "step   0: mean squared error 2\\..*step 200: mean squared error 0\\.000")
endif()

embedbag_find_component(mpi)
if(TARGET sharded_clicks AND MPIEXEC_EXECUTABLE
    AND (NOT EMBEDBAG_TEST_FILTER OR "examples/sharded_clicks" MATCHES "${EMBEDBAG_TEST_FILTER}"))
  embedbag_add_mpi_run(example_sharded_clicks_dynamic 2 sharded_clicks --dynamic)
  set_tests_properties(example_sharded_clicks_dynamic PROPERTIES PASS_REGULAR_EXPRESSION "\nauc 0\\.8")
  get_test_property(example_sharded_clicks_dynamic ENVIRONMENT environment)
  add_test(NAME example_sharded_clicks COMMAND ${CMAKE_COMMAND} -D MPIRUN=${MPIEXEC_EXECUTABLE}
    -D PROGRAM=$<TARGET_FILE:sharded_clicks> -P ${CMAKE_CURRENT_SOURCE_DIR}/same_auc.cmake)
  set_tests_properties(example_sharded_clicks PROPERTIES ENVIRONMENT "${environment}" RESOURCE_LOCK mpi)
endif()
