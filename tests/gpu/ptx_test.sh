#!/usr/bin/env bash
# ptx_test.sh PTXAS PTX
#
# Assembles the kernels as a driver would, for the oldest cards and for new ones.
set -euo pipefail

ptxas=$1 ptx=$2

fail() {
  echo "$*" >&2
  exit 1
}

! grep -E '\.approx|div\.full|fma\.' "$ptx" || fail "these would not round as the CPU does"
! grep -E '^\.extern' "$ptx" || fail "a driver would not find these"

for card in sm_52 sm_75 sm_90 sm_120; do
  report=$("$ptxas" --gpu-name $card --verbose --output-file "$TEST_TMPDIR/cubin" "$ptx" 2>&1) || fail "$report"
  (($(grep -c 'Compiling entry function' <<<"$report") == $(grep -c '\.entry' "$ptx"))) || fail "$report"
done

# What is not in registers costs each thread a trip to memory.
report=$("$ptxas" --gpu-name sm_90 --verbose --output-file "$TEST_TMPDIR/cubin" "$ptx" 2>&1)
! grep -B1 -E '\b[1-9][0-9]* bytes (stack|spill)' <<<"$report" || fail "these do not fit in registers"
