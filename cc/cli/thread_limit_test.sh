#!/usr/bin/env bash
# Runs `gradwire compare` with too little address space for its threads.
set -uo pipefail

# With stacks of 2 GiB, these have room for none of the 10 workers' threads, for some, and for all
# but not for the one that runs their timers.
for gibibytes in 2 12 22; do
  output=$(
    ulimit -S -s $((2 << 20)) -v $((gibibytes << 20)) &&
      OMP_NUM_THREADS=1 MALLOC_ARENA_MAX=1 timeout 60 \
        cc/cli/gradwire compare sgd --rounds 5 --seeds 1 --out "$TEST_TMPDIR" 2>&1
  )
  status=$?
  if [[ $status != 1 || $output != *"cannot start a thread"* ]]; then
    echo "With $gibibytes GiB it exited with $status: $output"
    exit 1
  fi
done
