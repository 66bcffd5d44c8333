# The tests that mpirun starts, on this machine alone.
if(NOT MPI_CXX_FOUND)
  heed_leave_out("the tests mpi.*" "${heed_without_mpi}")
  return()
elseif(NOT MPIEXEC_EXECUTABLE)
  heed_leave_out("the tests mpi.*" "MPI's library was found, but not its mpiexec")
  return()
endif()

heed_test_program(mpi mpi/ranks_test.cpp LIBRARIES heed::mpi)
add_dependencies(suites test-mpi)

# Open MPI: allow root and more ranks than cores, keep to shared memory, and do not report its own leaks.
set(mpi_settings OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
  PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
  OMPI_MCA_btl_vader_single_copy_mechanism=none OMPI_MCA_mpi_yield_when_idle=1 ASAN_OPTIONS=detect_leaks=0)

function(heed_mpi_test name ranks program)
  add_test(NAME mpi.${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(mpi.${name} PROPERTIES ENVIRONMENT "${mpi_settings}" TIMEOUT 300 RESOURCE_LOCK mpirun)
endfunction()

foreach(ranks RANGE 1 5)
  heed_mpi_test(${ranks} ${ranks} test-mpi --gtest_brief=1)
  set_tests_properties(mpi.${ranks} PROPERTIES LABELS suite)
endforeach()
if(TARGET heed-long-context)
  heed_mpi_test(long-context 3 heed-long-context --tokens 1001 --check)
endif()
