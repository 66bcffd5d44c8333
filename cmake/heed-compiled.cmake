# heed::compiled: the kernels as a static library, so that the files which link it compile none. It is built in the
# project that uses it, with that project's compiler, and only if something links it. This file serves both heed's
# source tree and its installed package.
if(CMAKE_CXX_COMPILER_LOADED AND NOT TARGET heed::compiled)
  add_library(heed-compiled-kernels STATIC EXCLUDE_FROM_ALL "${CMAKE_CURRENT_LIST_DIR}/heed-kernels.cpp")
  set_target_properties(heed-compiled-kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(heed-compiled-kernels PUBLIC HEED_SEPARATE_KERNELS)
  target_link_libraries(heed-compiled-kernels PUBLIC heed::heed)
  target_compile_options(heed-compiled-kernels PRIVATE "$<$<CXX_COMPILER_ID:MSVC>:/bigobj>")
  # Unoptimised kernels are too slow to use, even in a debug build.
  target_compile_options(heed-compiled-kernels PRIVATE "$<$<CXX_COMPILER_ID:GNU,Clang,AppleClang>:-fno-fast-math>"
    "$<$<AND:$<CXX_COMPILER_ID:GNU,Clang,AppleClang>,$<NOT:$<CONFIG:Release,RelWithDebInfo,MinSizeRel>>>:-O2>")

  # Unlike an alias, an imported target can be named by a library that its own project exports.
  add_library(heed::compiled INTERFACE IMPORTED GLOBAL)
  target_link_libraries(heed::compiled INTERFACE heed-compiled-kernels)
endif()
