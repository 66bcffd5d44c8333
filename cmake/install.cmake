include(CMakePackageConfigHelpers)

set(heed_package_dir ${CMAKE_INSTALL_DATADIR}/cmake/heed)
install(DIRECTORY include/heed DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR})

# An export set for each, so that heed::heed can be found where the other dependencies cannot.
foreach(target heed heed_bench heed_io heed_models heed_mpi)
  install(TARGETS ${target} EXPORT ${target}_targets)
  install(EXPORT ${target}_targets NAMESPACE heed:: DESTINATION ${heed_package_dir})
endforeach()

write_basic_package_version_file(heed-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)
install(FILES cmake/heed-compiled.cmake cmake/heed-config.cmake cmake/heed-kernels.cpp cmake/heed-mpi.cmake
  ${PROJECT_BINARY_DIR}/heed-config-version.cmake DESTINATION ${heed_package_dir})

# heed.pc finds the headers from where it lies, so the installed folder can be moved.
file(RELATIVE_PATH heed_up_to_prefix ${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
file(RELATIVE_PATH heed_down_to_include ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/heed.pc.in heed.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/heed.pc DESTINATION ${CMAKE_INSTALL_DATADIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_PACKAGE_FILE_NAME heed-${PROJECT_VERSION})
  include(CPack)
endif()
