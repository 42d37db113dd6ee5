#!/usr/bin/env bash
# Adds Protobuf to a jar, as dev.gradwire.shaded.protobuf. Its generated code needs the very
# version that generated it, and a user's class path often has another.
#
#   shade.sh JDK JARJAR PREFIX JAR PROTOBUF_JAR OUTPUT
set -euo pipefail

jdk=$1 jarjar=$2 prefix=$3 own=$4 protobuf=$5 output=$6

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/files"
echo 'rule com.google.protobuf.** dev.gradwire.shaded.protobuf.@1' >"$work/rules"

# Unpacks some folders of a jar, with the names changed.
take() {
  "$jdk/bin/java" -XX:TieredStopAtLevel=1 -cp "$jarjar/*" com.eed3si9n.jarjar.Main \
    process "$work/rules" "$1" "$work/renamed.jar"
  (cd "$work/files" && "$jdk/bin/jar" --extract --file ../renamed.jar "${@:2}")
}
take "$own" dev META-INF/LICENSE
take "$protobuf" dev

mkdir "$work/files/META-INF/licenses"
cp -r "$prefix"/licenses/libprotobuf-* "$work/files/META-INF/licenses/protobuf"
"$jdk/bin/jar" --create --file "$output" --date 2020-01-01T00:00:00Z -C "$work/files" .
