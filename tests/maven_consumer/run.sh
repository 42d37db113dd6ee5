#!/usr/bin/env bash
# Installs the jars, builds a copy of this project against them, and runs it on Java 11.
#
# Example:
#   tests/maven_consumer/run.sh

# shellcheck source=tests/consumer.sh
source "${0%/*}/../consumer.sh"

in_checkout tools/bazel run //java:install
"$root/tools/deps/mvn" -Dgradwire.version="$version" -Dmdep.outputFile=class_path \
  org.apache.maven.plugins:maven-compiler-plugin:3.13.0:compile \
  org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath
isolated DJL_CACHE_DIR="$work/cache" "$(ensure java11)/bin/java" \
  -cp "target/classes:$(<class_path)" example.Main "$(ensure cc)"
