# heed::compiled: the kernels as a static library, so that the files which link it compile none. It is built in the
# project that uses it, with that project's compiler, and only if something links it. This file serves both heed's
# source tree and its installed package.
if(NOT TARGET heed::compiled)
  file(CONFIGURE OUTPUT heed_kernels.cpp CONTENT "#include <heed/kernels.hpp>\n")
  add_library(heed_compiled STATIC EXCLUDE_FROM_ALL "${CMAKE_CURRENT_BINARY_DIR}/heed_kernels.cpp")
  add_library(heed::compiled ALIAS heed_compiled)
  set_target_properties(heed_compiled PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(heed_compiled PUBLIC HEED_SEPARATE_KERNELS)
  target_link_libraries(heed_compiled PUBLIC heed::heed)
  # Unoptimised kernels are too slow to use, even in a debug build.
  target_compile_options(heed_compiled PRIVATE "$<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-fno-fast-math>"
    "$<$<AND:$<CXX_COMPILER_ID:GNU,Clang,AppleClang>,$<NOT:$<CONFIG:Release,RelWithDebInfo,MinSizeRel>>>:-O2>")
endif()
