#!/usr/bin/env bash
# ./run matrix [quick | CHECK...] builds heed as other people's projects do. It is written for Debian 12 on x86-64.
set -euo pipefail
cd "$(dirname "$0")/../.."
source cmake/setup.sh
root=$PWD
here=$root/tests/matrix
out=$root/build/matrix
eigen3=/usr/include/eigen3
eigen5=${EIGEN5:-$out/eigen5/include/eigen3}
strict=(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror -I"$root/include")

quick=(macros flags mistakes pkg_config)
slow=(gcc_O1 gcc_O2_no_avx gcc_O3 gcc_native clang14_O0 clang14_O2 clang19_O1 clang19_O3 aarch64 windows_O0 windows_O2
  two_files threads archive git_url cuda cuda_bench conan wasm headers)

# smoke COMPILER FLAGS... builds smoke.cpp. A later -isystem does not displace Eigen 3.4, so $eigen picks the version.
smoke() { "$1" -std=c++20 "${strict[@]}" -isystem "${eigen:-$eigen3}" "${@:2}" "$here/smoke.cpp" ${threads--pthread} -o smoke.exe; }

# Runs it on each back end that the CPU has, and on the one that heed picks.
on_each_back_end() {
  HEED_ISA=portable "$@" ./smoke.exe
  ! grep -qw avx2 /proc/cpuinfo || HEED_ISA=avx2 "$@" ./smoke.exe
  "$@" ./smoke.exe
}

check_macros() { smoke g++ -O0 -DWITH_MACROS -fno-exceptions -fno-rtti; on_each_back_end; }
check_gcc_O1() { smoke g++ -O1 -ffast-math -fno-fast-math; on_each_back_end; }
check_gcc_O2_no_avx() { smoke g++ -O2; on_each_back_end; [[ $(qemu-x86_64 -cpu Nehalem ./smoke.exe) == "portable " ]]; }
check_gcc_O3() { eigen=$eigen5 smoke g++ -O3 -std=c++23; on_each_back_end; }
check_gcc_native() { smoke g++ -O2 -march=native; on_each_back_end; }
check_clang14_O0() { smoke clang++-14 -O0 -fno-exceptions -fno-rtti -DHEED_LANES_ON_EIGEN; on_each_back_end; }
check_clang14_O2() { smoke clang++-14 -O2; on_each_back_end; }
check_clang19_O1() { smoke clang++-19 -O1 -std=c++23; on_each_back_end; }
check_clang19_O3() { eigen=$eigen5 smoke clang++-19 -O3 -std=c++23 -stdlib=libc++ -DWITH_MACROS; on_each_back_end; }

check_aarch64() {
  smoke aarch64-linux-gnu-g++ -O2 -static
  HEED_ISA=portable qemu-aarch64 ./smoke.exe
  [[ $(qemu-aarch64 ./smoke.exe) == "neon " ]]
}

on_windows() {
  mkdir -p json && ln -sfn /usr/include/nlohmann json/nlohmann
  smoke x86_64-w64-mingw32-g++-posix "$@" -isystem json -static -Wa,-mbig-obj
  on_each_back_end env WINEPREFIX="$PWD/wine" WINEDEBUG=-all LC_ALL=C.UTF-8 wine
}
check_windows_O0() { on_windows -O0; }
check_windows_O2() { on_windows -O2; }

# refused WORDS COMPILER-ARGUMENTS... passes if they fail with one error, in a few lines, that has the words.
refused() {
  if g++ -std=c++20 -fsyntax-only -DHEED_SEPARATE_KERNELS -I"$root/include" -isystem $eigen3 "${@:2}" 2>errors; then return 1; fi
  cat errors
  grep -E 'error:|= delete;' errors | grep -qF -- "$1"
  [[ $(grep -c 'error:' errors) -eq 1 && $(wc -l <errors) -le 25 ]]
}

check_flags() {
  for flag in -ffast-math -Ofast -ffinite-math-only -funsafe-math-optimizations; do
    refused 'add -fno-fast-math' $flag -x c++ "$root/include/heed/core/config.hpp" -w
  done
  refused 'add /fp:precise' -D_M_FP_FAST -x c++ "$root/include/heed/core/config.hpp" -w
  refused 'add -msse2 -mfpmath=sse' -m32 -x c++ "$root/include/heed/core/requirements.hpp" -w
  for standard in c++11 c++17; do refused 'heed needs C++20' -std=$standard "$here/attention.cpp"; done
}

check_mistakes() {
  sed -n 's/.*MISTAKE == \([0-9]*\) *\/\/ /\1 /p' "$here/mistakes.cpp" >list
  [[ -s list ]]
  while read -r number words; do refused "$words" -DMISTAKE="$number" "$here/mistakes.cpp"; done <list
}

check_headers() { cd "$root" && build default headers_alone file_headers_alone; }

check_two_files() {
  for level in -O0 -O2; do
    g++ -std=c++20 $level "${strict[@]}" -isystem $eigen3 -c "$here/two_files.cpp" -o plain.o
    g++ -std=c++20 $level "${strict[@]}" -isystem $eigen3 -c "$here/two_files.cpp" -o native.o -march=native -DSECOND
    g++ native.o plain.o -o native_first
    g++ plain.o native.o -o plain_first
    ./native_first
    ./plain_first
    qemu-x86_64 -cpu Nehalem ./plain_first alone
  done
}

check_threads() {
  clang++-19 -std=c++20 -O1 -gline-tables-only -fsanitize=thread -fopenmp "${strict[@]}" -isystem $eigen3 "$here/threads.cpp" -o threads
  # LLVM's Archer tells the sanitizer how OpenMP synchronises.
  OMP_TOOL_LIBRARIES=/usr/lib/llvm-19/lib/libarcher.so TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1" ./threads
}

# The consumers are built outside the checkout, in a folder with a space in its name.
go_outside() {
  outside=$(mktemp -d "${TMPDIR:-/tmp}/heed consumer.XXXXXX")
  trap 'rm -rf "$outside"' EXIT
  cp -r "$root/tests/consumer" "$outside/source"
  cp -r "$root/tests/releases" "$outside" # The consumer builds a frozen program from there.
  cd "$outside"
}

configure_library() { cmake -S "$root" -B library -DHEED_BUILD_{TESTS,EXAMPLES,BENCHMARKS}=OFF; }

consume() {
  cmake -S source -B build -DHOW="$1" -DHEED="$2"
  cmake --build build
  build/consumer
}

check_pkg_config() {
  go_outside
  configure_library
  cmake --install library --prefix installed
  mv installed moved
  eval "g++ -std=c++20 -DWITH_FILES $(PKG_CONFIG_PATH=moved/share/pkgconfig pkg-config --cflags --libs heed) source/main.cpp"
  ./a.out
}

check_archive() {
  go_outside
  configure_library
  cpack --config library/CPackConfig.cmake -B .
  mkdir unpacked && tar -xf heed-*.tar.gz -C unpacked --strip-components=1
  consume package "$PWD/unpacked"
}

check_git_url() {
  go_outside
  consume git "file://$root"
}

# No GPU is needed, since the program launches its kernel only if given an argument. Warning 20012 is Eigen's.
check_cuda() {
  PATH=$PATH:$out/cuda/bin nvcc -std=c++20 -O1 --Werror all-warnings -diag-suppress 20012 --expt-relaxed-constexpr -I"$root/include" -isystem $eigen3 "$here/host.cu" -o host
  ./host
  PATH=$PATH:$out/cuda/bin nvcc -x cu -std=c++20 -O1 -w -I"$root/include" -isystem $eigen3 "$here/smoke.cpp" -o smoke.exe
  on_each_back_end
}

# With no GPU, the example says so. With one, it checks its kernel.
check_cuda_bench() {
  PATH=$PATH:$out/cuda/bin nvcc -std=c++20 -O1 --Werror all-warnings -diag-suppress 20012 --expt-relaxed-constexpr -I"$root/include" -isystem $eigen3 \
    "$root/examples/cuda_kernel.cu" -lbenchmark -o example
  ./example --check --heads 2 --queries 300 --causal 2>said
  grep -E 'There is no GPU to run on|bfloat16: right on' said
}

# With Emscripten's defaults: no threads, no exceptions, and a stack of 64 KB.
# conda-forge pairs it with an older
# Binaryen than it expects, which -O2 would use.
check_wasm() {
  cd "$root" && need_wasm && cd "$OLDPWD"
  threads= smoke em++ -O1 -Wno-version-check -msimd128 -fno-exceptions -isystem "$root/build/json/single_include" -sNODERAWFS -sSTACK_OVERFLOW_CHECK=2 -sALLOW_MEMORY_GROWTH
  [[ $(node smoke.exe) == "portable " ]]
  em++ -std=c++20 -O0 "${strict[@]}" -Wno-version-check -msimd128 -fno-exceptions -sSTACK_SIZE=96KB -isystem $eigen3 "$here/stack.cpp" -sSTACK_OVERFLOW_CHECK=2 -o stack.js
  if node stack.js >said 2>&1; then return 1; fi
  grep -x 'deepest kernels ran' said && grep 'link with -sSTACK_SIZE' said
}

check_conan() {
  export CONAN_HOME=$PWD/home PATH=$root/build/python/conan/bin:$PATH
  conan profile detect --force
  conan create "$root/tests/conan/local" --no-remote --name eigen --version 3.4.0
  conan create "$root/tests/conan/local" --no-remote --name nlohmann_json --version 3.11.2
  for io in False True; do
    conan create "$root" --no-remote -s compiler.cppstd=20 -o "heed/*:with_io=$io" -c tools.cmake.cmake_layout:test_folder="$PWD/consumer"
  done
}

# Reported and not judged, and run last, with nothing else running.
report_cost() {
  local compiler name TIMEFORMAT=%U
  mkdir -p "$out/cost" && cd "$out/cost"
  for compiler in g++ clang++-14; do
    for name in product attention "attention -DHEED_SEPARATE_KERNELS"; do
      read -r file flag <<<"$name"
      seconds=$(for _ in 1 2 3; do
        time $compiler -std=c++20 -O2 -I"$root/include" -isystem $eigen3 $flag -c "$here/$file.cpp" -o cost.o
      done 2>&1 | sort -n | sed -n 1p)
      echo "$compiler, $name: $seconds s, $(size cost.o | awk 'NR == 2 { print int($4 / 1000) }') KB"
    done
  done
}

have_file() { [[ -e $1 ]]; }

install_for_slow_checks() {
  need_programs clang++-14:clang-14:- clang++-19:clang-19:- aarch64-linux-gnu-g++:g++-aarch64-linux-gnu:- \
    qemu-aarch64:qemu-user:- x86_64-w64-mingw32-g++-posix:g++-mingw-w64-x86-64-posix:- "wine:wine wine64:-"
  install_missing have_file "/usr/lib/llvm-19/include/c++/v1/vector:libc++-19-dev libc++abi-19-dev:-" \
    /usr/lib/llvm-19/lib/libarcher.so:libomp-19-dev:- /usr/lib/llvm-19/lib/clang/19/lib/linux:libclang-rt-19-dev:-
  [[ -d $eigen5 ]] || need_conda "$out/eigen5" 'eigen>=5,<6'
  have nvcc || need_conda "$out/cuda" cuda-nvcc
  need_python conan 'conan>=2,<3'
}

case ${1:-} in
  --one) # In a process of its own, so that any command that fails ends the check.
    mkdir -p "$out/$2" && cd "$out/$2"
    "check_$2"
    exit
    ;;
  cost) report_cost; exit ;;
  quick) checks=("${quick[@]}") ;;
  "") checks=("${slow[@]}" "${quick[@]}") ;;
  *) checks=("$@") ;;
esac

need_programs g++:g++:- cmake:cmake:- make:make:- git:git:- pkg-config:pkg-config:-
install_missing have_header eigen3/Eigen/Core:libeigen3-dev:- nlohmann/json.hpp:nlohmann-json3-dev:-
mkdir -p "$out"
[[ ${1:-} == quick ]] || install_for_slow_checks
printf '%s\n' "${checks[@]}" | xargs -P "$jobs" -I{} bash -c '
  if bash "$0" --one "$1" >"$2/$1.log" 2>&1; then echo "ok     $1"; else echo "FAILED $1"; tail -n 30 "$2/$1.log"; exit 1; fi' \
  "$here/run.sh" {} "$out"
[[ $# -gt 0 ]] || report_cost
