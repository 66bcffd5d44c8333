option(HEED_TEST_BUILDS "Also test that each header compiles alone, and that other projects can use heed" ON)
heed_need_googletest()

add_library(heed_test_support STATIC support/support.cpp support/main.cpp)
target_include_directories(heed_test_support PUBLIC .)
target_compile_definitions(heed_test_support PRIVATE HEED_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(heed_test_support PUBLIC heed_common GTest::gtest)
heed_compile_quickly(heed_test_support)

set(back_ends portable)
if(CMAKE_SIZEOF_VOID_P EQUAL 4) # Only the portable back end runs there.
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND back_ends avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND back_ends neon)
endif()

# The suites are the tests that need no example program.
add_custom_target(suites)

# One program for each floor. Its files are compiled as one, since they instantiate the same templates.
function(heed_test_program name)
  heed_program(test-${name} ${ARGN})
  target_link_libraries(test-${name} PRIVATE heed_test_support)
  heed_compile_quickly(test-${name})
  set_target_properties(test-${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endfunction()

function(heed_suite name)
  heed_test_program(${name} ${ARGN})
  add_dependencies(suites test-${name})
  foreach(isa IN LISTS back_ends)
    add_test(NAME ${name}.${isa} COMMAND test-${name} --gtest_brief=1)
    set_tests_properties(${name}.${isa} PROPERTIES ENVIRONMENT HEED_ISA=${isa} SKIP_RETURN_CODE 77 LABELS suite TIMEOUT 900)
  endforeach()
endfunction()

heed_suite(core core/context_test.cpp core/limits_test.cpp core/overlap_test.cpp core/tensor_test.cpp simd/isa_test.cpp simd/math_test.cpp)
heed_suite(kernels
  problem/describe_test.cpp problem/options_test.cpp kernels/backward_test.cpp kernels/cases_test.cpp
  kernels/fast_products_test.cpp kernels/fast_test.cpp kernels/gemm_test.cpp kernels/property_test.cpp kernels/selection_test.cpp)
set_source_files_properties(kernels/gemm_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON) # It sees the kernels' text.
heed_suite(ops kernels/rows_test.cpp ops/matmul_test.cpp ops/operations_test.cpp ops/row_gradients_test.cpp
  reference/reference_test.cpp attention/attention_test.cpp attention/state_test.cpp)
heed_suite(tensors core/foreign_views_test.cpp ops/copies_test.cpp ops/numpy_test.cpp ops/tensor_property_test.cpp ops/tensors_test.cpp)
heed_suite(arguments core/arguments_test.cpp core/kinds_test.cpp)
heed_compile_unoptimised(test-arguments)
heed_suite(layers attention/classic_test.cpp attention/rope_test.cpp layers/backward_test.cpp
  layers/linear_test.cpp layers/multi_head_attention_test.cpp layers/quantised_test.cpp core/move_guard_test.cpp)
heed_suite(cache cache/cache_model_test.cpp cache/failure_test.cpp cache/kv_cache_test.cpp cache/positions_test.cpp
  cache/saved_cache_test.cpp)
heed_suite(blocks attention/linear_attention_test.cpp layers/blocks_test.cpp layers/convolution_test.cpp layers/delta_net_test.cpp
  layers/latent_attention_test.cpp layers/modern_attention_test.cpp layers/training_test.cpp layers/transformer_test.cpp)
heed_suite(modules autograd/derivatives_test.cpp train/fast_test.cpp train/faults_test.cpp train/modules_test.cpp)
heed_compile_unoptimised(test-modules)
heed_suite(io io/checkpoint_test.cpp io/gguf_test.cpp io/load_layer_test.cpp io/npy_test.cpp
  io/output_file_test.cpp io/save_layer_test.cpp releases/files_test.cpp)
heed_suite(models models/families_test.cpp models/gguf_models_test.cpp models/saved_models_test.cpp)
heed_compile_unoptimised(test-models)

if(CMAKE_CXX_FLAGS_RELEASE MATCHES "-fsanitize")
  heed_compile_unoptimised(heed_test_support test-core test-ops test-tensors test-layers test-cache test-blocks test-io)
  target_compile_definitions(heed_test_support PUBLIC HEED_SANITIZED)
else() # Sanitizers bring their own allocator.
  heed_suite(real-time layers/cost_test.cpp layers/real_time_test.cpp layers/system_calls_test.cpp)
  target_link_options(test-real-time PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--wrap=pthread_mutex_lock>)
endif()

if(HEED_BUILD_EXAMPLES AND UNIX)
  heed_suite(text examples/text_test.cpp LIBRARIES heed_text)
  heed_test_program(examples examples/embed_test.cpp examples/generate_test.cpp examples/inspect_test.cpp
    examples/mixers_test.cpp examples/programs_test.cpp examples/transcribe_test.cpp
    examples/program_test.cpp examples/settings_test.cpp examples/tutorial_test.cpp releases/flags_test.cpp LIBRARIES heed_text)
  heed_compile_unoptimised(test-examples)
  add_test(NAME examples COMMAND test-examples --gtest_brief=1)
  foreach(target test-text test-examples)
    target_compile_definitions(${target} PRIVATE HEED_PROGRAMS="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
  endforeach()
  add_dependencies(test-examples examples)
  add_executable(tokenize examples/tokenize.cpp)
  target_link_libraries(tokenize PRIVATE heed_text)
  heed_program(try_loaders examples/try_loaders.cpp)
  heed_compile_unoptimised(try_loaders)
  set_target_properties(try_loaders PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(TARGET heed-steps AND UNIX)
  include(bench/programs.cmake)
endif()

if(TARGET heed-executors)
  add_test(NAME executors COMMAND heed-executors)
endif()

include(mpi/ranks.cmake)

# A program that follows the last release's manual, which must go on working.
heed_program(release-0.3.0 releases/0.3.0/program.cpp)
heed_compile_unoptimised(release-0.3.0)
add_test(NAME release.0.3.0 COMMAND release-0.3.0 ${CMAKE_CURRENT_SOURCE_DIR}/releases)

if(HEED_TEST_BUILDS)
  include(builds.cmake)
endif()
