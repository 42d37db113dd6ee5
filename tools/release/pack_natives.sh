#!/usr/bin/env bash
# Packs the JNI library, and the libraries from PREFIX that it needs, into a jar.
#
#   pack_natives.sh JDK PREFIX LICENSE LIBRARY JAR
#
# The jar's index has a hash of all the files, then each file's size and name.
set -euo pipefail

jdk=$1 prefix=$2 license=$3 library=$4 jar=$5

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/dev/gradwire/natives/linux-x86_64
licenses=$work/META-INF/licenses
# shellcheck source=tools/release/bundle.sh
source "${0%/*}/bundle.sh"

refuse_openmp "$library"
bundle "$library" "$out/${library##*/}" "$out"
check_floor "$out"/*
install -m 644 "$license" "$work/META-INF"

index=$(cd "$out" && sha256sum ./* | sha256sum | cut -c 1-16 && stat -c '%s %n' -- *)
echo "$index" >"$out/index"
"$jdk/bin/jar" --create --file "$jar" --date 2020-01-01T00:00:00Z -C "$work" .
