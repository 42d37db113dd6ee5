#!/usr/bin/env bash
# Runs a libFuzzer program from its seeds. An input that fails is saved in the
# folder where the user typed `bazel run`.
#
#   run_fuzzer.sh PROGRAM SEED... -- [ARGUMENT...]
set -euo pipefail

program=$PWD/$1 seeds=
shift
while [[ $1 != -- ]]; do
  seeds+=${seeds:+,}$PWD/$1
  shift
done
shift

clang=$("$BUILD_WORKSPACE_DIRECTORY/tools/deps/ensure" fuzz)
export ASAN_SYMBOLIZER_PATH=$clang/bin/llvm-symbolizer-22
cd "${BUILD_WORKING_DIRECTORY:-.}"
# Inputs are small, so a large allocation is one that a parser made on trust.
exec "$program" -seed_inputs="$seeds" -malloc_limit_mb=64 -timeout=10 -print_final_stats=1 "$@"
