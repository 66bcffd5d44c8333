# How heed's own tests, examples and benchmarks are built. None of this reaches a project that uses heed.
option(HEED_WERROR "Make warnings errors in heed's own programs" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# What this machine cannot build or test is listed in left_out.txt, which ./run prints.
file(WRITE ${PROJECT_BINARY_DIR}/left_out.txt "")
function(heed_leave_out what why)
  message(STATUS "heed: left out ${what}: ${why}")
  file(APPEND ${PROJECT_BINARY_DIR}/left_out.txt "Left out ${what}: ${why}.\n")
endfunction()

# heed uses MPI's C interface, so its own programs go without the old C++ one, which does not pass their warnings.
if(PROJECT_IS_TOP_LEVEL)
  set(MPI_CXX_SKIP_MPICXX ON CACHE BOOL "")
endif()
heed_find_mpi()
set(heed_without_mpi "no working MPI was found (on Debian, libopenmpi-dev and openmpi-bin)")

add_library(heed_warnings INTERFACE)
if(MSVC)
  target_compile_options(heed_warnings INTERFACE /W4 /bigobj $<$<BOOL:${HEED_WERROR}>:/WX>)
else()
  target_compile_options(heed_warnings INTERFACE
    -Wall -Wextra -Wpedantic -Wshadow -Wconversion $<$<BOOL:${HEED_WERROR}>:-Werror>)
endif()

# What every program links.
target_link_libraries(heed-compiled-kernels PRIVATE heed_warnings)
add_library(heed_common INTERFACE)
target_link_libraries(heed_common INTERFACE heed::compiled heed::io heed_warnings)

function(heed_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" LIBRARIES)
  add_executable(${name} ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE heed_common ${arg_LIBRARIES})
endfunction()

# For programs that spend their time in the kernels and not in their own code. It halves their build.
function(heed_compile_quickly)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE $<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:-Og>)
  endforeach()
endfunction()

# For code that takes far longer to optimise than to run.
function(heed_compile_unoptimised)
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-O0>)
  endforeach()
endfunction()
