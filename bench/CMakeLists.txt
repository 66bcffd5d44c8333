heed_program(heed-bench
  cliffs.cpp decode.cpp heap.cpp main.cpp mixers.cpp modern.cpp modules.cpp options.cpp products.cpp scaling.cpp serving.cpp small_calls.cpp
  sweep.cpp threads.cpp
  LIBRARIES heed::bench)
set_target_properties(heed-bench PROPERTIES UNITY_BUILD ON)

heed_program(heed-time time.cpp LIBRARIES heed_program_support)

heed_program(heed-losses losses.cpp LIBRARIES heed_program_support)
target_compile_definitions(heed-losses PRIVATE HEED_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

# What compare/ loads, to time heed and its peers in one process.
add_library(heed_bridge MODULE bridge.cpp bridge_layers.cpp bridge_linear.cpp bridge_rows.cpp bridge_tensors.cpp bridge_training.cpp)
set_target_properties(heed_bridge PROPERTIES
  UNITY_BUILD ON PREFIX "" SUFFIX ".so" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin WINDOWS_EXPORT_ALL_SYMBOLS ON)
target_link_libraries(heed_bridge PRIVATE heed_common)
