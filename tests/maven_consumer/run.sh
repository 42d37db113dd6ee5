#!/usr/bin/env bash
# Installs the jars, builds a copy of this project against them outside the
# checkout, and runs it on Java 11 and on the machine's own Java, if it has one.
# It needs Maven's network and writes to the local repository, so it is not a
# Bazel test.
#
# Example:
#   tests/maven_consumer/run.sh
set -euo pipefail

if [[ ${1:-} == --help ]]; then
  sed -n '2,/^set /s/^# \?//p' "$0"
  exit
fi

here=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
root=$here/../..
cd "$root"
tools/bazel run //java:install
version=$(grep -oP '^VERSION = "\K[^"]+' version.bzl)
build_environment=$(tools/deps/ensure cc)
java11=$(tools/deps/ensure java11)/bin/java

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$here/pom.xml" "$here/src" "$work"
cd "$work"
"$root/tools/deps/mvn" -Dgradwire.version="$version" -Dmdep.outputFile=class_path \
  org.apache.maven.plugins:maven-compiler-plugin:3.13.0:compile \
  org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath

for java in "$java11" $(command -v java); do
  env -i DJL_OFFLINE=true OPT_OUT_TRACKING=true DJL_CACHE_DIR="$work/cache" \
    "$java" -cp "target/classes:$(<class_path)" example.Main "$build_environment"
done
