# Tests of how heed is built by others.

# Each header compiles alone. Eigen and the largest standard headers are parsed once for all of them.
file(GLOB_RECURSE headers RELATIVE ${PROJECT_SOURCE_DIR}/include CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/include/*.hpp)
list(REMOVE_ITEM headers heed/kernels.hpp) # The library heed::compiled is that one, alone.
function(heed_compile_alone target)
  add_library(${target} OBJECT)
  foreach(header IN LISTS ARGN)
    file(CONFIGURE OUTPUT alone/${header}.cpp CONTENT "#include <${header}>\n")
    target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/alone/${header}.cpp)
  endforeach()
  target_link_libraries(${target} PRIVATE heed::io heed_warnings)
  target_compile_definitions(${target} PRIVATE HEED_SEPARATE_KERNELS)
  target_precompile_headers(${target} PRIVATE <Eigen/Core> <memory> <ranges> <thread> <condition_variable> <mutex> <variant>)
  heed_compile_unoptimised(${target})
endfunction()
set(mpi_headers ${headers})
list(FILTER mpi_headers INCLUDE REGEX "^heed/mpi")
list(REMOVE_ITEM headers ${mpi_headers})
if(NOT TARGET benchmark::benchmark)
  list(FILTER headers EXCLUDE REGEX "^heed/bench")
endif()
set(file_headers ${headers})
list(FILTER file_headers INCLUDE REGEX "^heed/(io|models|bench)")
list(REMOVE_ITEM headers ${file_headers})
heed_compile_alone(file_headers_alone ${file_headers})
target_precompile_headers(file_headers_alone PRIVATE <filesystem> <nlohmann/json.hpp>)
heed_compile_alone(headers_alone ${headers})
set_target_properties(headers_alone file_headers_alone PROPERTIES EXCLUDE_FROM_ALL ON) # ./run matrix builds these.
target_link_libraries(file_headers_alone PRIVATE $<TARGET_NAME_IF_EXISTS:benchmark::benchmark>)

# The code in the docs.
function(heed_extract_code output)
  add_custom_command(OUTPUT ${output} DEPENDS ${ARGN} docs/extract.cmake VERBATIM
    COMMAND ${CMAKE_COMMAND} "-DPAGES=${ARGN}" -DOUTPUT=${output} -P ${CMAKE_CURRENT_SOURCE_DIR}/docs/extract.cmake)
endfunction()
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
list(FILTER pages EXCLUDE REGEX "/(mpi|tutorial).md$") # examples/tutorial_test.cpp checks the tutorial.
heed_extract_code(from_docs.cpp ${pages})
heed_program(test-docs from_docs.cpp LIBRARIES heed_test_support)
heed_compile_unoptimised(test-docs)
add_test(NAME docs COMMAND test-docs)

if(MPI_CXX_FOUND)
  heed_compile_alone(mpi_alone ${mpi_headers})
  heed_extract_code(from_mpi_docs.cpp ${PROJECT_SOURCE_DIR}/docs/mpi.md)
  target_sources(mpi_alone PRIVATE from_mpi_docs.cpp)
  target_link_libraries(mpi_alone PRIVATE heed::mpi heed_test_support)
  target_compile_definitions(mpi_alone PRIVATE WITH_MPI)
endif()

add_test(NAME floors COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/include/heed -P ${CMAKE_CURRENT_SOURCE_DIR}/floors.cmake)

# A file that calls attention and matmul, but does not ask for 16-bit products, compiles none of their kernels.
if(CMAKE_NM AND NOT MSVC)
  add_library(in_float OBJECT matrix/in_float.cpp)
  target_link_libraries(in_float PRIVATE heed::heed)
  heed_compile_unoptimised(in_float)
  add_test(NAME no_fast_kernels COMMAND ${CMAKE_NM} $<TARGET_OBJECTS:in_float>)
  set_tests_properties(no_fast_kernels PROPERTIES
    PASS_REGULAR_EXPRESSION FloatKernel FAIL_REGULAR_EXPRESSION "Int16Form|round_lanes")
endif()

function(heed_consumer how where)
  add_test(NAME consumer.${how} COMMAND ${CMAKE_CTEST_COMMAND}
    --build-and-test ${CMAKE_CURRENT_SOURCE_DIR}/consumer ${CMAKE_CURRENT_BINARY_DIR}/consumer-${how}
    --build-generator ${CMAKE_GENERATOR} --build-noclean
    --build-options -DHOW=${how} -DHEED=${where} -DWITH_MPI=${MPI_CXX_FOUND} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
    --test-command consumer)
endfunction()

# These projects find their own dependencies, so they need them installed and not downloaded.
if(NOT (Eigen3_FOUND AND nlohmann_json_FOUND AND HEED_INSTALL))
  heed_leave_out("the tests consumer.* and dependencies" "they need HEED_INSTALL, and Eigen and nlohmann/json installed")
  return()
endif()
set(installed ${CMAKE_CURRENT_BINARY_DIR}/installed)
add_test(NAME install COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${installed})
set_tests_properties(install PROPERTIES FIXTURES_SETUP installed)
heed_consumer(subdirectory ${PROJECT_SOURCE_DIR})
heed_consumer(package ${installed})
set_tests_properties(consumer.package PROPERTIES FIXTURES_REQUIRED installed)
if(benchmark_FOUND)
  set_tests_properties(consumer.package PROPERTIES FIXTURES_SETUP consumer)
  add_test(NAME consumer.bench COMMAND ${CMAKE_CURRENT_BINARY_DIR}/consumer-package/kernel
    --heads 1 --queries 1 --benchmark_filter=shape/mine --benchmark_min_time=0.001)
  set_tests_properties(consumer.bench PROPERTIES FIXTURES_REQUIRED consumer PASS_REGULAR_EXPRESSION "over_heed.*shape/mine/")
endif()
if(UNIX)
  add_test(NAME dependencies COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/dependencies/run.sh ${CMAKE_COMMAND} ${installed})
  set_tests_properties(dependencies PROPERTIES FIXTURES_REQUIRED installed ENVIRONMENT CXX=${CMAKE_CXX_COMPILER})
endif()
