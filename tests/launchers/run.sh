#!/usr/bin/env bash
# Runs the cluster example under the real torchrun, Open MPI and MPICH, which it installs.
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
mpich=$(tools/deps/ensure mpich)
tools/bazel build //java/examples:cluster
worker=("$(readlink -f bazel-bin/java/examples/cluster)" --epochs 2)
export OMP_NUM_THREADS=1 DJL_OFFLINE=true OPT_OUT_TRACKING=true

check() {
  local output
  output=$("$@" "${worker[@]}" 2>&1) || true
  if [[ $(grep -c 'Done, with' <<<"$output") != 2 || $output != *'worker 1 of 2'* ]]; then
    echo "$output" && echo "${1##*/} FAILED" && exit 1
  fi
  echo "${1##*/}: $(grep -o 'step .*accuracy.*' <<<"$output" | tail -n 1)"
}

check "$torch/bin/torchrun" --no-python --nproc-per-node=2 --master-addr=127.0.0.1 --master-port=29610
check "$torch/bin/torchrun" --no-python --nproc-per-node=2 --rdzv-backend=c10d \
  --rdzv-endpoint=127.0.0.1:0 --rdzv-id=test --local-addr=127.0.0.1

# Runs a command while another program has the port after torchrun's.
with_port_taken() {
  "$torch/bin/python" -c 'import socket, subprocess, sys
with socket.create_server(("127.0.0.1", 29621)):
    subprocess.run(sys.argv[1:])' "$@"
}
check with_port_taken "$torch/bin/torchrun" --no-python --nproc-per-node=2 \
  --master-addr=127.0.0.1 --master-port=29620

PATH=$mpi/bin:$PATH check mpirun --allow-run-as-root --oversubscribe --host localhost:2 -n 2
mpiexec=("$mpich/bin/mpiexec" -launcher fork -hosts 127.0.0.1 -n 2)
check "${mpiexec[@]}"
# Slurm starts one task on each node, and all of MPICH's ranks there inherit its variables.
SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_JOB_ID=7 SLURM_STEP_ID=0 check "${mpiexec[@]}"
