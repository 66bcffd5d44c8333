heed_program(heed-bench
  cliffs.cpp decode.cpp heap.cpp main.cpp mixers.cpp modern.cpp modules.cpp options.cpp products.cpp scaling.cpp serving.cpp small_calls.cpp
  sweep.cpp threads.cpp
  LIBRARIES heed::bench)
set_target_properties(heed-bench PROPERTIES UNITY_BUILD ON)

heed_program(heed-time time.cpp LIBRARIES heed_program_support)

heed_program(heed-cores cores.cpp LIBRARIES heed_program_support)

heed_program(heed-losses losses.cpp LIBRARIES heed_program_support)
target_compile_definitions(heed-losses PRIVATE HEED_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# What compare/ loads, to time heed and its peers in one process.
add_library(heed_bridge MODULE bridge.cpp bridge_layers.cpp bridge_linear.cpp bridge_training.cpp)
set_target_properties(heed_bridge PROPERTIES
  UNITY_BUILD ON PREFIX "" SUFFIX ".so" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin WINDOWS_EXPORT_ALL_SYMBOLS ON)
target_link_libraries(heed_bridge PRIVATE heed_common)

# No test runs these, so each is built by its own command of ./run. The linter compiles them in CI.
set_target_properties(heed-bench heed-cores heed-losses heed_bridge PROPERTIES EXCLUDE_FROM_ALL ON)

# ./run api writes these files from its table, and then builds them.
file(GLOB api_cases CONFIGURE_DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/api/*.cpp)
add_library(heed_api MODULE EXCLUDE_FROM_ALL api.cpp ${api_cases})
set_target_properties(heed_api PROPERTIES PREFIX "" SUFFIX ".so" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_include_directories(heed_api PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_precompile_headers(heed_api PRIVATE api.hpp)
target_link_libraries(heed_api PRIVATE heed::compiled heed::io)
