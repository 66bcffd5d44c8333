heed_need_benchmark()

add_library(heed_machine STATIC machine.cpp)
set_target_properties(heed_machine PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(heed_machine PRIVATE .)
target_link_libraries(heed_machine PUBLIC heed_common)

heed_program(heed-bench decode.cpp heap.cpp mixers.cpp options.cpp products.cpp scaling.cpp suite.cpp threads.cpp
  LIBRARIES heed_machine benchmark::benchmark_main)
set_target_properties(heed-bench PROPERTIES UNITY_BUILD ON)

heed_program(heed-time time.cpp LIBRARIES heed_machine heed_program_support)

# What compare/ loads, to time heed and its peers in one process.
add_library(heed_bridge MODULE bridge.cpp bridge_rows.cpp)
set_target_properties(heed_bridge PROPERTIES
  UNITY_BUILD ON PREFIX "" SUFFIX ".so" LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin WINDOWS_EXPORT_ALL_SYMBOLS ON)
target_link_libraries(heed_bridge PRIVATE heed_machine)
