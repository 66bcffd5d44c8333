# How ./run finds, installs and builds things. It sources this file.

jobs=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

have() { command -v "$1" >/dev/null 2>&1; }

# install_packages "APT NAMES" "HOMEBREW NAMES". Fails where neither can be used.
install_packages() {
  if have apt-get; then
    local admin=(env DEBIAN_FRONTEND=noninteractive)
    [[ $(id -u) -eq 0 ]] || admin=(sudo "${admin[@]}")
    echo "Missing:$1. Installing with apt." >&2
    "${admin[@]}" apt-get update -qq >&2 || true
    "${admin[@]}" apt-get install -y -qq --no-install-recommends $1 >/dev/null
  elif have brew; then
    echo "Missing:$2. Installing with Homebrew." >&2
    brew install $2 >&2
  else
    echo "Missing:$1. There is no apt or Homebrew to install with." >&2
    return 1
  fi
}

# install_missing TEST THING:APT:HOMEBREW ... installs the package of each thing that fails the test.
install_missing() {
  local test=$1 entry thing apt brew for_apt= for_brew=
  shift
  for entry in "$@"; do
    IFS=: read -r thing apt brew <<<"$entry"
    "$test" "$thing" || for_apt+=" $apt" for_brew+=" $brew"
  done
  [[ -z $for_apt ]] || install_packages "$for_apt" "$for_brew"
}

need_programs() {
  install_missing have "$@" || {
    echo "Please install them, and run this again." >&2
    exit 1
  }
}

have_header() {
  local prefix
  for prefix in /usr /usr/local /opt/homebrew "${HOMEBREW_PREFIX:-/usr}" "${CONDA_PREFIX:-/usr}"; do
    [[ ! -e $prefix/include/$1 ]] || return 0
  done
  return 1
}

need_sanitizers() {
  need_programs clang++:clang:llvm
  local runtime
  runtime=$(clang++ -print-runtime-dir)
  compgen -G "$runtime/libclang_rt.asan*" >/dev/null ||
    install_packages " libclang-rt-$(clang++ -dumpversion | cut -d. -f1)-dev" " llvm"
}

# need_conda FOLDER PACKAGE installs one from conda-forge, unless the folder is there.
need_conda() {
  [[ ! -d $1 ]] || return 0
  local conda
  conda=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "$2 comes from conda-forge. Please install micromamba, and run this again." >&2
    exit 1
  }
  "$conda" create -q -y -p "$1" -c conda-forge "$2" >&2
}

need_i686() { need_programs i686-linux-gnu-g++:g++-i686-linux-gnu:-; }
need_armv7() { need_programs arm-linux-gnueabihf-g++:g++-arm-linux-gnueabihf:- qemu-arm:qemu-user:-; }

need_wasm() {
  local folder=$PWD/build/emscripten
  need_conda "$folder" emscripten
  export CONDA_PREFIX=$folder PATH=$folder/bin:$PATH
  EMSCRIPTEN=$(echo "$folder"/lib/emscripten-*)
  export EMSCRIPTEN
  mkdir -p build/json/single_include # The rest of /usr/include is not for this platform.
  ln -sfn /usr/include/nlohmann build/json/single_include/nlohmann
}

need_libraries() {
  install_missing have_header eigen3/Eigen/Core:libeigen3-dev:eigen nlohmann/json.hpp:nlohmann-json3-dev:nlohmann-json \
    CLI/CLI.hpp:libcli11-dev:cli11 gtest/gtest.h:libgtest-dev:googletest \
    benchmark/benchmark.h:libbenchmark-dev:google-benchmark oniguruma.h:libonig-dev:oniguruma utf8proc.h:libutf8proc-dev:utf8proc
}

# configure PRESET
configure() {
  need_programs "${CXX:-c++}:g++:gcc" cmake:cmake:cmake git:git:git
  have ninja || need_programs make:make:make
  [[ -e build/$1/configured ]] || need_libraries || echo "CMake will download pinned versions instead." >&2
  local flags=(--log-level=WARNING)
  [[ -e build/$1/CMakeCache.txt ]] || ! have ninja || flags+=(-G Ninja)
  [[ -z ${HEED_WERROR:-} ]] || flags+=("-DHEED_WERROR=$HEED_WERROR")
  cmake --preset "$1" "${flags[@]}" >/dev/null
  touch "build/$1/configured"
}

# build PRESET TARGETS. Progress goes to standard error, which leaves standard output to the program.
build() {
  configure "$1"
  cmake --build --preset "$1" --target "${@:2}" -j "$jobs" >&2
}

# need_python NAME PIP-ARGUMENTS... sets $python to that of the virtual environment build/python/NAME.
need_python() {
  local folder=build/python/$1
  shift
  need_programs python3:python3:python
  python3 -c 'import ensurepip' 2>/dev/null || install_packages " python3-venv" " python"
  [[ -x $folder/bin/python ]] || python3 -m venv "$folder"
  python=$folder/bin/python
  echo "Checking the Python packages in $folder; the first time, this installs them." >&2
  "$python" -m pip install --quiet --disable-pip-version-check "$@" >&2
}
