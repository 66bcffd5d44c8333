# ./run lint, which sources this file.

# Most of clang-tidy's time goes on the libraries that a file includes, so files are read many at a time.
# as_one_file NAMESPACES FILE... prints one that includes them all, each in a namespace of its own if NAMESPACES is yes.
as_one_file() {
  local file number=0
  if [[ $1 == no ]]; then
    printf '#include "%s"\n' "${@:2}"
    return
  fi
  for file in "${@:2}"; do sed -n "/^#include </p; s|^#include \"|&$(dirname "$file")/|p" "$file"; done
  for file in "${@:2}"; do printf 'namespace file_%s {\n#include "%s"\n}\n' $((++number)) "$file"; done
}

lint_cpp() {
  need_programs clang-format:clang-format:clang-format clang-tidy:clang-tidy:llvm
  configure default
  git ls-files -z '*.hpp' '*.cpp' '*.inl' '*.cu' '*.cuh' 'tests/*.h' | xargs -0 clang-format --dry-run --Werror

  local file out=build/lint programs=() tests=() rest=() alone=()
  for file in $(git ls-files '*.cpp'); do
    if grep -q 'heed/mpi' "$file" && ! have mpicxx; then
      echo "No MPI is installed, so clang-tidy skips $file." >&2
      continue
    fi
    if grep -q '<CL/' "$file" && ! have_header CL/opencl.hpp; then
      echo "OpenCL is not installed, so clang-tidy skips $file." >&2
      continue
    fi
    case $file in
      tests/matrix/smoke.cpp | tests/fuzz/arrays.cpp | tests/fuzz/cache.cpp | tests/bench/planted_program.cpp) alone+=("$file") ;;
      *_test.cpp | tests/support/*) tests+=("$file") ;;
      *) if grep -q '^int main' "$file"; then programs+=("$file"); else rest+=("$file"); fi ;;
    esac
  done
  mkdir -p $out
  as_one_file no "${tests[@]}" >$out/tests.cpp
  as_one_file yes "${programs[@]}" >$out/programs.cpp
  as_one_file no "${rest[@]}" include/heed/kernels.hpp >$out/rest.cpp
  # All the folders and definitions that the build gives to any file.
  local flags
  read -r -d '' -a flags < <(grep -oE -- ' (-I|-isystem )[^ "]+' build/default/compile_commands.json | sort -u) || true
  flags+=(-std=c++20 -I. -Wall -Wextra -Wconversion -DHEED_SEPARATE_KERNELS -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX -DFORMAT=npy
    -DCL_HPP_{TARGET,MINIMUM}_OPENCL_VERSION=120 -DHEED_{SOURCE_DIR,PROGRAMS,EXAMPLE_DATA}='""')
  printf '%s\n' $out/{tests,programs,rest}.cpp "${alone[@]}" |
    xargs -P "$jobs" -I{} clang-tidy --config-file=.clang-tidy --quiet {} -- "${flags[@]}" 2>&1 |
    { grep -v 'warnings\{0,1\} generated' || true; }
}

lint_python() {
  need_python lint ruff==0.17.8 mypy==2.5.0
  "$python" -m ruff check
  "$python" -m ruff format --check
  "$python" -m mypy
}
