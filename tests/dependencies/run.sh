#!/usr/bin/env bash
# run.sh CMAKE INSTALLED-HEED configures heed, and projects that use it, with each optional dependency present, absent
# and half present. MPI is a mock, so the result does not depend on what this machine has.
set -euo pipefail
cmake=$1
installed=$2
here=$(cd "$(dirname "$0")" && pwd)
root=$(dirname "$(dirname "$here")")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export PKG_CONFIG_LIBDIR=$scratch PKG_CONFIG_PATH= # FindMPI asks pkg-config too.

# make_mpi NAME makes as much of an MPI as CMake's FindMPI looks at.
make_mpi() {
  mkdir -p "$1"/{bin,include,lib}
  printf '%s\n' '#define MPI_VERSION 3' '#define MPI_SUBVERSION 1' 'extern "C" int MPI_Init(int*, char***);' \
    'extern "C" int MPI_Finalize();' >"$1/include/mpi.h"
  echo 'extern "C" { int MPI_Init(int*, char***) { return 0; } int MPI_Finalize() { return 0; } }' |
    "${CXX:-c++}" -shared -fPIC -x c++ - -o "$1/lib/libmockmpi.so"
  printf '#!/bin/sh\necho c++ -I%s -L%s -lmockmpi\n' "$PWD/$1/include" "$PWD/$1/lib" >"$1/bin/mpicxx"
  chmod +x "$1/bin/mpicxx"
}
make_mpi whole
make_mpi headless
echo '#error no header' >headless/include/mpi.h # As with Debian's openmpi-bin alone, but this hides any real one too.
mpi_present=(-DMPI_CXX_COMPILER="$PWD/whole/bin/mpicxx" -DMPIEXEC_EXECUTABLE="$cmake")
mpi_no_launcher=(-DMPI_CXX_COMPILER="$PWD/whole/bin/mpicxx" -DMPIEXEC_EXECUTABLE=)
mpi_no_header=(-DMPI_CXX_COMPILER="$PWD/headless/bin/mpicxx" -DMPIEXEC_EXECUTABLE="$cmake" -DMPI_SKIP_GUESSING=ON)
mpi_absent=(-DMPI_SKIP_COMPILER_WRAPPER=ON -DMPI_SKIP_GUESSING=ON -DMPI_ASSUME_NO_BUILTIN_MPI=ON -DMPIEXEC_EXECUTABLE=)

json_absent=(-DCMAKE_DISABLE_FIND_PACKAGE_nlohmann_json=ON)
mkdir old_json
touch old_json/nlohmann_jsonConfig.cmake
echo 'set(PACKAGE_VERSION 3.1.0)' >old_json/nlohmann_jsonConfigVersion.cmake
json_too_old=(-Dnlohmann_json_DIR="$PWD/old_json" -DCMAKE_FIND_ROOT_PATH="$PWD" -DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY)

openmp_absent=(-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON)
openmp_no_library=(-DOpenMP_CXX_FLAGS=-fopenmp -DOpenMP_CXX_LIB_NAMES=omp -DOpenMP_omp_LIBRARY=NOTFOUND)

# configure passes|fails SOURCE FLAGS... Each source keeps one build folder, which saves testing the compiler again,
# and also shows that a dependency is noticed when it comes or goes.
configure() {
  local outcome=passes
  build=$(basename "$2")-build
  echo "== ${*:3}"
  "$cmake" -S "$2" -B "$build" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -U{'MPI*','OpenMP*','CMAKE_DISABLE_FIND*','CMAKE_FIND_ROOT*',nlohmann_json_DIR,HEED_SOURCE,ASK,LINK} "${@:3}" >log 2>&1 ||
    outcome=fails
  [[ $outcome == "$1" ]] || give_up "configuring $outcome"
}
give_up() { cat log; echo "FAILED: $1"; exit 1; }
has() { grep -qF -- "$2" "$1" || give_up "$1 lacks '$2'"; }
lacks() { ! grep -qF -- "$2" "$1" || give_up "$1 has '$2'"; }
compiles() { has "$build/compile_commands.json" "$1"; }
skips() { lacks "$build/compile_commands.json" "$1"; }

own=("$root" -DHEED_BUILD_BENCHMARKS=OFF)
for state in absent no_header; do
  flags="mpi_$state[@]"
  [[ $state == absent ]] && openmp=("${openmp_absent[@]}") || openmp=("${openmp_no_library[@]}")
  configure passes "${own[@]}" "${!flags}" "${openmp[@]}"
  for file in long_context.cpp test-mpi heed/mpi executors.cpp; do skips $file; done
  for what in 'the tests mpi.*: no working MPI' heed-long-context heed-executors; do has "$build/left_out.txt" "$what"; done
done
configure passes "${own[@]}" "${mpi_no_launcher[@]}"
compiles long_context.cpp
skips test-mpi
has "$build/left_out.txt" 'not its mpiexec'
configure passes "${own[@]}" "${mpi_present[@]}" -DOpenMP_CXX_FLAGS=-fopenmp -DOpenMP_CXX_LIB_NAMES=m -DOpenMP_m_LIBRARY=m
for file in long_context.cpp test-mpi heed/mpi executors.cpp whole/include; do compiles $file; done
for what in MPI OpenMP; do lacks "$build/left_out.txt" $what; done

consumer=$here/consumer
package=-Dheed_DIR=$installed/share/cmake/heed
for from in "$package" -DHEED_SOURCE="$root"; do
  configure passes "$consumer" "$from" -DLINK=heed::models
  lacks "$build/CMakeCache.txt" MPI_CXX_COMPILER # Nothing searched for it.
  configure passes "$consumer" "$from" -DLINK=heed::mpi "${mpi_present[@]}"
  compiles whole/include
  for flags in 'mpi_absent[@]' 'mpi_no_header[@]'; do
    configure fails "$consumer" "$from" -DLINK=heed::mpi "${!flags}"
    has log 'heed::mpi needs MPI'
  done
  for flags in 'json_absent[@]' 'json_too_old[@]'; do
    configure passes "$consumer" "$from" -DLINK=heed::heed "${!flags}" -DEigen3_DIR="$(sed -n 's/^Eigen3_DIR:.*=//p' "$build/CMakeCache.txt")"
    has log 'to use heed::io, install nlohmann/json'
  done
done
configure passes "$consumer" "$package" '-DASK=COMPONENTS;io;mpi' -DLINK=heed::mpi "${mpi_present[@]}"
has log 'io: TRUE, mpi: TRUE.'
configure passes "$consumer" "$package" '-DASK=OPTIONAL_COMPONENTS;mpi' -DLINK=heed::heed "${mpi_no_header[@]}"
has log 'mpi: FALSE.'
configure fails "$consumer" "$package" '-DASK=COMPONENTS;mpi' "${mpi_absent[@]}"
has log 'heed::mpi needs MPI'
configure fails "$consumer" "$package" '-DASK=COMPONENTS;io' "${json_absent[@]}"
has log 'heed::io, heed::models and heed::bench need nlohmann/json'

benchmark_absent=(-DCMAKE_DISABLE_FIND_PACKAGE_benchmark=ON)
for from in "$package" -DHEED_SOURCE="$root"; do
  configure passes "$consumer" "$from" -DLINK=heed::heed "${benchmark_absent[@]}"
  configure fails "$consumer" "$from" -DLINK=heed::bench "${benchmark_absent[@]}"
  has log 'to use heed::bench, install Google Benchmark'
done
configure fails "$consumer" "$package" '-DASK=COMPONENTS;bench' "${benchmark_absent[@]}"
has log 'heed::bench needs Google Benchmark'
