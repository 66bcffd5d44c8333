# ./run try builds one file against the compiled kernels and a precompiled header, and runs it in the caller's folder.

try_file() {
  local file=${1-try.cpp} source=build/default/tried.cpp
  [[ $file == /* ]] || file=$caller/$file
  if [[ $# -gt 0 ]]; then
    shift
  elif [[ ! -e $file ]]; then
    cp examples/starter.cpp "$file"
    echo "Wrote try.cpp. Edit it, and run this again." >&2
  fi
  if [[ ! -f $file || $file == *[\"$'\n\r']* ]]; then
    echo "./run try needs a C++ file, with no quote or line end in its path, but was given $(printf %q "$file")." >&2
    exit 2
  fi

  # The target's one source includes the file, so that another file needs no new configuration.
  [[ -e build/default/configured && -e $source ]] || configure default
  local line="#include \"$file\""
  [[ $(<"$source") == "$line" ]] || printf '%s\n' "$line" >"$source"
  [[ -e build/default/libheed-compiled-kernels.a ]] || echo "Compiling the kernels, which happens only once." >&2
  cmake --build --preset default --target heed-try -j "$jobs" >build/default/try.log 2>&1 || {
    grep -v -- ' -o .*\(CMakeFiles\|bin\)/' build/default/try.log >&2 # all but the compiler's long command
    exit 1
  }
  local program=$PWD/build/default/bin/heed-try
  cd "$caller"
  exec "$program" "$@"
}
