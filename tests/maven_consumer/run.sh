#!/usr/bin/env bash
# Installs the jars, builds a copy of this project against them, and runs it on Java 11. Train
# is the program of docs/first-program.md, and must print what that page shows.
#
# Example:
#   tests/maven_consumer/run.sh

# shellcheck source=tests/consumer.sh
source "${0%/*}/../consumer.sh"

if ! grep -qF "<gradwire.version>$version<" pom.xml; then
  echo "pom.xml and docs/first-program.md must name the version $version." >&2
  exit 1
fi

in_checkout tools/bazel run //java:install
in_checkout tools/bazel build //cc/cli:gradwire
"$root/tools/deps/mvn" compile dependency:build-classpath -Dmdep.outputFile=class_path
java=("$(ensure java11)/bin/java" -cp "target/classes:$(<class_path)")

isolated DJL_CACHE_DIR="$work/cache" "${java[@]}" example.Main "$(ensure cc)"

{
  isolated DJL_CACHE_DIR="$work/cache" "${java[@]}" example.Train
  isolated DJL_CACHE_DIR="$work/cache" "${java[@]}" example.Train
  rm -r checkpoints
  # The two workers' lines may come in either order.
  DJL_CACHE_DIR=$work/cache LC_ALL=C "$root/bazel-bin/cc/cli/gradwire" launch -n 2 -- \
    "${java[@]}" example.Train | sort --stable --key 1,1
} | tee output
"$root/tests/docs/blocks.sh" text "$root/docs/first-program.md" | diff - output
