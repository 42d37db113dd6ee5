#!/usr/bin/env bash
# Installs Gradwire's jars and POM into the local Maven repository.
#
#   tools/bazel run //java:install [-- MAVEN_OPTION...]
set -euo pipefail

root=$PWD
mvn=$root/$1 pom=$root/$2 jar=$root/$3 natives=$root/$4 sources=$root/$5 javadoc=$root/$6
shift 6
cd "${BUILD_WORKING_DIRECTORY:-.}"

install=("$mvn" --file "$pom" "$@" -DpomFile="$pom"
  org.apache.maven.plugins:maven-install-plugin:3.1.3:install-file)
"${install[@]}" -Dfile="$jar" -Dsources="$sources" -Djavadoc="$javadoc"
"${install[@]}" -Dfile="$natives" -Dclassifier=linux-x86_64

version=$(grep -m 1 -oP '(?<=<version>)[^<]+' "$pom")
echo "Installed dev.gradwire:gradwire:$version, with its natives under the classifier linux-x86_64."
