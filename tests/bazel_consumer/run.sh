#!/usr/bin/env bash
# Builds and runs the CMake project's program in a Bazel workspace that takes the checkout's
# last commit by its git URL.
#
# Example:
#   tests/bazel_consumer/run.sh

# shellcheck source=tests/consumer.sh
source "${0%/*}/../consumer.sh"

cp "$root/tests/cmake_consumer/main.cc" .
sed -i "s|@URL@|file://$root|; s|@COMMIT@|$(git -C "$root" rev-parse HEAD)|" WORKSPACE
trap '"$root/tools/bazel" clean --expunge; rm -rf "$work"' EXIT
"$root/tools/bazel" run //:consumer
