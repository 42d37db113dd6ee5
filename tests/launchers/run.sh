#!/usr/bin/env bash
# Runs the cluster example under real torchrun and real mpirun, which it installs.
#
# Example:
#   tests/launchers/run.sh
set -euo pipefail

if [[ ${1:-} == --help ]]; then
  sed -n '2,/^set /s/^# \?//p' "$0"
  exit
fi

cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."

torch=$(tools/deps/ensure torch)
mpi=$(tools/deps/ensure openmpi)
tools/bazel build //java/examples:cluster
worker=("$(readlink -f bazel-bin/java/examples/cluster)" --epochs 2)
export OMP_NUM_THREADS=1

check() {
  local output
  output=$("$@" "${worker[@]}" 2>&1) || true
  if [[ $(grep -c 'Done, with' <<<"$output") != 2 || $output != *'worker 1 of 2'* ]]; then
    echo "$output" && echo "${1##*/} FAILED" && exit 1
  fi
  echo "${1##*/}: $(grep -o 'step .*accuracy.*' <<<"$output" | tail -n 1)"
}

check "$torch/bin/torchrun" --no-python --nproc-per-node=2 --master-addr=127.0.0.1 --master-port=29610
PATH=$mpi/bin:$PATH check mpirun --allow-run-as-root --oversubscribe --host localhost:2 -n 2
