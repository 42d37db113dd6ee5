#!/usr/bin/env bash
# Installs Gradwire's jars and POM into the local Maven repository.
#
#   tools/bazel run //java:install [-- MAVEN_OPTION...]
#
# Example:
#   tools/bazel run //java:install -- -Dmaven.repo.local=/tmp/repository
set -euo pipefail

if [[ ${*: -1} == --help ]]; then
  sed -n '2,/^set /s/^# \?//p' "$0"
  exit
fi

files=("${@:1:10}")
files=("${files[@]/#/$PWD/}")
mvn=${files[0]} pom=${files[1]} spark_pom=${files[6]}
options=("${@:11}")
cd "${BUILD_WORKING_DIRECTORY:-.}"

install() {
  "$mvn" --file "$1" "${options[@]}" -DpomFile="$1" \
    org.apache.maven.plugins:maven-install-plugin:3.1.3:install-file "${@:2}"
}
install "$pom" -Dfile="${files[2]}" -Dsources="${files[4]}" -Djavadoc="${files[5]}"
install "$pom" -Dfile="${files[3]}" -Dclassifier=linux-x86_64
install "$spark_pom" -Dfile="${files[7]}" -Dsources="${files[8]}" -Djavadoc="${files[9]}"

version=$(grep -m 1 -oP '(?<=<version>)[^<]+' "$pom")
echo "Installed dev.gradwire:gradwire:$version, with its natives under the classifier linux-x86_64,"
echo "and dev.gradwire:gradwire-spark:$version."
