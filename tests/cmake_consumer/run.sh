#!/usr/bin/env bash
# Makes the release and unpacks its archive. Builds a copy of this project against that, with
# the machine's compiler and a LibTorch of its own, and runs it under the archive's program.
# It is the project of docs/first-program-cpp.md.
#
# Example:
#   tests/cmake_consumer/run.sh

# shellcheck source=tests/consumer.sh
source "${0%/*}/../consumer.sh"

in_checkout tools/bazel build //:release
mkdir "un packed"
tar --extract --directory "un packed" --strip-components 1 \
  --file "$root/bazel-bin/tools/release/gradwire-$version-linux-x86_64.tar.gz"

cat >>main.cc <<'GUARD'
#ifdef NDEBUG
#error "This is a debug build, and Gradwire must leave its asserts on."
#endif
GUARD

tools=$(ensure cmake)
PATH=$PATH:$tools/bin "$tools/bin/cmake" -G Ninja -B build --log-level ERROR \
  -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_PREFIX_PATH="$work/un packed;$tools"
"$tools/bin/cmake" --build build

isolated "un packed/bin/gradwire" launch -n 2 -- build/train
isolated "un packed/bin/gradwire" inspect checkpoints
