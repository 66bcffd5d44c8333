cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

find_package(heed REQUIRED CONFIG)
add_executable(consumer ../../consumer/main.cpp)
target_link_libraries(consumer PRIVATE heed::heed)
if(WITH_IO)
  target_link_libraries(consumer PRIVATE heed::io heed::compiled)
  target_compile_options(heed-compiled-kernels PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O0>) # for a quick test
  target_compile_definitions(consumer PRIVATE WITH_FILES WITH_COMPILED)
endif()
