#!/usr/bin/env bash
# ./run fuzz [SECONDS [PARSER...]] runs libFuzzer under ASan and UBSan, by default for ten minutes on each parser.
set -euo pipefail
cd "$(dirname "$0")/../.."
source cmake/setup.sh
seconds=${1:-600}
parsers=("${@:2}")
[[ ${#parsers[@]} -gt 0 ]] || parsers=(tokenizer safetensors gguf npy index cache)
need_sanitizers
need_libraries
[[ ! -w /dev/shm ]] || export TMPDIR=/dev/shm # Each saved cache is flushed, which on a disk is slow.

fuzz() {
  local out=build/fuzz/$1 sources=(tests/fuzz/arrays.cpp -DFORMAT="$1")
  mkdir -p "$out/corpus"
  case $1 in
    npy) cp tests/fixtures/npy/* "$out/corpus" ;;
    safetensors) cp tests/fixtures/mixers.safetensors tests/fixtures/models/gpt2.safetensors "$out/corpus" ;;
    gguf) cp tests/fixtures/gguf/*.gguf "$out/corpus" ;;
    cache) sources=(tests/fuzz/cache.cpp) ;;
    *) cp "tests/fuzz/seeds/$1"/* "$out/corpus" ;;
  esac
  [[ $1 != tokenizer ]] || sources=(tests/fuzz/tokenizer.cpp examples/text/*.cpp -lonig -lutf8proc)
  clang++ -std=c++20 -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -Iinclude -Iexamples -isystem /usr/include/eigen3 "${sources[@]}" -o "$out/fuzzer"
  local status=0
  "$out/fuzzer" "$out/corpus" -max_total_time="$2" -max_len="$([[ $1 == gguf ]] && echo 8192 || echo 4096)" -timeout=10 -malloc_limit_mb=256 \
    -artifact_prefix="$out/" >"$out/log" 2>&1 || status=$?
  echo "$1: $(tail -n $((status == 0 ? 1 : 40)) "$out/log")"
  return $status
}
export -f fuzz
printf '%s\n' "${parsers[@]}" | xargs -P "$jobs" -I{} bash -ec 'fuzz "$0" "$1"' {} "$seconds"
