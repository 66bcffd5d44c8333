# A project that is only configured. It takes heed from HEED_SOURCE, or else finds the package with the arguments in
# ASK, and links LINK from a folder of its own.
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES CXX)

if(HEED_SOURCE)
  add_subdirectory(${HEED_SOURCE} heed)
else()
  find_package(heed REQUIRED ${ASK})
  message(STATUS "io: ${heed_io_FOUND}, mpi: ${heed_mpi_FOUND}.")
endif()
add_subdirectory(program)
