# Someone else's project. HOW is package, subdirectory or git; HEED is where heed lies.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(HOW STREQUAL package)
  find_package(heed 0.2.0 REQUIRED COMPONENTS io PATHS ${HEED} NO_DEFAULT_PATH)
elseif(HOW STREQUAL subdirectory)
  set(CMAKE_DISABLE_FIND_PACKAGE_nlohmann_json ON) # heed::heed needs only Eigen.
  add_subdirectory(${HEED} heed)
else()
  include(FetchContent)
  FetchContent_Declare(heed GIT_REPOSITORY ${HEED} GIT_TAG HEAD)
  FetchContent_MakeAvailable(heed)
endif()

if(TARGET heed_common)
  message(FATAL_ERROR "heed added its own programs to a consumer's build")
endif()

add_executable(consumer main.cpp)
if(HOW STREQUAL subdirectory)
  target_link_libraries(consumer PRIVATE heed::heed)
else()
  target_link_libraries(consumer PRIVATE heed::io heed::compiled)
  target_compile_options(heed-compiled-kernels PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O0>) # for a quick test
  target_compile_definitions(consumer PRIVATE WITH_FILES WITH_COMPILED)

  add_library(exported INTERFACE) # CMake refuses to export a library that links one of heed's own targets.
  target_link_libraries(exported INTERFACE heed::compiled)
  install(TARGETS exported EXPORT consumer)
  install(EXPORT consumer DESTINATION share)
endif()

if(HOW STREQUAL package AND heed_bench_FOUND)
  add_executable(kernel ../releases/0.3.0/kernel.cpp)
  target_link_libraries(kernel PRIVATE heed::bench heed::compiled)
  target_compile_options(kernel PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O1>) # The reference is slow without.
endif()

if(WITH_MPI) # Linking the target is enough to ask for it.
  add_executable(on_ranks on_ranks.cpp)
  target_link_libraries(on_ranks PRIVATE heed::mpi)
endif()
